package cli

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/spf13/cobra"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"

	"ctrlmesh.dev/ctrlmesh/api/v1alpha1"
	"ctrlmesh.dev/ctrlmesh/cli/internal/previewer"
	"ctrlmesh.dev/ctrlmesh/cli/internal/suggest"
	"ctrlmesh.dev/ctrlmesh/internal/apiresources"
	"ctrlmesh.dev/ctrlmesh/internal/meshpod"
	"ctrlmesh.dev/ctrlmesh/internal/ownership"
)

// errWouldChange makes the command exit with code 2.
var errWouldChange = errors.New("something would happen")

// copyOptions are the flags of the commands that run copies.
type copyOptions struct {
	duration, quiet time.Duration
	allowOutbound   bool
}

func (o *copyOptions) addTo(cmd *cobra.Command) {
	cmd.Flags().DurationVar(&o.duration, "for", time.Minute, "How long the copies run at most")
	cmd.Flags().DurationVar(&o.quiet, "quiet-after", 10*time.Second, "End once no copy has done anything new for this long; 0 runs the whole time")
	cmd.Flags().BoolVar(&o.allowOutbound, "allow-outbound", false, "Let the copies call other systems, where they are not held back")
}

func (a *app) previewer(c *cluster, o copyOptions) (*previewer.Previewer, error) {
	if o.quiet < 0 || o.duration <= o.quiet {
		return nil, fmt.Errorf("--for (%s) must be longer than --quiet-after (%s), and that must not be negative", o.duration, o.quiet)
	}
	catalog, err := c.catalog()
	return &previewer.Previewer{
		Client: c.Client, Config: c.config, Clientset: c.clientset, Catalog: catalog, For: o.duration, Quiet: o.quiet, AllowOutbound: o.allowOutbound, Progress: a.say,
	}, err
}

// operator reads a workload that can be previewed.
func (c *cluster) operator(ctx context.Context, arg string) (workload, error) {
	w, err := c.workload(ctx, arg)
	if err == nil && w.kind != "Deployment" && w.kind != "StatefulSet" {
		err = fmt.Errorf("%s is neither a Deployment nor a StatefulSet", w)
	}
	return w, err
}

func (w workload) asOperator(namespace string) previewer.Operator {
	return previewer.Operator{Namespace: namespace, Template: w.template.DeepCopy(), Claims: w.claims}
}

// asRunning is asOperator with the CacheFilters that the workload's pods have, which may be fewer than are stored.
func (c *cluster) asRunning(ctx context.Context, w workload) (previewer.Operator, error) {
	operator := w.asOperator(c.namespace)
	pods, err := c.meshedPods(ctx, c.namespace)
	if i := slices.IndexFunc(pods, func(pod corev1.Pod) bool { return selects(w.selector, pod.Labels) }); i >= 0 {
		operator.Filters = meshpod.Filters(&pods[i])
	}
	return operator, err
}

type previewReport struct {
	*previewer.Result
	catalog apiresources.Catalog
}

func (r previewReport) text(p *page) {
	if len(r.Findings) == 0 && !r.Incomplete {
		p.line("Nothing would happen.")
	}
	for _, line := range append(r.Lines(r.catalog), r.Notes...) {
		p.line("%s", line)
	}
	p.line("This is the first step only: a dry run leaves the operator nothing to react to.")
}

func (a *app) previewCommand() *cobra.Command {
	var options copyOptions
	var images, files []string
	cmd := &cobra.Command{
		Use: "preview KIND/NAME", Short: "Say what a new version, a ShardingConfig or a CacheFilter would make an operator do, without doing it",
		Long: "Run copies of an operator that can read everything and change nothing, and report what they tried.\n" +
			"The exit code is 0 if nothing would happen, 2 if something would, and 1 if that could not be found out.",
		Example: "  ctrlmesh preview -n widget-system deployment/widget-operator --image example.com/widget:v2\n" +
			"  ctrlmesh preview -n widget-system deployment/widget-operator -f shardingconfig.yaml",
		Args: cobra.ExactArgs(1), ValidArgsFunction: a.complete(appsv1.SchemeGroupVersion.WithKind("Deployment")),
		RunE: a.connected(func(ctx context.Context, c *cluster, args []string) error {
			p, err := a.previewer(c, options)
			if err != nil {
				return err
			}
			today, err := c.operator(ctx, args[0])
			if err != nil {
				return err
			}
			change, err := a.readChange(ctx, c, today, files, images)
			if err != nil {
				return err
			}
			running, err := c.asRunning(ctx, today)
			if err != nil {
				return err
			}
			result, err := runPreview(ctx, p, running, change.operator, change.layout)
			if err == nil {
				err = a.print(previewReport{result, p.Catalog})
			}
			switch {
			case err != nil:
				return err
			case len(result.Findings) > 0:
				return errWouldChange
			case result.Incomplete:
				return errors.New("the preview found nothing, but did not see everything")
			}
			return nil
		}),
	}
	options.addTo(cmd)
	cmd.Flags().StringArrayVar(&images, "image", nil, "A new image, as IMAGE or CONTAINER=IMAGE")
	cmd.Flags().StringArrayVarP(&files, "filename", "f", nil, "A file with the changed workload, a ShardingConfig or CacheFilters, or - for standard input; nothing is applied")
	return cmd
}

func runPreview(ctx context.Context, p *previewer.Previewer, today, changed previewer.Operator, layout *ownership.Layout) (*previewer.Result, error) {
	control, candidates := previewer.Control(today), previewer.Candidates(changed, layout)
	if err := p.Run(ctx, append(candidates, control)...); err != nil {
		return nil, err
	}
	result := previewer.Compare(control, candidates, layout)
	if layout != nil {
		p.AddHidden(ctx, layout, result)
	}
	return result, nil
}

type suggestReport struct {
	Config  *v1alpha1.ShardingConfig `json:"shardingConfig"`
	Breaker *v1alpha1.CircuitBreaker `json:"circuitBreaker"`
	Filter  *v1alpha1.CacheFilter    `json:"cacheFilter,omitempty"`
	Notes   []string                 `json:"notes"`
	Steps   []string                 `json:"steps"`
	lines   []string
}

func (r suggestReport) text(p *page) {
	for _, line := range r.lines {
		p.line("%s", line)
	}
}

func (a *app) suggestCommand() *cobra.Command {
	var options copyOptions
	var shards int32
	var split bool
	cmd := &cobra.Command{
		Use: "suggest KIND/NAME", Short: "Write a ShardingConfig and a CircuitBreaker for an operator, and preview them",
		Example: "  ctrlmesh suggest -n widget-system deployment/widget-operator > mesh.yaml",
		Args:    cobra.ExactArgs(1), ValidArgsFunction: a.complete(appsv1.SchemeGroupVersion.WithKind("Deployment")),
		RunE: a.connected(func(ctx context.Context, c *cluster, args []string) error {
			if shards < 2 || shards > ownership.MaxShards {
				return fmt.Errorf("--shards is %d: write a number from 2 to %d", shards, ownership.MaxShards)
			}
			p, err := a.previewer(c, options)
			if err != nil {
				return err
			}
			w, err := c.operator(ctx, args[0])
			if err != nil {
				return err
			}
			running, err := c.asRunning(ctx, w)
			if err != nil {
				return err
			}
			owner, where := w.owner()
			draft, err := suggest.Suggest(ctx, p, suggest.Request{
				Operator: running, Kind: w.kind, Name: w.object.GetName(), Selector: *w.selector, Shards: shards, SplitNamespaces: split,
				Replicas: w.replicas, Rolls: w.rolls, Owner: owner, OwnerAdvice: where,
			})
			if err != nil {
				return err
			}
			if err := c.admit(ctx, configKind, draft.Config()); err != nil {
				a.say("warning: as things stand, applying this would fail: %v", err)
			}
			lines, err := draft.Lines()
			if err != nil {
				return err
			}
			return a.print(suggestReport{draft.Config(), draft.Breaker(), draft.Filter, draft.Notes(), draft.Steps(), lines})
		}),
	}
	options.addTo(cmd)
	cmd.Flags().BoolVar(&split, "split-namespaces", false, "Spread the objects of one namespace, keeping children with their parents")
	cmd.Flags().Int32Var(&shards, "shards", 3, "How many shards to make")
	return cmd
}

package previewer

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"

	"ctrlmesh.dev/ctrlmesh/cli/internal/session"
	"ctrlmesh.dev/ctrlmesh/internal/apiresources"
	"ctrlmesh.dev/ctrlmesh/internal/meshpod"
	"ctrlmesh.dev/ctrlmesh/internal/ownership"
)

// ErrWouldChange makes the command exit with code 2.
var ErrWouldChange = errors.New("something would happen")

// Options are the flags of the commands that run copies.
type Options struct {
	duration, quiet time.Duration
	allowOutbound   bool
}

func (o *Options) AddTo(cmd *cobra.Command) {
	cmd.Flags().DurationVar(&o.duration, "for", time.Minute, "How long the copies run at most")
	cmd.Flags().DurationVar(&o.quiet, "quiet-after", 10*time.Second, "End once no copy has done anything new for this long; 0 runs the whole time")
	cmd.Flags().BoolVar(&o.allowOutbound, "allow-outbound", false, "Let the copies call other systems, where they are not held back")
}

// New returns a Previewer.
func New(c *session.Session, o Options) (*Previewer, error) {
	if o.quiet < 0 || o.duration <= o.quiet {
		return nil, fmt.Errorf("--for (%s) must be longer than --quiet-after (%s), and that must not be negative", o.duration, o.quiet)
	}
	catalog, err := c.Catalog()
	return &Previewer{
		Client: c.Client, Config: c.Config, Clientset: c.Clientset, Catalog: catalog, For: o.duration, Quiet: o.quiet, AllowOutbound: o.allowOutbound, Progress: c.Say,
	}, err
}

// Find reads a workload that can be previewed.
func Find(ctx context.Context, c *session.Session, arg string) (session.Workload, error) {
	w, err := c.Workload(ctx, arg)
	if err == nil && w.Kind != "Deployment" && w.Kind != "StatefulSet" {
		err = fmt.Errorf("%s is neither a Deployment nor a StatefulSet", w)
	}
	return w, err
}

func asOperator(w session.Workload, namespace string) Operator {
	return Operator{Namespace: namespace, Template: w.Template.DeepCopy(), Claims: w.Claims}
}

// AsRunning is asOperator with the CacheFilters that the workload's pods have, which may be fewer than are stored.
func AsRunning(ctx context.Context, c *session.Session, w session.Workload) (Operator, error) {
	operator := asOperator(w, c.Namespace)
	pods, err := c.MeshedPods(ctx, c.Namespace)
	if i := slices.IndexFunc(pods, func(pod corev1.Pod) bool { return session.Selects(w.Selector, pod.Labels) }); i >= 0 {
		operator.Filters = meshpod.Filters(&pods[i])
	}
	return operator, err
}

type previewReport struct {
	*Result
	catalog apiresources.Catalog
}

func (r previewReport) Text(p *session.Page) {
	if len(r.Findings) == 0 && !r.Incomplete {
		p.Line("Nothing would happen.")
	}
	for _, line := range append(r.Lines(r.catalog), r.Notes...) {
		p.Line("%s", line)
	}
	p.Line("This is the first step only: a dry run leaves the operator nothing to react to.")
}

type command struct{ *session.Session }

// Command returns the command.
func Command(s *session.Session) *cobra.Command {
	c := &command{s}
	var options Options
	var images, files []string
	cmd := &cobra.Command{
		Use: "preview KIND/NAME", Short: "Say what a new version, a ShardingConfig or a CacheFilter would make an operator do, without doing it",
		Long: "Run copies of an operator that can read everything and change nothing, and report what they tried.\n" +
			"The exit code is 0 if nothing would happen, 2 if something would, and 1 if that could not be found out.",
		Example: "  ctrlmesh preview -n widget-system deployment/widget-operator --image example.com/widget:v2\n" +
			"  ctrlmesh preview -n widget-system deployment/widget-operator -f shardingconfig.yaml",
		Args: cobra.ExactArgs(1), ValidArgsFunction: c.Complete(session.DeploymentKind),
		RunE: c.Connected(func(ctx context.Context, args []string) error {
			p, err := New(s, options)
			if err != nil {
				return err
			}
			today, err := Find(ctx, s, args[0])
			if err != nil {
				return err
			}
			change, err := c.readChange(ctx, today, files, images)
			if err != nil {
				return err
			}
			running, err := AsRunning(ctx, s, today)
			if err != nil {
				return err
			}
			result, err := runPreview(ctx, p, running, change.operator, change.layout)
			if err == nil {
				err = c.Print(previewReport{result, p.Catalog})
			}
			switch {
			case err != nil:
				return err
			case len(result.Findings) > 0:
				return ErrWouldChange
			case result.Incomplete:
				return errors.New("the preview found nothing, but did not see everything")
			}
			return nil
		}),
	}
	options.AddTo(cmd)
	cmd.Flags().StringArrayVar(&images, "image", nil, "A new image, as IMAGE or CONTAINER=IMAGE")
	cmd.Flags().StringArrayVarP(&files, "filename", "f", nil, "A file with the changed workload, a ShardingConfig or CacheFilters, or - for standard input; nothing is applied")
	return cmd
}

func runPreview(ctx context.Context, p *Previewer, today, changed Operator, layout *ownership.Layout) (*Result, error) {
	control, candidates := Control(today), Candidates(changed, layout)
	if err := p.Run(ctx, append(candidates, control)...); err != nil {
		return nil, err
	}
	result := Compare(control, candidates, layout)
	if layout != nil {
		p.AddHidden(ctx, layout, result)
	}
	return result, nil
}

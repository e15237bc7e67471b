package suggest

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"

	"ctrlmesh.dev/ctrlmesh/api/v1alpha1"
	"ctrlmesh.dev/ctrlmesh/cli/internal/previewer"
	"ctrlmesh.dev/ctrlmesh/cli/internal/session"
	"ctrlmesh.dev/ctrlmesh/internal/ownership"
)

type suggestReport struct {
	Config  *v1alpha1.ShardingConfig `json:"shardingConfig"`
	Breaker *v1alpha1.CircuitBreaker `json:"circuitBreaker"`
	Filter  *v1alpha1.CacheFilter    `json:"cacheFilter,omitempty"`
	Notes   []string                 `json:"notes"`
	Steps   []string                 `json:"steps"`
	lines   []string
}

func (r suggestReport) Text(p *session.Page) {
	for _, line := range r.lines {
		p.Line("%s", line)
	}
}

type command struct{ *session.Session }

// Command returns the command.
func Command(s *session.Session) *cobra.Command {
	c := &command{s}
	var options previewer.Options
	var shards int32
	var split bool
	cmd := &cobra.Command{
		Use: "suggest KIND/NAME", Short: "Write a ShardingConfig and a CircuitBreaker for an operator, and preview them",
		Example: "  ctrlmesh suggest -n widget-system deployment/widget-operator > mesh.yaml",
		Args:    cobra.ExactArgs(1), ValidArgsFunction: c.Complete(session.DeploymentKind),
		RunE: c.Connected(func(ctx context.Context, args []string) error {
			if shards < 2 || shards > ownership.MaxShards {
				return fmt.Errorf("--shards is %d: write a number from 2 to %d", shards, ownership.MaxShards)
			}
			p, err := previewer.New(s, options)
			if err != nil {
				return err
			}
			w, err := previewer.Find(ctx, s, args[0])
			if err != nil {
				return err
			}
			running, err := previewer.AsRunning(ctx, s, w)
			if err != nil {
				return err
			}
			owner, where := w.Owner()
			draft, err := Suggest(ctx, p, Request{
				Operator: running, Kind: w.Kind, Name: w.Object.GetName(), Selector: *w.Selector, Shards: shards, SplitNamespaces: split,
				Replicas: w.Replicas, Rolls: w.Rolls, Owner: owner, OwnerAdvice: where,
			})
			if err != nil {
				return err
			}
			if err := c.Admit(ctx, session.ConfigKind, draft.Config()); err != nil {
				c.Say("warning: as things stand, applying this would fail: %v", err)
			}
			lines, err := draft.Lines()
			if err != nil {
				return err
			}
			return c.Print(suggestReport{draft.Config(), draft.Breaker(), draft.Filter, draft.Notes(), draft.Steps(), lines})
		}),
	}
	options.AddTo(cmd)
	cmd.Flags().BoolVar(&split, "split-namespaces", false, "Spread the objects of one namespace, keeping children with their parents")
	cmd.Flags().Int32Var(&shards, "shards", 3, "How many shards to make")
	return cmd
}

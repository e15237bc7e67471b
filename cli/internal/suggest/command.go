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

type report struct {
	Config  *v1alpha1.ShardingConfig `json:"shardingConfig,omitempty"`
	Breaker *v1alpha1.CircuitBreaker `json:"circuitBreaker"`
	Filter  *v1alpha1.CacheFilter    `json:"cacheFilter,omitempty"`
	Notes   []string                 `json:"notes"`
	Steps   []string                 `json:"steps"`
	lines   []string
}

func (r report) Text(p *session.Page) {
	for _, line := range r.lines {
		p.Line("%s", line)
	}
}

// Command returns the command.
func Command(s *session.Session) *cobra.Command {
	var options previewer.Options
	var request Request
	cmd := &cobra.Command{
		Use: "suggest KIND/NAME", Short: "Write a ShardingConfig and a CircuitBreaker for an operator, and preview them",
		Example: "  ctrlmesh suggest -n widget-system deployment/widget-operator > mesh.yaml",
		Args:    cobra.ExactArgs(1), ValidArgsFunction: s.Complete(session.DeploymentKind),
		RunE: s.Connected(func(ctx context.Context, args []string) error {
			if request.Shards < 1 || request.Shards > ownership.MaxShards {
				return fmt.Errorf("--shards is %d: write a number from 1 to %d", request.Shards, ownership.MaxShards)
			}
			p, err := previewer.New(ctx, s, options, args[0])
			if err == nil {
				err = p.AddSamples(ctx)
			}
			if err != nil {
				return err
			}
			w := p.Workload
			request.Operator, request.Namespace, request.Kind, request.Name = p.Today, s.Namespace, w.Kind, w.Object.GetName()
			request.Selector, request.Replicas, request.Rolls = *w.Selector, w.Replicas, w.Rolls
			request.Owner, request.OwnerAdvice = w.Owner()
			draft, err := suggest(ctx, p, request)
			if err != nil {
				return err
			}
			var config *v1alpha1.ShardingConfig
			if draft.sharded() {
				config = draft.Config()
				if err := s.Admit(ctx, session.ConfigKind, draft.Config()); err != nil {
					s.Say("warning: as things stand, applying this would fail: %v", err)
				}
			}
			lines, err := draft.Lines()
			if err != nil {
				return err
			}
			return s.Print(report{config, draft.Breaker(), draft.Filter, draft.notes, draft.Steps(), lines})
		}),
	}
	options.AddTo(cmd, "A file with sample objects for the operator to work on")
	cmd.Flags().BoolVar(&request.SplitNamespaces, "split-namespaces", false, "Spread the objects of one namespace, keeping children with their parents")
	cmd.Flags().Int32Var(&request.Shards, "shards", 3, "How many shards to make. With 1, only a CircuitBreaker is written")
	return cmd
}

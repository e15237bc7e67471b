package rollout

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/retry"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"ctrlmesh.dev/ctrlmesh/api/v1alpha1"
	"ctrlmesh.dev/ctrlmesh/cli/internal/session"
)

func (c *command) promoteCommand() *cobra.Command {
	var all bool
	cmd := c.rolloutCommand("promote", "Let this revision reach the next shard", func(ctx context.Context, config *v1alpha1.ShardingConfig) error {
		var done string
		err := retry.RetryOnConflict(retry.DefaultBackoff, func() error {
			err := session.Await(ctx, time.Minute, func() (string, error) {
				_, unseen, err := c.refreshRollout(ctx, config)
				return unseen, err
			})
			if err != nil {
				return err
			}
			before := config.DeepCopy()
			if done, err = promote(config, all); err != nil {
				return err
			}
			return c.Patch(ctx, config, client.MergeFromWithOptions(before, client.MergeFromWithOptimisticLock{}))
		})
		if err != nil {
			return err
		}
		if config.Spec.Rollout.Paused {
			c.Say("The rollout is paused: `ctrlmesh rollout resume` lets it go on.")
		}
		return c.Done("%s", done)
	})
	cmd.Flags().BoolVar(&all, "all", false, "Promote to all remaining shards, one after another, and wait for no sample in any")
	return cmd
}

// promote extends the promotion in a config's annotation, and says what it has done.
func promote(config *v1alpha1.ShardingConfig, all bool) (string, error) {
	status := config.Status.Rollout
	switch {
	case status == nil:
		return "", errors.New("the manager has not reported a rollout: run `ctrlmesh rollout status`")
	case halted(config):
		return "", haltedError(config)
	case status.Phase == v1alpha1.RolloutComplete:
		return fmt.Sprintf("Every shard of %s runs revision %s, so there is nothing to promote.", config.Name, status.Revision), nil
	}
	promotion := config.PromotionOf(status.Revision, status.StartedAt.Time)
	inPhase := func(phase v1alpha1.ShardPhase) (names []string) {
		for _, shard := range config.Status.Shards {
			if shard.Phase == phase && (phase != v1alpha1.ShardHeld || !slices.Contains(promotion.Shards, shard.Name)) {
				names = append(names, shard.Name)
			}
		}
		return names
	}
	var steps []string
	held, soaking := inPhase(v1alpha1.ShardHeld), inPhase(v1alpha1.ShardSoaking)
	if all {
		promotion.Shards, promotion.WithoutSamples = append(promotion.Shards, v1alpha1.AllShards), []string{v1alpha1.AllShards}
		steps, held, soaking = []string{"to all shards"}, nil, nil
	}
	waiting := status.WaitingFor != "" && len(soaking) > 0
	if waiting {
		promotion.WithoutSamples, steps = append(promotion.WithoutSamples, soaking...), append(steps, fmt.Sprintf("past shard %q without a sample", soaking[0]))
	}
	if len(held) > 0 && (!waiting || len(inPhase(v1alpha1.ShardPending)) == 0) {
		promotion.Shards, steps = append(promotion.Shards, held[0]), append(steps, fmt.Sprintf("to shard %q", held[0]))
	}
	if len(steps) == 0 {
		return fmt.Sprintf("Revision %s may already reach every shard of %s.", status.Revision, config.Name), nil
	}
	encoded, err := json.Marshal(promotion)
	metav1.SetMetaDataAnnotation(&config.ObjectMeta, v1alpha1.PromotionAnnotation, string(encoded))
	return fmt.Sprintf("Revision %s is promoted %s.", status.Revision, strings.Join(steps, ", ")), err
}

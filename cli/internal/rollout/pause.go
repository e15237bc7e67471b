package rollout

import (
	"context"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/client-go/util/retry"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"ctrlmesh.dev/ctrlmesh/api/v1alpha1"
	"ctrlmesh.dev/ctrlmesh/cli/internal/session"
)

// edit changes the latest spec.rollout, by compare-and-swap.
func (c *command) edit(ctx context.Context, config *v1alpha1.ShardingConfig, change func(*v1alpha1.Rollout) error) error {
	return retry.RetryOnConflict(retry.DefaultBackoff, func() error {
		if err := c.refresh(ctx, config); err != nil {
			return err
		}
		before := config.DeepCopy()
		if err := change(config.Spec.Rollout); err != nil {
			return err
		}
		return c.Patch(ctx, config, client.MergeFromWithOptions(before, client.MergeFromWithOptimisticLock{}))
	})
}

func (c *command) setPaused(ctx context.Context, config *v1alpha1.ShardingConfig, paused bool) error {
	return c.edit(ctx, config, func(rollout *v1alpha1.Rollout) error {
		rollout.Paused = paused
		return nil
	})
}

func (c *command) pauseCommand() *cobra.Command {
	return c.rolloutCommand("pause", "Hold the rollout where it is", func(ctx context.Context, config *v1alpha1.ShardingConfig) error {
		if err := c.setPaused(ctx, config, true); err != nil {
			return err
		}
		return c.Done("The rollout of %s is paused.", config.Name)
	})
}

func (c *command) resumeCommand() *cobra.Command {
	var timeout time.Duration
	cmd := c.rolloutCommand("resume", "Go on with a paused rollout, or retry a halted one", func(ctx context.Context, config *v1alpha1.ShardingConfig) error {
		retrying := halted(config)
		if !retrying && !config.Spec.Rollout.Paused {
			return c.Done("The rollout of %s is neither paused nor halted.", config.Name)
		}
		if retrying {
			// The manager retries a halted rollout once it has seen it paused.
			if err := c.setPaused(ctx, config, true); err != nil {
				return err
			}
			err := session.Await(ctx, timeout, func() (string, error) {
				if err := c.refresh(ctx, config); err != nil || config.Status.ObservedGeneration == config.Generation {
					return "", err
				}
				return "the manager has not answered, and the rollout is left paused: run `ctrlmesh check`, then resume again", nil
			})
			if err != nil {
				return err
			}
		}
		if err := c.setPaused(ctx, config, false); err != nil {
			return err
		}
		if retrying {
			return c.Done("The halted rollout of %s is being tried again.", config.Name)
		}
		return c.Done("The rollout of %s is resumed.", config.Name)
	})
	session.AddTimeout(cmd, &timeout, time.Minute)
	return cmd
}

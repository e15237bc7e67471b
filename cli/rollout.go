package cli

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/retry"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"ctrlmesh.dev/ctrlmesh/api/v1alpha1"
	"ctrlmesh.dev/ctrlmesh/internal/ownership"
)

const allShards = "*"

type rolloutReport struct {
	Namespace string `json:"namespace"`
	Name      string `json:"name"`
	v1alpha1.RolloutStatus
	// Observed is false while the status is about an earlier spec.
	Observed bool                   `json:"observed"`
	Shards   []v1alpha1.ShardStatus `json:"shards"`
}

func newRolloutReport(config *v1alpha1.ShardingConfig) rolloutReport {
	r := rolloutReport{Namespace: config.Namespace, Name: config.Name, Shards: append([]v1alpha1.ShardStatus{}, config.Status.Shards...)}
	if config.Status.Rollout != nil {
		r.RolloutStatus, r.Observed = *config.Status.Rollout, config.Status.ObservedGeneration == config.Generation
	}
	return r
}

func (r rolloutReport) text(p *page) {
	if r.Phase != "" {
		p.line("Rollout of %s/%s to revision %s: %s", r.Namespace, r.Name, r.Revision, strings.TrimSuffix(string(r.Phase)+": "+r.Message, ": "))
	}
	if !r.Observed {
		p.line("The manager has not reported on the latest spec of %s/%s yet.", r.Namespace, r.Name)
	}
	p.row("SHARD", "PHASE", "REVISION", "LEADER", "PODS")
	for _, s := range r.Shards {
		p.row(s.Name, string(s.Phase), s.Revision, s.Leader, strconv.Itoa(len(s.Pods)))
	}
}

// rolloutCommand makes a command that acts on one ShardingConfig that has spec.rollout.
func (a *app) rolloutCommand(name, short string, run func(context.Context, *cluster, *v1alpha1.ShardingConfig) error) *cobra.Command {
	return &cobra.Command{
		Use: name + " [SHARDINGCONFIG]", Short: short, Args: cobra.MaximumNArgs(1), ValidArgsFunction: a.complete(configKind),
		RunE: a.connected(func(ctx context.Context, c *cluster, args []string) error {
			config, err := c.oneConfig(ctx, args)
			if err != nil {
				return err
			}
			if config.Spec.Rollout == nil {
				return noRollout(config)
			}
			return run(ctx, c, config)
		}),
	}
}

func noRollout(config *v1alpha1.ShardingConfig) error {
	return fmt.Errorf(`the ShardingConfig %s/%s has no spec.rollout, so the mesh does not pace its updates: add one, such as {shards: ["0"]}`,
		config.Namespace, config.Name)
}

// refresh reads a config again.
func (c *cluster) refresh(ctx context.Context, config *v1alpha1.ShardingConfig) error {
	var fresh v1alpha1.ShardingConfig
	if err := c.Get(ctx, client.ObjectKeyFromObject(config), &fresh); err != nil {
		return err
	}
	if *config = fresh; config.Spec.Rollout == nil {
		return noRollout(config)
	}
	return nil
}

// edit changes the latest spec.rollout, by compare-and-swap.
func (c *cluster) edit(ctx context.Context, config *v1alpha1.ShardingConfig, change func(*v1alpha1.Rollout) error) error {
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

func halted(config *v1alpha1.ShardingConfig) bool {
	return config.Status.Rollout != nil && config.Status.Rollout.Phase == v1alpha1.RolloutHalted
}

func haltedError(config *v1alpha1.ShardingConfig) error {
	return fmt.Errorf("the rollout has halted: %s\nGo back with `kubectl rollout undo`, push a fixed revision, or try again with `ctrlmesh rollout resume`",
		config.Status.Rollout.Message)
}

func (a *app) rolloutStatusCommand() *cobra.Command {
	var watch bool
	var timeout time.Duration
	cmd := a.rolloutCommand("status", "Show each shard's revision, leader and phase", func(ctx context.Context, c *cluster, config *v1alpha1.ShardingConfig) error {
		var shown []byte
		return await(ctx, timeout, func() (string, error) {
			// The workloads are read first, so that the status is no older than they are.
			workloads, err := c.workloads(ctx, config.Namespace)
			if err != nil {
				return "", err
			}
			if err := c.refresh(ctx, config); err != nil {
				return "", err
			}
			r := newRolloutReport(config)
			if text := render(r); !bytes.Equal(text, shown) {
				if shown != nil && a.format == formatText {
					a.say("")
				}
				if err := a.print(r); err != nil {
					return "", err
				}
				shown = text
			}
			// Just after `kubectl set image`, the status is still that of the rollout before, which may have halted.
			for _, w := range workloads {
				if watch && selects(&config.Spec.Selector, w.template.Labels) {
					if newer, err := c.supersedes(ctx, w, r.Revision); newer || w.unobserved || err != nil {
						return w.String() + " has a change that the manager has not seen", err
					}
				}
			}
			pending, err := rolloutPending(config, workloads)
			if !watch {
				pending = ""
			}
			return pending, err
		})
	})
	cmd.Flags().BoolVarP(&watch, "watch", "w", false, "Print each change until the rollout is complete, held or halted")
	addTimeout(cmd, &timeout, 0)
	return cmd
}

// rolloutPending says what a rollout has yet to do, and fails for one that cannot go on.
func rolloutPending(config *v1alpha1.ShardingConfig, workloads []workload) (string, error) {
	supported := meta.FindStatusCondition(config.Status.Conditions, v1alpha1.ConditionRolloutSupported)
	switch {
	case config.Status.ObservedGeneration != config.Generation:
		return "the manager has not seen the latest spec", nil
	case supported != nil && supported.Status == metav1.ConditionFalse:
		return "", errors.New("the mesh cannot pace this rollout: " + supported.Message)
	case config.Status.Rollout == nil:
		return "the manager has not reported a rollout", nil
	case halted(config):
		return "", haltedError(config)
	}
	phase := config.Status.Rollout.Phase
	if phase != v1alpha1.RolloutComplete && phase != v1alpha1.RolloutHeld {
		return "the rollout is " + string(phase), nil
	}
	if failure := config.Status.Rollout.Failure; failure != nil && failure.Undone {
		return "", fmt.Errorf("revision %s failed and was undone: %s", failure.Revision, failure.Message)
	}
	for _, w := range workloads {
		if selects(&config.Spec.Selector, w.template.Labels) && w.outdated && phase == v1alpha1.RolloutComplete {
			return w.String() + " has a change that has not been rolled out", nil
		}
	}
	return "", nil
}

// shardOrder lists a config's shards in the order in which "*" goes through them.
func shardOrder(config *v1alpha1.ShardingConfig) []string {
	spec := &config.Spec
	var names []string
	if spec.Root.Canary != nil {
		names = append(names, ownership.CanaryShard)
	}
	for i := range int(spec.Root.Shards) {
		names = append(names, strconv.Itoa(i))
	}
	for _, shard := range config.Status.Shards {
		if spec.Root.PodsPerShard > 0 && ownership.IsRoot(shard.Name) {
			names = append(names, shard.Name)
		}
	}
	for _, limit := range spec.Limits {
		names = append(names, limit.Name)
	}
	return names
}

func (a *app) promoteCommand() *cobra.Command {
	var all bool
	cmd := a.rolloutCommand("promote", "Let the new revision reach the next shard", func(ctx context.Context, c *cluster, config *v1alpha1.ShardingConfig) error {
		added := false
		err := c.edit(ctx, config, func(rollout *v1alpha1.Rollout) error {
			if halted(config) {
				return haltedError(config)
			}
			held := slices.DeleteFunc(shardOrder(config), func(name string) bool { return slices.Contains(rollout.Shards, name) })
			if added = len(held) > 0 && !slices.Contains(rollout.Shards, allShards); added && all {
				rollout.Shards = append(rollout.Shards, allShards)
			} else if added {
				rollout.Shards = append(rollout.Shards, held[0])
			}
			return nil
		})
		if err != nil {
			return err
		}
		if config.Spec.Rollout.Paused {
			a.say("The rollout is paused: `ctrlmesh rollout resume` lets it go on.")
		}
		if !added {
			return a.done("The rollout of %s already lists every shard.", config.Name)
		}
		return a.done("The rollout of %s now lists the shards %s.", config.Name, strings.Join(config.Spec.Rollout.Shards, ", "))
	})
	cmd.Flags().BoolVar(&all, "all", false, "Promote to all remaining shards, one after another")
	return cmd
}

func (c *cluster) setPaused(ctx context.Context, config *v1alpha1.ShardingConfig, paused bool) error {
	return c.edit(ctx, config, func(rollout *v1alpha1.Rollout) error {
		rollout.Paused = paused
		return nil
	})
}

func (a *app) pauseCommand() *cobra.Command {
	return a.rolloutCommand("pause", "Hold the rollout where it is", func(ctx context.Context, c *cluster, config *v1alpha1.ShardingConfig) error {
		if err := c.setPaused(ctx, config, true); err != nil {
			return err
		}
		return a.done("The rollout of %s is paused.", config.Name)
	})
}

func (a *app) resumeCommand() *cobra.Command {
	var timeout time.Duration
	cmd := a.rolloutCommand("resume", "Go on with a paused rollout, or retry a halted one", func(ctx context.Context, c *cluster, config *v1alpha1.ShardingConfig) error {
		retrying := halted(config)
		if !retrying && !config.Spec.Rollout.Paused {
			return a.done("The rollout of %s is neither paused nor halted.", config.Name)
		}
		if retrying {
			// The manager retries a halted rollout once it has seen it paused.
			if err := c.setPaused(ctx, config, true); err != nil {
				return err
			}
			err := await(ctx, timeout, func() (string, error) {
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
			return a.done("The halted rollout of %s is being tried again.", config.Name)
		}
		return a.done("The rollout of %s is resumed.", config.Name)
	})
	addTimeout(cmd, &timeout, time.Minute)
	return cmd
}

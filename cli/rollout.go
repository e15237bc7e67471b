package cli

import (
	"bytes"
	"context"
	"encoding/json"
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
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"ctrlmesh.dev/ctrlmesh/api/v1alpha1"
	"ctrlmesh.dev/ctrlmesh/internal/ownership"
)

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
			workloads, unseen, err := c.refreshRollout(ctx, config)
			if err != nil {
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
			if watch && unseen != "" { // The status may be that of the rollout before, which has halted.
				return unseen, nil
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
	cmd := a.rolloutCommand("promote", "Let this revision reach the next shard", func(ctx context.Context, c *cluster, config *v1alpha1.ShardingConfig) error {
		var done string
		err := retry.RetryOnConflict(retry.DefaultBackoff, func() error {
			err := await(ctx, time.Minute, func() (string, error) {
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
			a.say("The rollout is paused: `ctrlmesh rollout resume` lets it go on.")
		}
		return a.done("%s", done)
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

// refreshRollout reads a config again. It says what its status does not know of yet, as just after `kubectl set image`, or "".
func (c *cluster) refreshRollout(ctx context.Context, config *v1alpha1.ShardingConfig) (workloads []workload, unseen string, err error) {
	// The workloads are read first, so that the status is no older than they are.
	if workloads, err = c.workloads(ctx, config.Namespace); err != nil {
		return nil, "", err
	}
	if err := c.refresh(ctx, config); err != nil {
		return nil, "", err
	}
	status := ptr.Deref(config.Status.Rollout, v1alpha1.RolloutStatus{})
	for _, w := range workloads {
		if selects(&config.Spec.Selector, w.template.Labels) {
			if newer, err := c.supersedes(ctx, w, status.Revision); newer || w.unobserved || err != nil {
				return workloads, w.String() + " has a change that the manager has not seen", err
			}
		}
	}
	promotion := config.PromotionOf(status.Revision, status.StartedAt.Time)
	if status.Phase == v1alpha1.RolloutHeld && slices.ContainsFunc(config.Status.Shards, func(shard v1alpha1.ShardStatus) bool {
		return shard.Phase == v1alpha1.ShardHeld && (slices.Contains(promotion.Shards, shard.Name) || slices.Contains(promotion.Shards, v1alpha1.AllShards))
	}) {
		return workloads, "the manager has not seen the last promotion", nil
	}
	return workloads, "", nil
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

// Package rollout is `ctrlmesh rollout`.
package rollout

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
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"ctrlmesh.dev/ctrlmesh/api/v1alpha1"
	"ctrlmesh.dev/ctrlmesh/cli/internal/session"
)

type command struct{ *session.Session }

// Command returns the command.
func Command(s *session.Session) *cobra.Command {
	c := &command{s}
	return session.Group("rollout", "Follow and steer a shard-by-shard rollout", c.rolloutStatusCommand(), c.promoteCommand(), c.pauseCommand(), c.resumeCommand())
}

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

func (r rolloutReport) Text(p *session.Page) {
	if r.Phase != "" {
		p.Line("Rollout of %s/%s to revision %s: %s", r.Namespace, r.Name, r.Revision, strings.TrimSuffix(string(r.Phase)+": "+r.Message, ": "))
	}
	if !r.Observed {
		p.Line("The manager has not reported on the latest spec of %s/%s yet.", r.Namespace, r.Name)
	}
	p.Row("SHARD", "PHASE", "REVISION", "LEADER", "PODS")
	for _, s := range r.Shards {
		p.Row(s.Name, string(s.Phase), s.Revision, s.Leader, strconv.Itoa(len(s.Pods)))
	}
}

// rolloutCommand makes a command that acts on one ShardingConfig that has spec.rollout.
func (c *command) rolloutCommand(name, short string, run func(context.Context, *v1alpha1.ShardingConfig) error) *cobra.Command {
	return &cobra.Command{
		Use: name + " [SHARDINGCONFIG]", Short: short, Args: cobra.MaximumNArgs(1), ValidArgsFunction: c.Complete(session.ConfigKind),
		RunE: c.Connected(func(ctx context.Context, args []string) error {
			config, err := c.OneConfig(ctx, args)
			if err != nil {
				return err
			}
			if config.Spec.Rollout == nil {
				return noRollout(config)
			}
			return run(ctx, config)
		}),
	}
}

func noRollout(config *v1alpha1.ShardingConfig) error {
	return fmt.Errorf(`the ShardingConfig %s/%s has no spec.rollout, so the mesh does not pace its updates: add one, such as {shards: ["0"]}`,
		config.Namespace, config.Name)
}

// refresh reads a config again.
func (c *command) refresh(ctx context.Context, config *v1alpha1.ShardingConfig) error {
	var fresh v1alpha1.ShardingConfig
	if err := c.Get(ctx, client.ObjectKeyFromObject(config), &fresh); err != nil {
		return err
	}
	if *config = fresh; config.Spec.Rollout == nil {
		return noRollout(config)
	}
	return nil
}

func halted(config *v1alpha1.ShardingConfig) bool {
	return config.Status.Rollout != nil && config.Status.Rollout.Phase == v1alpha1.RolloutHalted
}

func haltedError(config *v1alpha1.ShardingConfig) error {
	return fmt.Errorf("the rollout has halted: %s\nGo back with `kubectl rollout undo`, push a fixed revision, or try again with `ctrlmesh rollout resume`",
		config.Status.Rollout.Message)
}

func (c *command) rolloutStatusCommand() *cobra.Command {
	var watch bool
	var timeout time.Duration
	cmd := c.rolloutCommand("status", "Show each shard's revision, leader and phase", func(ctx context.Context, config *v1alpha1.ShardingConfig) error {
		var shown []byte
		return session.Await(ctx, timeout, func() (string, error) {
			workloads, unseen, err := c.refreshRollout(ctx, config)
			if err != nil {
				return "", err
			}
			r := newRolloutReport(config)
			if text := session.Render(r); !bytes.Equal(text, shown) {
				if shown != nil && c.Format == session.FormatText {
					c.Say("")
				}
				if err := c.Print(r); err != nil {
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
	session.AddTimeout(cmd, &timeout, 0)
	return cmd
}

// rolloutPending says what a rollout has yet to do, and fails for one that cannot go on.
func rolloutPending(config *v1alpha1.ShardingConfig, workloads []session.Workload) (string, error) {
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
		if session.Selects(&config.Spec.Selector, w.Template.Labels) && w.Outdated && phase == v1alpha1.RolloutComplete {
			return w.String() + " has a change that has not been rolled out", nil
		}
	}
	return "", nil
}

// refreshRollout reads a config again. It says what its status does not know of yet, as just after `kubectl set image`, or "".
func (c *command) refreshRollout(ctx context.Context, config *v1alpha1.ShardingConfig) (workloads []session.Workload, unseen string, err error) {
	// The workloads are read first, so that the status is no older than they are.
	if workloads, err = c.Workloads(ctx, config.Namespace); err != nil {
		return nil, "", err
	}
	if err := c.refresh(ctx, config); err != nil {
		return nil, "", err
	}
	status := ptr.Deref(config.Status.Rollout, v1alpha1.RolloutStatus{})
	for _, w := range workloads {
		if session.Selects(&config.Spec.Selector, w.Template.Labels) {
			if newer, err := c.Supersedes(ctx, w, status.Revision); newer || w.Unobserved || err != nil {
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

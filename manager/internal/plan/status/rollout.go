package status

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"ctrlmesh.dev/ctrlmesh/api/v1alpha1"
	"ctrlmesh.dev/ctrlmesh/internal/election"
	"ctrlmesh.dev/ctrlmesh/internal/shardspec"
	"ctrlmesh.dev/ctrlmesh/manager/internal/plan/model"
	"ctrlmesh.dev/ctrlmesh/manager/internal/plan/rollout"
)

func shardPhase(o *model.Operator, shard string) v1alpha1.ShardPhase {
	for _, r := range (rollout.Rollouts{Operator: o}).All() {
		switch {
		case !slices.Contains(o.ShardsOf(r.Name), shard):
		case r.Shard == shard && r.Phase() == rollout.Halted:
			return v1alpha1.ShardHalted
		case r.Shard == shard && !r.SoakSince.IsZero():
			return v1alpha1.ShardSoaking
		case r.Shard == shard:
			return v1alpha1.ShardUpdating
		case r.Updated(shard):
			return v1alpha1.ShardUpdated
		case slices.Contains(r.Listed(), shard):
			return v1alpha1.ShardPending
		default:
			return v1alpha1.ShardHeld
		}
	}
	return ""
}

// rolloutStatus describes the rollout that most needs attention. The phases are in that order.
func rolloutStatus(o *model.Operator) *v1alpha1.RolloutStatus {
	all := rollout.Rollouts{Operator: o}.All()
	if len(all) == 0 {
		return nil
	}
	r := slices.MaxFunc(all, func(a, b rollout.Rollout) int {
		return cmp.Or(int(a.Phase()-b.Phase()), model.TrueFirst(a.Failure == nil, b.Failure == nil))
	})
	stall := o.Stalls[r.Name]
	phase, message := describeRollout(r, stall.Reason)
	status := &v1alpha1.RolloutStatus{Phase: phase, Revision: r.Revision, StartedAt: metav1.NewTime(r.Began), Message: message}
	if stall.ForSample {
		status.WaitingFor = stall.Reason
		status.Message += " Whether the revision works is not known: give the shard some work, or run `ctrlmesh rollout promote`."
	}
	if f := r.Failure; f != nil {
		status.Failure = &v1alpha1.RolloutFailure{
			Cause: v1alpha1.FailureCause(f.Cause), Revision: f.Revision, Shard: f.Shard, Pod: f.Pod,
			Subject: f.Subject, Value: f.Value, Limit: f.Limit, Message: f.Message, Undone: f.Undone,
		}
		if f.Undone && !r.Rejected() {
			status.Message += fmt.Sprintf(" Revision %s was undone: %s.", f.Revision, f.Message)
		}
	}
	return status
}

func describeRollout(r rollout.Rollout, stall string) (v1alpha1.RolloutPhase, string) {
	switch r.Phase() {
	case rollout.Halted:
		return v1alpha1.RolloutHalted, r.Halted + " " + cmp.Or(stall, "Undo the change or push a fix; to try this revision again, pause and resume.")
	case rollout.Complete:
		return v1alpha1.RolloutComplete, fmt.Sprintf("Every shard of %s runs revision %s.", r.Name, r.Revision)
	case rollout.Paused:
		return v1alpha1.RolloutPaused, "spec.rollout.paused is set."
	case rollout.Held:
		return v1alpha1.RolloutHeld, fmt.Sprintf("Holding %s at the old revision: run `ctrlmesh rollout promote` to go on.", model.ShardNames(r.Behind()))
	}
	message := "Updating " + r.Name
	if r.Shard != "" {
		message += fmt.Sprintf(" in shard %q", r.Shard)
	}
	if stall != "" {
		message += ": " + stall
	} else if r.Phase() == rollout.Soaking {
		message += ": soaking"
	}
	return v1alpha1.RolloutProgressing, message + "."
}

func specIsLockless(o *model.Operator) bool {
	return shardspec.LockOf(o.ShardingConfig).Kind == election.None
}

// wouldDeadlock finds a workload that waits for a pod which cannot start: with no lock, a pod starts only when a shard is free.
func wouldDeadlock(o *model.Operator) *model.Problem {
	if !specIsLockless(o) {
		return nil
	}
	for _, name := range o.Workloads {
		w, shards := o.NS.Workloads[name], len(o.ShardsOf(name))
		if w.Surges {
			return problem("WouldDeadlock",
				fmt.Sprintf("With leaderElection.type None a new pod starts only after an old one has gone, which %s waits for in turn. "+
					"Set its spec.strategy.type to Recreate, or spec.strategy.rollingUpdate to {maxSurge: 0, maxUnavailable: 1}.", name))
		}
		if w.Replicas > shards {
			return problem("WouldDeadlock",
				fmt.Sprintf("With leaderElection.type None spare pods never become ready, which can stall updates of %s. Set its spec.replicas to %d.", name, shards))
		}
	}
	return nil
}

func cannotPace(o *model.Operator) *model.Problem {
	const unpaced = " Until then a change of its pod template is refused."
	var causes []string
	for _, name := range o.Workloads {
		w := o.NS.Workloads[name]
		if !w.Stateful && specIsLockless(o) {
			causes = append(causes, name+": "+shardspec.LocklessFix+"."+unpaced)
		} else if w.StrategyFix != "" {
			causes = append(causes, name+": "+w.StrategyFix+"."+unpaced)
		}
		if w.DeadlineFix != "" {
			causes = append(causes, name+": "+w.DeadlineFix+", or Kubernetes reports a held rollout as failed.")
		}
	}
	if i := slices.IndexFunc(o.Pods, func(m *model.Member) bool { return m.Staying() && o.NS.Workloads[m.Info.Workload] == nil }); i >= 0 {
		causes = append(causes, "Pod "+o.Pods[i].Name+" belongs to neither a Deployment nor a StatefulSet, so it is not paced.")
	}
	if len(causes) == 0 {
		return nil
	}
	return problem("UnsuitableStrategy", strings.Join(causes, " "))
}

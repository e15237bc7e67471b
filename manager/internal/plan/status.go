package plan

import (
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"ctrlmesh.dev/ctrlmesh/api/v1alpha1"
	"ctrlmesh.dev/ctrlmesh/internal/ledger"
)

// problem is why a condition is false, in words that a person can act on.
type problem struct{ reason, message string }

func (p *planner) setCondition(status *v1alpha1.ShardingConfigStatus, config Config, kind string, trouble *problem, allWell string) {
	condition := metav1.Condition{
		Type: kind, Status: metav1.ConditionTrue, Reason: kind, Message: allWell,
		ObservedGeneration: config.Generation, LastTransitionTime: metav1.NewTime(p.now),
	}
	if trouble != nil {
		condition.Status, condition.Reason, condition.Message = metav1.ConditionFalse, trouble.reason, trouble.message
	}
	meta.SetStatusCondition(&status.Conditions, condition)
	status.ObservedGeneration = config.Generation
}

func (o *operator) status() v1alpha1.ShardingConfigStatus {
	status := v1alpha1.ShardingConfigStatus{Conditions: slices.Clone(o.Status.Conditions)}
	var unserved []string
	for _, shard := range o.current().Shards {
		entry := v1alpha1.ShardStatus{Name: shard.Name, Slots: int32(len(shard.Slots)), Namespaces: shard.Namespaces, Phase: o.shardPhase(shard.Name)}
		for _, m := range o.podsIn(shard.Name) {
			entry.Pods = append(entry.Pods, m.Name)
			entry.Revision = m.pod.Revision
		}
		leader := o.leader(shard.Name)
		if leader != nil {
			entry.Leader, entry.Revision = leader.Name, leader.pod.Revision
		}
		if !o.serves(leader) {
			unserved = append(unserved, shard.Name)
		}
		status.Pods += int32(len(entry.Pods))
		status.Shards = append(status.Shards, entry)
	}
	slices.SortStableFunc(status.Shards, func(a, b v1alpha1.ShardStatus) int { return compareShards(a.Name, b.Name) })
	status.Served = fmt.Sprintf("%d/%d", len(status.Shards)-len(unserved), len(status.Shards))
	status.UnlistedLocks = o.reported(func(a *ledger.Ack) []string { return a.UnlistedLocks })
	status.UnlistedWrites = o.reported(func(a *ledger.Ack) []string { return a.UnlistedWrites })

	o.setCondition(&status, o.Config, v1alpha1.ConditionReady, o.diagnose(unserved, status.UnlistedLocks), "Every shard has a leader.")
	o.setCondition(&status, o.Config, v1alpha1.ConditionWorkloadSupported, o.deadlockProne(), "")
	if o.Spec.Rollout == nil {
		meta.RemoveStatusCondition(&status.Conditions, v1alpha1.ConditionRolloutSupported)
	} else {
		o.setCondition(&status, o.Config, v1alpha1.ConditionRolloutSupported, o.unpaceable(), "")
		status.Rollout = o.rolloutStatus()
	}
	return status
}

// serves reports whether a leader, which may be nil, works on its whole shard as the layout in force has it.
func (o *operator) serves(leader *member) bool {
	if leader == nil || !leader.staying() || !leader.acked() || !leader.pod.Running || len(leader.Grant) != 1 {
		return false
	}
	nodeLost := leader.pod.ContainersReady && !leader.pod.Ready && leader.Admitted && !leader.Displaced
	return !nodeLost && o.view(leader.Grant[0], leader.Shard).Equal(o.view(o.record.Layout, leader.Shard))
}

// reported merges a list that the proxies report.
func (o *operator) reported(list func(*ledger.Ack) []string) []string {
	const most = 32
	var all []string
	for _, m := range o.pods {
		if m.staying() && m.ack != nil {
			all = append(all, list(m.ack)...)
		}
	}
	slices.Sort(all)
	all = slices.Compact(all)
	return all[:min(len(all), most)]
}

func (o *operator) shardPhase(shard string) v1alpha1.ShardPhase {
	for _, workload := range o.workloads {
		r := o.record.Rollouts[workload]
		switch {
		case r == nil || !slices.Contains(o.shardsOf(workload), shard):
		case r.Shard == shard && r.Halted != "":
			return v1alpha1.ShardHalted
		case r.Shard == shard && !r.SoakSince.IsZero():
			return v1alpha1.ShardSoaking
		case r.Shard == shard:
			return v1alpha1.ShardUpdating
		case updated(r, shard):
			return v1alpha1.ShardUpdated
		case slices.Contains(o.listed(workload), shard):
			return v1alpha1.ShardPending
		default:
			return v1alpha1.ShardHeld
		}
	}
	return ""
}

func (o *operator) rolloutStatus() *v1alpha1.RolloutStatus {
	urgency := []v1alpha1.RolloutPhase{v1alpha1.RolloutComplete, v1alpha1.RolloutHeld, v1alpha1.RolloutPaused, v1alpha1.RolloutProgressing, v1alpha1.RolloutHalted}
	var worst *v1alpha1.RolloutStatus
	for _, workload := range o.workloads {
		if r := o.record.Rollouts[workload]; r != nil {
			phase, message := o.rolloutPhase(workload, r)
			if worst == nil || slices.Index(urgency, phase) > slices.Index(urgency, worst.Phase) {
				worst = &v1alpha1.RolloutStatus{Phase: phase, Revision: r.Revision, Message: message}
			}
		}
	}
	return worst
}

func (o *operator) rolloutPhase(workload string, r *ledger.Rollout) (v1alpha1.RolloutPhase, string) {
	behind := func(shard string) bool { return !updated(r, shard) }
	switch {
	case r.Halted != "":
		return v1alpha1.RolloutHalted, r.Halted + " Undo the change or push a fix; to try this revision again, pause and resume."
	case o.allUpdated(workload, r):
		return v1alpha1.RolloutComplete, fmt.Sprintf("Every shard of %s runs revision %s.", workload, r.Revision)
	case o.Spec.Rollout.Paused:
		return v1alpha1.RolloutPaused, "spec.rollout.paused is set."
	case !slices.ContainsFunc(o.listed(workload), behind):
		return v1alpha1.RolloutHeld, fmt.Sprintf("Holding %s at the old revision: extend spec.rollout.shards to go on.", shardNames(filter(o.shardsOf(workload), behind)))
	}
	message := "Updating " + workload
	if r.Shard != "" {
		message += fmt.Sprintf(" in shard %q", r.Shard)
	}
	if stall := o.stalls[workload]; stall != "" {
		message += ": " + stall
	} else if !r.SoakSince.IsZero() {
		message += ": soaking"
	}
	return v1alpha1.RolloutProgressing, message + "."
}

func shardNames(shards []string) string {
	quoted := make([]string, len(shards))
	for i, shard := range shards {
		quoted[i] = fmt.Sprintf("%q", shard)
	}
	if len(quoted) == 1 {
		return "shard " + quoted[0]
	}
	return "shards " + strings.Join(quoted, ", ")
}

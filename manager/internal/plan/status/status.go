// Package status describes a planned ShardingConfig to its owner. It changes nothing.
package status

import (
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"ctrlmesh.dev/ctrlmesh/api/v1alpha1"
	"ctrlmesh.dev/ctrlmesh/internal/ledger"
	"ctrlmesh.dev/ctrlmesh/internal/shardspec"
	"ctrlmesh.dev/ctrlmesh/manager/internal/plan/model"
)

// Of returns an operator's status.
func Of(o *model.Operator) v1alpha1.ShardingConfigStatus {
	status := v1alpha1.ShardingConfigStatus{ObservedGeneration: o.Generation, Conditions: slices.Clone(o.Status.Conditions)}
	var unserved []string
	shards := len(o.Current().Shards)
	for _, shard := range o.Current().Shards {
		entry := v1alpha1.ShardStatus{Name: shard.Name, Slots: int32(len(shard.Slots)), Namespaces: shard.Namespaces, Keys: shard.Keys, Phase: shardPhase(o, shard.Name)}
		for _, m := range o.PodsIn(shard.Name) {
			entry.Pods = append(entry.Pods, m.Name)
			entry.Revision = m.Info.Revision
		}
		leader := o.Leader(shard.Name)
		if leader != nil && !leader.Info.NodeLost() {
			entry.Leader, entry.Revision = leader.Name, leader.Info.Revision
			entry.Load = shardspec.Load(leader.Report.Load)
		}
		if o.Current().IsServing(shard.Name) {
			shards--
		} else if entry.Leader == "" || !serves(o, leader) {
			unserved = append(unserved, shard.Name)
		}
		status.Pods += int32(len(entry.Pods))
		status.Shards = append(status.Shards, entry)
	}
	slices.SortStableFunc(status.Shards, func(a, b v1alpha1.ShardStatus) int { return model.CompareShards(a.Name, b.Name) })
	status.Served, status.Serving = fmt.Sprintf("%d/%d", shards-len(unserved), shards), servingStatus(o)
	status.UnlistedLocks = reported(o, func(r ledger.Report) []string { return r.UnlistedLocks })
	status.UnlistedWrites = reported(o, func(r ledger.Report) []string { return r.UnlistedWrites })

	set := func(c metav1.Condition) { setCondition(o.NS, &status, c) }
	set(condition(v1alpha1.ConditionReady, notReady(o, unserved, status.UnlistedLocks), "Every shard has a leader."))
	set(working(o))
	set(condition(v1alpha1.ConditionWorkloadSupported, wouldDeadlock(o), ""))
	if o.Spec.Rollout == nil {
		meta.RemoveStatusCondition(&status.Conditions, v1alpha1.ConditionRolloutSupported)
	} else {
		set(condition(v1alpha1.ConditionRolloutSupported, cannotPace(o), ""))
		status.Rollout = rolloutStatus(o)
	}
	return status
}

// OfSwitchedOff returns the status of a config that is being deleted, or that cannot be put in force.
func OfSwitchedOff(n *model.Namespace, config model.Config) v1alpha1.ShardingConfigStatus {
	status := *config.Status.DeepCopy()
	status.ObservedGeneration = config.Generation
	problem := &model.Problem{Reason: "Deleting", Message: "Waiting for the shards to stop writing; the operator then runs unsharded."}
	if config.DeletionTimestamp == nil {
		status = v1alpha1.ShardingConfigStatus{ObservedGeneration: config.Generation, Conditions: status.Conditions}
		meta.RemoveStatusCondition(&status.Conditions, v1alpha1.ConditionWorking)
		problem = &model.Problem{Reason: "CoordinatedElection", Message: "The operator is left unsharded: " + shardspec.CoordinatedElection +
			", and delete its LeaseCandidates."}
	}
	if blocked := n.Blocked[config.Name]; blocked != nil {
		problem.Message += " " + blocked.Message
	}
	setCondition(n, &status, condition(v1alpha1.ConditionReady, problem, ""))
	return status
}

func condition(kind string, problem *model.Problem, allWell string) metav1.Condition {
	if problem != nil {
		return metav1.Condition{Type: kind, Status: metav1.ConditionFalse, Reason: problem.Reason, Message: problem.Message}
	}
	return metav1.Condition{Type: kind, Status: metav1.ConditionTrue, Reason: kind, Message: allWell}
}

func setCondition(n *model.Namespace, status *v1alpha1.ShardingConfigStatus, c metav1.Condition) {
	// A message can quote a proxy, and so be longer than a condition holds.
	c.Message, c.ObservedGeneration, c.LastTransitionTime = fmt.Sprintf("%.8000s", c.Message), status.ObservedGeneration, metav1.NewTime(n.Now)
	meta.SetStatusCondition(&status.Conditions, c)
}

// serves reports whether a leader works on its whole shard as the layout in force has it.
func serves(o *model.Operator, leader *model.Member) bool {
	return leader.Staying() && leader.Acked() && leader.Info.Running && len(leader.Grant) == 1 && o.SameView(leader.Shard, leader.Grant[0], o.Record.Layout)
}

// answering returns the pods whose acknowledgements are worth reporting.
func answering(o *model.Operator) []*model.Member {
	return model.Filter(o.Pods, func(m *model.Member) bool { return m.Staying() && m.Ack != nil })
}

// reported merges a list that the proxies report.
func reported(o *model.Operator, list func(ledger.Report) []string) (all []string) {
	const most = 32
	for _, m := range answering(o) {
		all = append(all, list(m.Report)...)
	}
	slices.Sort(all)
	all = slices.Compact(all)
	return all[:min(len(all), most)]
}

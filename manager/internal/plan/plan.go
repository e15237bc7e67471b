// Package plan decides what the manager does next. It is pure: a snapshot and the time go in, and a plan comes out.
//
// This package has the order of the steps. Each package imports only those before it: handover keeps one writer for each
// object, rollout paces new revisions, placement gives shards to pods, and status describes the result.
package plan

import (
	"maps"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"

	"ctrlmesh.dev/ctrlmesh/api/v1alpha1"
	"ctrlmesh.dev/ctrlmesh/internal/ownership"
	"ctrlmesh.dev/ctrlmesh/manager/internal/plan/handover"
	"ctrlmesh.dev/ctrlmesh/manager/internal/plan/model"
	"ctrlmesh.dev/ctrlmesh/manager/internal/plan/placement"
	"ctrlmesh.dev/ctrlmesh/manager/internal/plan/rollout"
	"ctrlmesh.dev/ctrlmesh/manager/internal/plan/status"
)

// Make plans one step for a namespace.
func Make(snapshot *model.Snapshot, now time.Time) *model.Plan {
	n := model.NewNamespace(snapshot, now)
	handover.ExpireGrants(n)
	handover.ChooseConfigs(n)
	for _, config := range n.Configs {
		if n.Shards(config) {
			n.Plan.Operators = append(n.Plan.Operators, shard(model.NewOperator(n, config)))
		}
	}
	handover.SwitchOff(n)
	handover.RemoveUnresponsive(n)
	handover.RemoveDrained(n)

	for _, m := range n.Members {
		if m.Info.Live() {
			n.Plan.Pods[m.UID] = model.PodState{Shard: m.Shard, GateOpen: m.IsAdmitted(), Removal: removal(n, m)}
		}
	}
	for _, o := range n.Plan.Operators {
		steerWorkloads(o)
		n.Plan.Statuses[o.Name] = status.Of(o)
	}
	for _, config := range n.Configs {
		if !n.Shards(config) {
			n.Plan.Statuses[config.Name] = status.OfSwitchedOff(n, config)
		}
	}
	for _, described := range n.Plan.Statuses {
		if !meta.IsStatusConditionTrue(described.Conditions, v1alpha1.ConditionReady) {
			n.Recheck(model.Resync)
		}
	}
	used := n.Ledger.LayoutsInUse()
	maps.DeleteFunc(n.Ledger.Layouts, func(id string, _ *ownership.Layout) bool { return !used[id] })
	return n.Plan
}

// shard plans for one ShardingConfig. Grants come last, so that they follow from all that was decided before.
func shard(o *model.Operator) *model.Operator {
	rollouts, placer := rollout.Rollouts{Operator: o}, placement.Of(o)
	handover.SwitchOn(o)
	rollouts.Track()
	placer.ChooseLayout()
	placer.PublishServing()
	placer.ReplaceForPorts()
	placer.DrainMisfits()
	placer.AssignShards()
	placer.Rebalance()
	if placer.CommitLayout() {
		placer.DrainMisfits()
	}
	placer.ClearExpiredLocks()
	rollouts.Advance()
	placer.RecreateSpares()
	handover.HoldLocks(o)
	handover.Grant(o)
	o.WatchLeaders()
	if len(o.Missing) > 0 {
		o.NS.Recheck(5 * time.Second) // CRDs are not watched
	}
	return o
}

// removal uses the Eviction API for a ready pod with one PodDisruptionBudget; it refuses a pod that has several.
func removal(n *model.Namespace, m *model.Member) model.Removal {
	budgets := model.Filter(n.Budgets, func(b model.Budget) bool { return b.Kind == model.PodDisruptionBudget && b.Ready[m.UID] })
	switch {
	case !m.Is(model.Evicting):
		return model.Keep
	case len(budgets) == 1 && !m.OwesAck():
		n.Recheck(time.Second) // in case it is refused
		return model.Evict
	}
	return model.Delete
}

// steerWorkloads sets what a Deployment goes by when it chooses a pod to remove.
func steerWorkloads(o *model.Operator) {
	costs := placement.DeletionCosts(o)
	for _, m := range o.Pods {
		if state, live := o.NS.Plan.Pods[m.UID]; live {
			cost := costs[m.UID]
			state.DeletionCost, state.GateOpen = &cost, rollout.Rollouts{Operator: o}.GateOpen(m) && !o.AwaitsServing(m)
			o.NS.Plan.AwaitsReports = o.NS.Plan.AwaitsReports || m.Is(model.Assigned) && o.AwaitsServing(m)
			o.NS.Plan.Pods[m.UID] = state
		}
	}
}

// Package placement decides which layout is in force and which pod serves which shard.
package placement

import (
	"cmp"
	"slices"

	"ctrlmesh.dev/ctrlmesh/internal/ownership"
	"ctrlmesh.dev/ctrlmesh/manager/internal/plan/handover"
	"ctrlmesh.dev/ctrlmesh/manager/internal/plan/model"
	"ctrlmesh.dev/ctrlmesh/manager/internal/plan/rollout"
)

// Placer places the pods of one operator, where its rollouts allow.
type Placer struct{ rollout.Rollouts }

// Of returns an operator's Placer.
func Of(o *model.Operator) Placer { return Placer{rollout.Rollouts{Operator: o}} }

// reachable names the shards that a pod or its replacement may serve. A StatefulSet's pod can come back at any revision.
func (p Placer) reachable(layout *ownership.Layout, m *model.Member) []string {
	if w := p.NS.Workloads[m.Info.Workload]; w != nil && w.Stateful {
		return p.Eligible(layout, m.Info.Labels)
	}
	return p.OpenTo(layout, m)
}

// Unfillable returns the shards that stay empty when the pods are matched to a layout as well as they can be. Shards
// that have a pod are matched first, so that those returned really are without one.
func (p Placer) Unfillable(layout *ownership.Layout) []string {
	candidates, occupied := map[string][]*model.Member{}, map[string]bool{}
	for _, m := range model.Filter(p.Pods, (*model.Member).Staying) {
		occupied[m.Shard] = true
		for _, shard := range p.reachable(layout, m) {
			candidates[shard] = append(candidates[shard], m)
		}
	}
	serves := map[*model.Member]string{}
	var fill func(shard string, tried map[*model.Member]bool) bool
	fill = func(shard string, tried map[*model.Member]bool) bool {
		for _, m := range candidates[shard] {
			if tried[m] {
				continue
			}
			tried[m] = true
			if other, busy := serves[m]; !busy || fill(other, tried) {
				serves[m] = shard
				return true
			}
		}
		return false
	}
	shards := slices.Clone(layout.Shards)
	slices.SortStableFunc(shards, func(a, b ownership.Shard) int { return model.TrueFirst(occupied[a.Name], occupied[b.Name]) })
	var empty []string
	for _, shard := range shards {
		if !fill(shard.Name, map[*model.Member]bool{}) {
			empty = append(empty, shard.Name)
		}
	}
	return empty
}

// movable reports whether a pod that has left its shard can join another without a restart.
func (p Placer) movable(m *model.Member) bool {
	return m.Is(model.Drained) && m.View != "" && m.Acked() && !m.SaysItLeads() && !p.Lockless() && p.MovesLive(m, "")
}

// AssignShards gives each pod without a shard the one that needs it most.
func (p Placer) AssignShards() {
	for _, m := range p.Pods {
		switch {
		case m.Is(model.Assigned) && !m.IsAdmitted() && p.HasRoomFor(m):
			m.Admit()
		case !m.Is(model.Spare) && !p.movable(m):
		case m.Ack.Understands(p.Target()) && (m.IsAdmitted() || p.HasRoomFor(m)):
			if shard, ok := p.neediest(p.OpenTo(p.Target(), m), m); ok {
				handover.Assign(p.Operator, m, shard)
				m.Admit()
			}
		}
	}
}

// RecreateSpares has a StatefulSet's spare pod come back at a revision that the neediest shard accepts.
func (p Placer) RecreateSpares() {
	for _, m := range model.Filter(p.Pods, func(m *model.Member) bool { return m.Is(model.Spare) }) {
		if w := p.NS.Workloads[m.Info.Workload]; w != nil && w.Stateful {
			if shard, found := p.neediest(p.Eligible(p.Target(), m.Info.Labels), m); found && !p.Accepts(shard, m) {
				p.RecreateFor(m, shard)
			}
		}
	}
}

// neediest picks one of some shards for a pod: an empty one, or else one whose pods have all failed. In a plain rolling
// update each shard should then get a pod of the new revision before any gets two, since the old ones are about to go.
// Among equals the serving pods come first, up to their number.
func (p Placer) neediest(shards []string, m *model.Member) (shard string, found bool) {
	type count struct{ all, fit, peers int }
	counts := map[string]count{}
	for _, other := range p.Pods {
		if !other.Is(model.Assigned) {
			continue
		}
		c := counts[other.Shard]
		c.all++
		if other.IsAdmitted() && (other.View == p.TargetID() || p.Fits(other)) {
			c.fit++
			if other.Info.Revision == m.Info.Revision || p.Record.Rollouts[m.Info.Workload] != nil {
				c.peers++
			}
		}
		counts[other.Shard] = c
	}
	if p.Lockless() {
		shards = model.Filter(shards, func(shard string) bool { return counts[shard].fit == 0 })
	}
	inTurn, failed, serving := p.ShardInTurn(), p.failedShards(), p.Target().IsServing
	shards = model.Filter(shards, func(shard string) bool {
		return !serving(shard) || !m.HasStarted() && (counts[shard].peers < p.Target().Serving.Pods || failed[shard])
	})
	if len(shards) == 0 {
		return "", false
	}
	return slices.MinFunc(shards, func(a, b string) int {
		x, y := counts[a], counts[b]
		return cmp.Or(model.TrueFirst(x.fit == 0, y.fit == 0), model.TrueFirst(failed[a], failed[b]), model.TrueFirst(x.peers == 0, y.peers == 0),
			model.TrueFirst(serving(a), serving(b)), x.peers-y.peers, x.fit-y.fit, model.TrueFirst(a == inTurn, b == inTurn), x.all-y.all)
	}), true
}

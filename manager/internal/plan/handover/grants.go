// Package handover keeps one writer for each object. It has one rule: a grant is given only if it overlaps nothing that
// another shard may still be using. The planner's other packages only decide where to go, and may be wrong or
// interrupted without harm.
package handover

import (
	"slices"

	"ctrlmesh.dev/ctrlmesh/internal/election"
	"ctrlmesh.dev/ctrlmesh/internal/ownership"
	"ctrlmesh.dev/ctrlmesh/manager/internal/plan/model"
)

// Assign puts a pod into a shard. It gets no grant by that.
func Assign(o *model.Operator, m *model.Member, shard string) {
	m.Assign(shard)
	if !m.HasStarted() {
		m.SetView(viewFor(o, m))
	}
}

// viewFor returns the layout that a pod should read by. Under Live that is the one in force, even for a shard that only
// the next layout has: its pods then own nothing, but can elect a leader ahead of the handover.
func viewFor(o *model.Operator, m *model.Member) string {
	started := m.View != "" && m.HasStarted()
	switch {
	case started && !o.MovesLive(m, m.Shard) && !o.SameView(m.Shard, m.View, o.TargetID()):
		return m.View // it keeps its old view until it is replaced
	case o.Target().IsServing(m.Shard):
	case o.ChangesLive(o.Record.Layout) && (!started || o.ChangesLive(m.View)):
		return o.Record.Layout
	}
	return o.TargetID()
}

// Grant moves each pod that has a shard towards a full grant on the view that it should have.
func Grant(o *model.Operator) {
	for _, m := range model.Filter(o.Pods, (*model.Member).HasShard) {
		layout := viewFor(o, m)
		view := o.NS.View(layout, m.Shard)
		outdated := layout != o.TargetID() && !o.SameView(m.Shard, layout, o.Record.Layout)
		switch {
		case view.Serving || !ExcludesOutsiders(o, view.Layout.Lock) || o.StandsAside(m):
			m.SetGrant(nil)
			m.SetView(layout)
		case outdated:
			// A budget delays its replacement. Until then it serves what its shard has in both layouts.
			narrow(o, m, o.Record.Layout)
		case len(m.Grant) == 1 && o.SameView(m.Shard, m.Grant[0], layout):
			// The same objects, perhaps under a newer ID: there is nothing to hand over.
			m.Grant = []string{layout}
			m.SetView(layout)
		case m.Staying() && !contested(o, m, view):
			m.SetGrant([]string{layout})
			m.SetView(layout)
			m.Start()
		case len(m.Grant) == 0:
			m.SetView(layout)
		default:
			// It gives up what it loses now, and sees what it gains once the other shards have done the same.
			narrow(o, m, layout)
		}
		// A lock keeps an operator without a grant idle. With no lock, only not starting does.
		if view.Layout.Lock.Kind != election.None {
			m.Start()
		}
	}
}

// narrow takes from a grant all that the pod's shard does not have in a layout. Pods that share a shard are kept apart
// only by its lock, so a pod that elects by another lock loses the whole grant.
func narrow(o *model.Operator, m *model.Member, layout string) {
	switch {
	case len(m.Grant) == 0 || slices.Contains(m.Grant, layout):
	case o.NS.Ledger.Layouts[m.View].Lock != o.NS.Ledger.Layouts[layout].Lock:
		m.SetGrant(nil)
	default:
		m.SetGrant(append(slices.Clone(m.Grant), layout))
	}
}

// contested reports whether another pod may be writing part of a view, with no election between the two.
func contested(o *model.Operator, m *model.Member, view *ownership.View) bool {
	rivals := model.Filter(o.Pods, func(other *model.Member) bool { return other != m && collides(o.NS, other, view) })
	for _, rival := range rivals {
		if !slices.Contains(o.Awaited, rival) {
			o.Awaited = append(o.Awaited, rival)
		}
	}
	return len(rivals) > 0
}

func collides(n *model.Namespace, other *model.Member, view *ownership.View) bool {
	overlaps := func(grant []string) bool {
		// A grant is the intersection of its layouts, so one that stays clear of the view is enough.
		for _, id := range grant {
			held := n.View(id, other.Shard)
			elected := held.Shard == view.Shard && held.Layout.Lock == view.Layout.Lock && view.Layout.Lock.Kind != election.None
			if elected || !held.Overlaps(view) {
				return false
			}
		}
		return len(grant) > 0
	}
	return other.MayHoldAnyGrant() || overlaps(other.Grant) || slices.ContainsFunc(other.Held, overlaps)
}

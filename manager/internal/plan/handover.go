package plan

import (
	"slices"

	"ctrlmesh.dev/ctrlmesh/internal/election"
	"ctrlmesh.dev/ctrlmesh/internal/ownership"
)

// setGrant replaces a pod's grant. The old one still counts until the pod acknowledges.
func (p *planner) setGrant(m *member, grant []string) {
	if slices.Equal(m.Grant, grant) {
		return
	}
	if len(m.Grant) > 0 {
		if len(m.Held) == 0 {
			m.Since = p.now
		}
		m.Held = append(m.Held, m.Grant)
	}
	m.Grant = grant
	p.touch(m)
}

func (p *planner) setView(m *member, layout string) {
	if m.View != layout {
		m.View = layout
		p.touch(m)
	}
}

// dismiss starts to take a pod's shard away.
func (p *planner) dismiss(m *member) {
	m.Leaving = true
	p.setGrant(m, nil)
}

// viewFor is the layout that a pod should see. Under Live that is the one in force, even for a shard that only the next
// layout has: its pods then hold nothing, but can elect a leader ahead of the handover.
func (o *operator) viewFor(m *member) string {
	switch {
	case m.View != "" && !m.Wait && !o.changesLive(m.View) && !o.view(m.View, m.Shard).Equal(o.view(o.targetID(), m.Shard)):
		return m.View // a leader that serves its old view until the commit
	case o.changesLive(o.record.Layout) && (m.View == "" || m.Wait || o.changesLive(m.View)):
		return o.record.Layout
	}
	return o.targetID()
}

// grant moves each seated pod towards a full grant on the view that it should have.
func (o *operator) grant() {
	for _, m := range o.pods {
		if m.Shard == "" || m.Leaving || m.pod == nil || m.pod.Finished {
			continue
		}
		layout := o.viewFor(m)
		view := o.view(layout, m.Shard)
		switch {
		case !o.excludesOutsiders(view.Layout.Lock):
			o.setGrant(m, nil)
			o.setView(m, layout)
		case len(m.Grant) == 1 && o.view(m.Grant[0], m.Shard).Equal(view):
			// The same objects, perhaps under a newer ID: there is nothing to hand over.
			m.Grant = []string{layout}
			o.setView(m, layout)
		case m.staying() && !o.contested(m, view):
			o.setGrant(m, []string{layout})
			o.setView(m, layout)
			m.Wait = false
		case len(m.Grant) == 0:
			o.setView(m, layout)
		case !slices.Contains(m.Grant, layout):
			// Give up what is lost now, and see what is gained once its owners have done the same.
			o.setGrant(m, append(slices.Clone(m.Grant), layout))
		}
		// A lock keeps an operator without a grant idle. With no lock, only not starting does.
		if m.Wait && view.Layout.Lock.Kind != election.None {
			m.Wait = false
			o.touch(m)
		}
	}
}

// contested reports whether another pod may be writing part of a view, with no election between the two.
func (o *operator) contested(m *member, view *ownership.View) bool {
	contested := false
	for _, other := range o.pods {
		if other != m && o.collides(other, view) {
			contested = true
			if !slices.Contains(o.blockers, other) {
				o.blockers = append(o.blockers, other)
			}
		}
	}
	return contested
}

func (o *operator) collides(other *member, view *ownership.View) bool {
	collides := func(grant []string) bool {
		// A grant is the intersection of its layouts, so one that stays clear of the view is enough.
		for _, id := range grant {
			held := o.view(id, other.Shard)
			elected := held.Shard == view.Shard && held.Layout.Lock == view.Layout.Lock && view.Layout.Lock.Kind != election.None
			if elected || !held.Overlaps(view) {
				return false
			}
		}
		return len(grant) > 0
	}
	return other.Unknown || collides(other.Grant) || slices.ContainsFunc(other.Held, collides)
}

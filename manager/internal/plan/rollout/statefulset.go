package rollout

import (
	"slices"

	"ctrlmesh.dev/ctrlmesh/manager/internal/plan/model"
)

// A StatefulSet is paced by deleting its pods, and by telling the webhook at which revision each must come back.

// replaceInStatefulSet has an old pod recreated at the new revision, once the previous one is back and well.
func (r Rollout) replaceInStatefulSet(old *model.Member, fresh []*model.Member) {
	unproven := r.o.Expects(r.Name) || slices.ContainsFunc(fresh, func(m *model.Member) bool { return !r.working(m) })
	switch {
	case unproven && old.Info.ContainersReady: // A broken pod goes at once: it can keep the StatefulSet from creating others.
		r.stall("waiting for the StatefulSet's pods to be ready")
	case !r.o.NS.RemoveWithinBudget(r.o.Name, old):
		r.stall("waiting for a disruption budget")
	default:
		r.Pins[old.Name] = r.Revision
	}
}

// RecreateFor has a StatefulSet's pod come back at a revision that a shard accepts.
func (rs Rollouts) RecreateFor(m *model.Member, shard string) {
	r, _ := rs.of(m.Info.Workload)
	revisions := r.accepted(shard)
	m.Remove()
	r.Pins[m.Name] = revisions[len(revisions)-1]
}

// pin records the revision that each pod must come back at; left alone, it would be the newest.
func (r Rollout) pin() {
	for _, m := range r.pods() {
		switch {
		case m.Is(model.Assigned) && m.Info.Revision == r.Stable:
			delete(r.Pins, m.Name)
		case m.Is(model.Assigned):
			r.Pins[m.Name] = m.Info.Revision
		}
	}
}

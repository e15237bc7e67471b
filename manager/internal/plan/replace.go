package plan

import (
	"slices"

	"ctrlmesh.dev/ctrlmesh/internal/ledger"
)

// This file swaps one old pod for a new one, in the way that each kind of workload allows.

// committed counts the pods that a Deployment takes to be available, or soon to be. Whenever they are more than its
// replicas it removes an old one, an unready one first.
func (o *operator) committed(workload string) int {
	admitted := filter(o.podsOf(workload), func(m *member) bool { return m.Admitted && !m.Evict && o.upToDate(m) })
	return o.Workloads[workload].OldReplicas + len(admitted)
}

// hasRoomFor reports whether a pod may be let in without taking another's place. Letting in one too many of the newest
// revision would cost some shard an old pod; one too many of an abandoned revision would start it for nothing.
func (o *operator) hasRoomFor(m *member) bool {
	workload := m.pod.Workload
	w, r := o.Workloads[workload], o.record.Rollouts[workload]
	switch {
	case r == nil || w.Stateful || o.allUpdated(workload, r):
		return true
	case o.upToDate(m):
		return o.committed(workload) < w.Replicas
	}
	return len(filter(o.podsOf(workload), func(other *member) bool { return other.Admitted && other.staying() })) < w.Replicas
}

func proven(m *member) bool { return m.pod.ContainersReady && len(m.Grant) > 0 && m.acked() }

// replaceDeployed starts a new pod in the shard with its gate shut. When that has proved itself, it shuts the victim's
// gate, waits until the Deployment has noticed, and opens the new pod's. It returns the victim while its gate is to be shut.
func (o *operator) replaceDeployed(workload string, r *ledger.Rollout, victim *member, fresh []*member) *member {
	w, pods := o.Workloads[workload], o.podsOf(workload)
	old := filter(pods, func(m *member) bool { return !o.upToDate(m) })
	if o.committed(workload) > w.Replicas || len(old) > w.OldReplicas {
		o.stalls[workload] = "waiting for the Deployment to remove an old pod"
		return nil
	}
	trial := slices.IndexFunc(fresh, func(m *member) bool { return !m.Admitted })
	if trial < 0 {
		if i := slices.IndexFunc(pods, func(m *member) bool { return m.spare() && o.upToDate(m) }); i >= 0 {
			o.place(pods[i], r.Shard)
			return nil
		}
		// A pod left on trial in another shard uses up the surge.
		for _, m := range pods {
			if m.seated() && !m.Admitted && o.upToDate(m) && len(o.podsIn(m.Shard)) > 1 {
				m.Evict = true
			}
		}
		o.stalls[workload] = "waiting for a new pod to start"
		return nil
	}
	if i := slices.IndexFunc(fresh, func(m *member) bool { return !proven(m) }); i >= 0 {
		o.stalls[workload] = "waiting for pod " + fresh[i].Name + " to be ready"
		return nil
	}

	ready := 0
	for _, m := range old {
		switch {
		case m.pod.Ready:
			ready++
		case m.Shard == "" && len(o.openTo(o.target(), m)) == 0:
			victim = m // of a revision that no shard runs any more; it is the next to go whatever we do
		case m.Shard != r.Shard:
			o.stalls[workload] = "waiting for pod " + m.Name + " to be ready, or the Deployment would remove it"
			return nil
		}
	}
	if victim.Displaced && !victim.pod.Ready && len(old) == w.OldReplicas && ready == w.OldAvailable {
		fresh[trial].Admitted = true
	}
	return victim
}

// replaceStateful has the victim recreated at the new revision, once the previous one is back and well.
func (o *operator) replaceStateful(workload string, r *ledger.Rollout, victim *member, fresh []*member) {
	// A broken pod goes at once: it can be what keeps the StatefulSet from creating others.
	if victim.pod.ContainersReady && (o.expecting(workload) || slices.ContainsFunc(fresh, func(m *member) bool { return !proven(m) })) {
		o.stalls[workload] = "waiting for the StatefulSet's pods to be ready"
		return
	}
	victim.Evict, r.Pins[victim.Name] = true, r.Revision
}

// recreateFor has a StatefulSet's pod come back at the newest revision that a shard accepts.
func (o *operator) recreateFor(m *member, shard string) {
	r := o.record.Rollouts[m.pod.Workload]
	revisions := accepted(r, shard)
	m.Evict, r.Pins[m.Name] = true, revisions[len(revisions)-1]
}

// pin records the revision that each of a StatefulSet's pods must come back at; left alone, it would be the newest.
func (o *operator) pin(workload string, r *ledger.Rollout) {
	if !o.Workloads[workload].Stateful {
		return
	}
	for _, m := range o.podsOf(workload) {
		if m.seated() && m.pod.Revision == r.Stable {
			delete(r.Pins, m.Name)
		} else if m.seated() {
			r.Pins[m.Name] = m.pod.Revision
		} else if m.spare() {
			if shard, ok := o.neediest(o.eligible(o.target(), m.pod.Labels), m); ok && !slices.Contains(accepted(r, shard), m.pod.Revision) {
				o.recreateFor(m, shard)
			}
		}
	}
}

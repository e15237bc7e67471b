package rollout

import (
	"fmt"
	"slices"

	"ctrlmesh.dev/ctrlmesh/manager/internal/plan/handover"
	"ctrlmesh.dev/ctrlmesh/manager/internal/plan/model"
)

// A Deployment is paced through its pods' readiness gates. Whenever its old pods and its ready new ones are more than
// its replicas, it removes an old one: an unready one first, and otherwise the one with the lowest deletion cost.

// admittedNew returns the pods of the newest revision that are ready, or allowed to be.
func (r Rollout) admittedNew() []*model.Member {
	return model.Filter(r.pods(), func(m *model.Member) bool { return m.IsAdmitted() && !m.IsRemoved() && r.o.UpToDate(m) })
}

func (r Rollout) oldPods() []*model.Member {
	return model.Filter(r.pods(), func(m *model.Member) bool { return !r.o.UpToDate(m) })
}

// committed counts the pods that the Deployment compares with its replicas.
func (r Rollout) committed() int { return r.workload.Old().Replicas + len(r.admittedNew()) }

// HasRoomFor reports whether a pod may become ready without making its workload remove one that is needed.
// Admitting one too many of the newest revision would cost some shard an old
// pod; one too many of an abandoned revision would start it for nothing.
func (rs Rollouts) HasRoomFor(m *model.Member) bool {
	r, paced := rs.of(m.Info.Workload)
	switch {
	case !paced || r.workload.Stateful || r.Phase() == Complete:
		return true
	case !rs.UpToDate(m):
		return len(model.Filter(r.pods(), func(other *model.Member) bool { return other.IsAdmitted() && other.Staying() })) < r.workload.Replicas
	case len(r.admittedNew()) >= r.roomForNew():
		return false
	}
	// An old pod that no held shard needs gives way to one for a shard that has none.
	empty := slices.ContainsFunc(rs.OpenTo(rs.Target(), m), func(shard string) bool {
		return (m.Shard == "" || m.Shard == shard) && !slices.ContainsFunc(rs.PodsIn(shard), func(other *model.Member) bool { return other.IsAdmitted() })
	})
	return r.committed() < r.workload.Replicas || empty && !rs.Expects(r.Name)
}

// replaceInDeployment starts a new pod in the shard, on trial, with its gate shut. When that works, it displaces an old
// pod, waits until the Deployment can tell, and admits the new one. It returns the old pod while it is to be displaced.
func (r Rollout) replaceInDeployment(next *model.Member, fresh []*model.Member) (displaced *model.Member) {
	sets, old := r.workload.Old(), r.oldPods()
	if r.committed() > r.workload.Replicas || len(old) > sets.Replicas {
		r.stall("waiting for the Deployment to remove an old pod")
		return nil
	}
	trial := slices.IndexFunc(fresh, func(m *model.Member) bool { return !m.IsAdmitted() })
	if trial < 0 {
		r.startTrial()
		return nil
	}
	if i := slices.IndexFunc(fresh, func(m *model.Member) bool { return !r.working(m) }); i >= 0 {
		r.stall("waiting for pod " + fresh[i].Name + " to be ready")
		return nil
	}

	ready := 0
	for _, m := range old {
		switch {
		case m.Info.Ready:
			ready++
		case m.Shard == "" && (len(Rollouts{r.o}.OpenTo(r.o.Target(), m)) == 0 || m.Is(model.Spare) && !m.IsAdmitted()):
			next = m // no shard has a place for it, and it is the next to go whatever we do
		case m.Shard != r.Shard && !r.removedBefore(next, m):
			reason := "waiting for pod " + m.Name + " to be ready, or the Deployment would remove it"
			if m.Shard != "" {
				reason += fmt.Sprintf(". To replace it first, list only shard %q in spec.rollout.shards", m.Shard)
			}
			r.stall(reason)
			return nil
		}
	}
	marked := next.Info.DeletionCost == model.DisplacedCost && (!next.Info.Ready || r.staysReady(next))
	if next.IsDisplaced() && marked && len(old) == sets.Replicas && ready == sets.Available {
		fresh[trial].Admit()
	}
	return next
}

// removedBefore reports whether the Deployment would remove a pod, once that is displaced, before another that is unready.
// A ReplicaSet goes by the deletion cost only among pods that are in the same phase and equally unready.
func (r Rollout) removedBefore(displaced, unready *model.Member) bool {
	return unready.Info.Started && unready.Info.Revision == displaced.Info.Revision && !r.staysReady(displaced)
}

// removalDue reports whether the Deployment is about to remove an old pod, or may still find a new one ready and do so.
func (r Rollout) removalDue() bool {
	w := r.workload
	return r.committed() > w.Replicas || len(r.oldPods()) > w.Old().Replicas || w.Old().Replicas+w.NewSet.Available > w.Replicas ||
		slices.ContainsFunc(r.pods(), func(m *model.Member) bool { return r.o.UpToDate(m) && !m.IsAdmitted() && m.Info.GateOpen })
}

// cancelReplacement gives up a replacement that the Deployment will not finish, which would keep the displaced pod
// unready for good.
func (r Rollout) cancelReplacement() {
	pods := r.pods()
	i := slices.IndexFunc(pods, func(m *model.Member) bool { return m.IsDisplaced() })
	if i < 0 {
		return
	}
	displaced := pods[i]
	if r.o.UpToDate(displaced) {
		// The rollout was undone, so this is now the new pod. If it is unready it goes on trial, and the two change roles.
		displaced.Displace(false)
		if !displaced.Info.GateOpen {
			displaced.RevokeAdmission()
		}
		return
	}
	for _, m := range r.admittedNew() {
		if m.Shard == displaced.Shard && !m.Info.ContainersReady && r.committed() > r.workload.Replicas {
			m.RevokeAdmission()
		}
	}
}

func (r Rollout) startTrial() {
	pods := r.pods()
	if i := slices.IndexFunc(pods, func(m *model.Member) bool {
		return m.Is(model.Spare) && r.o.UpToDate(m) && m.Ack.Understands(r.o.Target())
	}); i >= 0 {
		handover.Assign(r.o, pods[i], r.Shard)
		return
	}
	// A pod left on trial in another shard uses up the surge.
	for _, m := range pods {
		if m.Is(model.Assigned) && !m.IsAdmitted() && r.o.UpToDate(m) && len(r.o.PodsIn(m.Shard)) > 1 {
			m.Remove()
		}
	}
	r.stall("waiting for a new pod to start")
}

// staysReady reports whether a displaced pod keeps its gate open, because a budget cannot spare it. Its deletion cost
// then picks it out, which works only among the pods of one ReplicaSet.
func (r Rollout) staysReady(m *model.Member) bool {
	return r.workload.OldSets[m.Info.Revision].Replicas == r.workload.Old().Replicas && !r.o.NS.MayDrain(m)
}

// GateOpen reports whether a pod's readiness gate should be open.
func (rs Rollouts) GateOpen(m *model.Member) bool {
	r, paced := rs.of(m.Info.Workload)
	// The gate is not shut late, when the new pod has been admitted and the budget has room again.
	return m.IsAdmitted() && (!m.IsDisplaced() || paced && m.Info.GateOpen && (r.staysReady(m) || r.removalDue()))
}

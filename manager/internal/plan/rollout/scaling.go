package rollout

import (
	"cmp"
	"maps"
	"slices"

	"ctrlmesh.dev/ctrlmesh/manager/internal/plan/model"
)

// When a Deployment is scaled in mid-rollout, Kubernetes resizes its ReplicaSets in proportion, and from zero it grows
// only the newest. Either can leave a held shard without a pod of its revision. This file brings those pods back.

// neededOld returns, by revision, how many old pods the shards need that do not accept the newest: an even share each of
// the stable revision, and one of any other.
func (r Rollout) neededOld() map[string]int {
	needed, left := map[string]int{}, r.workload.Replicas
	shards := r.o.ShardsOf(r.Name)
	// A layout that waits for pods gets them, if the replicas are enough.
	if wanted := r.o.Eligible(r.o.Wanted, r.workload.Labels); r.Phase() == Held && len(wanted) > len(shards) && len(wanted) <= r.workload.Replicas {
		shards = wanted
	}
	for _, shard := range shards {
		revisions := r.accepted(shard)
		revision, pods := revisions[0], 1
		if slices.Contains(revisions, r.Stable) {
			revision = r.Stable
		}
		if len(revisions) == 1 && revision == r.Stable {
			pods = r.evenShare(shard, shards)
		}
		if _, exists := r.workload.OldSets[revision]; exists && !slices.Contains(revisions, r.Revision) {
			needed[revision] += min(pods, left)
			left -= min(pods, left)
		}
	}
	return needed
}

// evenShare is how many pods one of the workload's shards has at least.
func (r Rollout) evenShare(shard string, shards []string) int {
	target := r.o.Target()
	if !slices.ContainsFunc(shards, target.IsServing) {
		return max(1, r.workload.Replicas/len(shards))
	}
	serving := max(1, min(target.Serving.Pods, r.workload.Replicas-len(shards)+1))
	if target.IsServing(shard) {
		return serving
	}
	return max(1, (r.workload.Replicas-serving)/(len(shards)-1))
}

// roomForNew is how many new pods may be ready while the held shards have theirs.
func (r Rollout) roomForNew() int {
	room := r.workload.Replicas
	for _, pods := range r.neededOld() {
		room -= pods
	}
	return room
}

// keepHeldShardsServed scales old ReplicaSets up to what the held shards need. The Deployment undoes that unless the old
// pods and the ready new ones fit into its replicas, so surplus new pods are replaced first, by ones that stay unready.
func (r Rollout) keepHeldShardsServed() {
	w, needed := r.workload, r.neededOld()
	replacing := r.committed() > w.Replicas && slices.ContainsFunc(r.pods(), func(m *model.Member) bool { return m.IsDisplaced() })
	if w.Paused || replacing || len(needed) == 0 {
		return
	}
	if admitted := r.admittedNew(); len(admitted) > r.roomForNew() {
		r.o.NS.RemoveWithinBudget(r.o.Name, r.leastNeeded(admitted))
		return
	}
	free := w.Replicas - w.Old().Replicas - max(w.NewSet.Available, len(r.admittedNew()))
	for _, revision := range slices.Sorted(maps.Keys(needed)) {
		have := w.OldSets[revision].Replicas
		if more := min(needed[revision]-have, free); more > 0 {
			r.o.NS.Plan.Scale = append(r.o.NS.Plan.Scale, model.Scale{Workload: r.Name, Revision: revision, Replicas: have + more})
			free -= more
		}
	}
}

// leastNeeded picks a standby of the fullest shard, if there is one.
func (r Rollout) leastNeeded(pods []*model.Member) *model.Member {
	return slices.MinFunc(pods, func(a, b *model.Member) int {
		return cmp.Or(model.TrueFirst(!a.Is(model.Assigned), !b.Is(model.Assigned)), len(r.o.PodsIn(b.Shard))-len(r.o.PodsIn(a.Shard)),
			model.TrueFirst(!a.SaysItLeads(), !b.SaysItLeads()))
	})
}

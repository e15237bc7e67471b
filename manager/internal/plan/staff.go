package plan

import (
	"cmp"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/labels"

	"ctrlmesh.dev/ctrlmesh/internal/ownership"
)

// rebalancePatience is how long a shard without pods waits for one that is on its way, before it gets another shard's.
const rebalancePatience = 30 * time.Second

// eligible names the shards that a pod may serve: those that reserve it, or else those that reserve no pods.
func (o *operator) eligible(layout *ownership.Layout, podLabels labels.Set) []string {
	var reserved, open []string
	for _, shard := range layout.Shards {
		if shard.PodSelector == "" {
			open = append(open, shard.Name)
			continue
		}
		if o.selectors[shard.PodSelector] == nil {
			o.selectors[shard.PodSelector] = parseSelector(shard.PodSelector)
		}
		if o.selectors[shard.PodSelector].Matches(podLabels) {
			reserved = append(reserved, shard.Name)
		}
	}
	if len(reserved) > 0 {
		return reserved
	}
	return open
}

// openTo narrows that to the shards that a rollout lets the pod's revision into.
func (o *operator) openTo(layout *ownership.Layout, m *member) []string {
	return filter(o.eligible(layout, m.pod.Labels), func(shard string) bool {
		rollout := o.record.Rollouts[m.pod.Workload]
		return rollout == nil || slices.Contains(accepted(rollout, shard), m.pod.Revision)
	})
}

// reachable names the shards that a pod or its replacement may serve. A StatefulSet's pod can come back at any revision.
func (o *operator) reachable(layout *ownership.Layout, m *member) []string {
	if w := o.Workloads[m.pod.Workload]; w != nil && w.Stateful {
		return o.eligible(layout, m.pod.Labels)
	}
	return o.openTo(layout, m)
}

func (o *operator) podsIn(shard string) []*member {
	return filter(o.pods, func(m *member) bool { return m.Shard == shard && m.seated() })
}

// unstaffable returns the shards that stay empty when the pods are matched to a layout as well as they can be.
func (o *operator) unstaffable(layout *ownership.Layout) []string {
	candidates := map[string][]*member{}
	for _, m := range filter(o.pods, (*member).staying) {
		for _, shard := range o.reachable(layout, m) {
			candidates[shard] = append(candidates[shard], m)
		}
	}
	serves := map[*member]string{}
	var fill func(shard string, tried map[*member]bool) bool
	fill = func(shard string, tried map[*member]bool) bool {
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
	var empty []string
	for _, shard := range layout.Shards {
		if !fill(shard.Name, map[*member]bool{}) {
			empty = append(empty, shard.Name)
		}
	}
	return empty
}

func (o *operator) expectingPods() bool { return slices.ContainsFunc(o.workloads, o.expecting) }

// expecting reports whether a workload is about to bring a pod that could take a seat.
func (o *operator) expecting(workload string) bool {
	w, all, old := o.Workloads[workload], 0, 0
	count := func(pod *Pod) {
		if pod.Workload == workload {
			all++
			if pod.Revision != w.Revision {
				old++
			}
		}
	}
	for _, m := range o.pods {
		if m.seated() || m.spare() {
			count(m.pod)
		}
	}
	for _, pod := range o.outsiders {
		if !w.Meshed && pod.live() { // otherwise it is about to be replaced
			count(pod)
		}
	}
	return all < w.Replicas || old < w.OldReplicas
}

// movable reports whether a pod that has left its shard can join another without a restart.
func (o *operator) movable(m *member) bool {
	return m.Leaving && !m.Evict && m.pod.live() && m.View != "" && !m.holds() && m.acked() && m.ack.LeadingSince.IsZero() &&
		!o.lockless() && o.changesLive(m.View)
}

// seat gives each pod without a shard the one that needs it most.
func (o *operator) seat() {
	for _, m := range o.pods {
		if m.seated() && !m.Admitted && o.hasRoomFor(m) {
			m.Admitted = true
		}
		if !m.spare() && !o.movable(m) || !m.Admitted && !o.hasRoomFor(m) {
			continue
		}
		if shard, ok := o.neediest(o.openTo(o.target(), m), m); ok {
			o.place(m, shard)
			m.Admitted = true
		}
	}
}

func (o *operator) place(m *member, shard string) {
	m.Shard, m.Leaving = shard, false
	if m.Wait {
		m.View = o.viewFor(m)
	}
	o.touch(m)
}

// neediest picks the shard for a pod. In a plain rolling update each shard should get a pod of the new revision before
// any gets two, since the old ones are about to go.
func (o *operator) neediest(shards []string, m *member) (string, bool) {
	type need struct{ all, fit, peers int }
	needs := map[string]need{}
	for _, other := range filter(o.pods, (*member).seated) {
		n := needs[other.Shard]
		n.all++
		if other.Admitted && (o.record.Next == "" || o.fit(other)) {
			n.fit++
			if other.pod.Revision == m.pod.Revision || o.record.Rollouts[m.pod.Workload] != nil {
				n.peers++
			}
		}
		needs[other.Shard] = n
	}
	if o.lockless() {
		shards = filter(shards, func(shard string) bool { return needs[shard].fit == 0 })
	}
	if len(shards) == 0 {
		return "", false
	}
	rolling := o.rollingShard()
	return slices.MinFunc(shards, func(a, b string) int {
		x, y := needs[a], needs[b]
		return cmp.Or(first(x.fit == 0, y.fit == 0), x.peers-y.peers, x.fit-y.fit, first(a == rolling, b == rolling), x.all-y.all)
	}), true
}

// rebalance frees one pod of a shard that has at least two more than another. Only an empty shard is worth that while a
// workload is changing, or worth a leader.
func (o *operator) rebalance() {
	changing := slices.ContainsFunc(o.workloads, func(name string) bool { return o.Workloads[name].OldReplicas > 0 }) || o.rollingShard() != ""
	admitted := filter(o.pods, func(m *member) bool { return m.seated() && m.Admitted })
	size := map[string]int{}
	for _, m := range admitted {
		size[m.Shard]++
	}
	var donor *member
	var needy string
	for _, m := range admitted {
		if !m.pod.Replaceable && !o.changesLive(m.View) {
			continue
		}
		for _, shard := range o.reachable(o.target(), m) {
			if size[m.Shard] < size[shard]+2 || size[shard] > 0 && (changing || o.leader(m.Shard) == m) {
				continue
			}
			if donor == nil || cmp.Or(size[shard]-size[needy], first(o.leader(m.Shard) != m, o.leader(donor.Shard) != donor), size[donor.Shard]-size[m.Shard]) < 0 {
				donor, needy = m, shard
			}
		}
	}
	if donor == nil {
		o.record.UnevenSince = time.Time{}
		return
	}
	if o.record.UnevenSince.IsZero() {
		o.record.UnevenSince = o.now
	}
	moving := slices.ContainsFunc(o.pods, func(m *member) bool { return m.Leaving && m.pod.live() && m.holds() })
	if (moving || o.expectingPods()) && (size[needy] > 0 || !o.reached(o.record.UnevenSince.Add(rebalancePatience))) {
		return
	}
	o.record.UnevenSince = time.Time{}
	o.dismiss(donor)
	if !slices.Contains(o.openTo(o.target(), donor), needy) {
		o.recreateFor(donor, needy)
	}
}

// steerScaleDown ranks each shard's pods, so that a ReplicaSet takes the spare ones first, then standbys of the fullest
// shards, and a shard's last pod last.
func (o *operator) steerScaleDown() {
	const spareCost, displacedCost = -1000, -2000
	setCost := func(m *member, cost int) {
		state := o.out.Pods[m.uid]
		if m.Displaced {
			cost = displacedCost
		}
		state.DeletionCost = &cost
		o.out.Pods[m.uid] = state
	}
	for _, m := range o.pods {
		if m.pod.live() {
			setCost(m, spareCost)
		}
	}
	for _, shard := range o.target().Shards {
		pods, leader := filter(o.podsIn(shard.Name), func(m *member) bool { return m.Admitted }), o.leader(shard.Name)
		slices.SortStableFunc(pods, func(a, b *member) int {
			return cmp.Or(first(o.upToDate(a), o.upToDate(b)), first(a == leader, b == leader), a.pod.Created.Compare(b.pod.Created))
		})
		for rank, m := range pods {
			setCost(m, 1000-rank)
		}
	}
}

func (o *operator) upToDate(m *member) bool {
	w := o.Workloads[m.pod.Workload]
	return w == nil || w.Revision == m.pod.Revision
}

package placement

import (
	"cmp"
	"slices"
	"time"

	"ctrlmesh.dev/ctrlmesh/internal/ledger"
	"ctrlmesh.dev/ctrlmesh/manager/internal/plan/model"
)

// rebalancePatience is how long a shard without pods waits for one that is on its way, before it gets another shard's.
const rebalancePatience = 30 * time.Second

// The deletion costs that pods get. A shard's pods have assignedCost less twice their rank, which leaves room for servingCosts.
const (
	assignedCost = 1000
	spareCost    = -1000
)

// failedShards returns the shards whose pods have all failed, and that should get one more. A shard gets at most one pod
// over its even share, or an object that crashes the operator would draw in every standby. The shard whose turn it is in
// a rollout gets none: its failure is the rollout's verdict.
func (p Placer) failedShards() map[string]bool {
	failed, sizes, total := map[string]bool{}, map[string]int{}, 0
	if p.Lockless() {
		return failed
	}
	for _, m := range p.Pods {
		if m.Is(model.Assigned, model.Spare, model.Drained) {
			total++
		}
		if m.Is(model.Assigned) {
			sizes[m.Shard]++
			failed[m.Shard] = (sizes[m.Shard] == 1 || failed[m.Shard]) && p.Failure(m) != ""
		}
	}
	shards := len(p.Target().Shards)
	for shard, size := range sizes {
		failed[shard] = failed[shard] && size <= (total+shards-1)/shards
	}
	for _, rollout := range p.Record.Rollouts {
		delete(failed, rollout.Shard)
	}
	return failed
}

// ClearExpiredLocks frees the lock that a failed pod has let expire, where another pod can take over. A pod that has
// just started would otherwise wait for the lock's whole duration again.
func (p Placer) ClearExpiredLocks() {
	for _, shard := range p.Current().Shards {
		if lock, _ := p.ShardLock(shard.Name); !lock.Held || !p.NS.Past(lock.Expires) {
			continue
		}
		pods := p.PodsIn(shard.Name)
		if failed := model.Filter(pods, func(m *model.Member) bool { return p.Failure(m) != "" }); len(failed) > 0 && len(failed) < len(pods) {
			p.NS.Plan.Clear = append(p.NS.Plan.Clear, ledger.ShardLockName(p.Name, shard.Name))
		}
	}
}

// move is a pod to take from its shard for the sake of another.
type move struct {
	pod *model.Member
	to  string
	// urgent means that no pod can serve that shard now.
	urgent bool
}

// Rebalance frees one pod for a shard that needs it more than its own does.
func (p Placer) Rebalance() {
	best := p.bestMove()
	if best == nil {
		p.Record.UnevenSince = time.Time{}
		return
	}
	if p.Record.UnevenSince.IsZero() {
		p.Record.UnevenSince = p.NS.Now
	}
	p.NS.Recheck(model.Resync)
	moving := slices.ContainsFunc(p.Pods, func(m *model.Member) bool { return m.Is(model.Draining) })
	if (moving || p.ExpectsPods()) && (!best.urgent || !p.NS.WaitUntil(p.Record.UnevenSince.Add(rebalancePatience))) {
		return
	}
	changesRevision := !p.Accepts(best.to, best.pod)
	if restarts := changesRevision || !p.MovesLive(best.pod, best.to); restarts && !p.NS.MayDrain(best.pod) {
		if best.urgent {
			p.NS.WaitFor(p.Name, p.NS.DrainBlocker(best.pod))
		}
		return
	}
	p.Record.UnevenSince = time.Time{}
	best.pod.Drain()
	if changesRevision {
		p.RecreateFor(best.pod, best.to)
	} else if p.Target().IsServing(best.to) {
		best.pod.Remove() // Under Live it would be given a shard again.
	}
}

// bestMove looks for a shard that has at least two pods more than another. Only an empty shard is worth a leader, or any
// move while a workload is changing. A shard whose pods have all failed gets a working standby of a shard that is served,
// and gives none back while one of its pods is still failing.
func (p Placer) bestMove() *move {
	changing := p.ShardInTurn() != "" || slices.ContainsFunc(p.Workloads, func(name string) bool { return p.NS.Workloads[name].Old().Replicas > 0 })
	admitted := model.Filter(p.Pods, func(m *model.Member) bool { return m.Is(model.Assigned) && m.IsAdmitted() })
	size, leader, failed := map[string]int{}, map[string]*model.Member{}, p.failedShards()
	troubled := map[string]bool{}
	for _, m := range admitted {
		troubled[m.Shard] = troubled[m.Shard] || p.Failure(m) != ""
		if size[m.Shard]++; size[m.Shard] == 1 {
			leader[m.Shard] = p.Leader(m.Shard)
		}
	}
	var best *move
	for _, m := range model.Filter(admitted, func(m *model.Member) bool { return size[m.Shard] > 1 }) {
		standby := leader[m.Shard] != nil && leader[m.Shard] != m
		spare := !troubled[m.Shard] && !changing && (standby || p.NS.IsServing(m) && len(p.ReadyServingPods()) == size[m.Shard])
		for _, shard := range model.Filter(p.reachable(p.Target(), m), func(shard string) bool { return m.Info.Replaceable || p.MovesLive(m, shard) }) {
			candidate := &move{pod: m, to: shard, urgent: size[shard] == 0 || failed[shard]}
			switch {
			case size[shard] == 0:
			case failed[shard] && standby && shard != m.Shard && p.Failure(m) == "":
			case spare && p.uneven(m.Shard, shard, size):
			default:
				continue
			}
			if best == nil || cmp.Or(model.TrueFirst(candidate.urgent, best.urgent), size[shard]-size[best.to],
				model.TrueFirst(leader[m.Shard] != m, leader[best.pod.Shard] != best.pod), size[best.pod.Shard]-size[m.Shard]) < 0 {
				best = candidate
			}
		}
	}
	return best
}

// uneven reports whether one shard should give another a pod. The serving pods have a number of their own.
func (p Placer) uneven(from, to string, size map[string]int) bool {
	switch target := p.Target(); {
	case target.IsServing(from):
		return from != to && size[from] > target.Serving.Pods
	case target.IsServing(to):
		return size[to] < target.Serving.Pods && p.Resharding() == model.Settled // Until then, a standby may be its leader's successor.
	}
	return size[from] >= size[to]+2
}

// DeletionCosts ranks the pods, by UID, so that a ReplicaSet takes the spare ones first, then standbys of the fullest
// shards, and a shard's last pod last.
func DeletionCosts(o *model.Operator) map[string]int {
	costs := map[string]int{}
	for _, m := range o.Pods {
		costs[m.UID] = spareCost
	}
	for _, shard := range o.Target().Shards {
		pods, leader := model.Filter(o.PodsIn(shard.Name), func(m *model.Member) bool { return m.IsAdmitted() }), o.Leader(shard.Name)
		slices.SortStableFunc(pods, func(a, b *model.Member) int {
			return cmp.Or(model.TrueFirst(o.UpToDate(a), o.UpToDate(b)), model.TrueFirst(a == leader, b == leader), a.Info.Created.Compare(b.Info.Created))
		})
		for rank, m := range pods {
			costs[m.UID] = assignedCost - 2*rank
		}
	}
	if o.Target().Serving != nil {
		servingCosts(o, costs)
	}
	for _, m := range o.Pods {
		if m.IsDisplaced() {
			costs[m.UID] = model.DisplacedCost
		}
	}
	return costs
}

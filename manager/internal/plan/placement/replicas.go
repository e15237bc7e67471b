package placement

import (
	"slices"
	"time"

	"ctrlmesh.dev/ctrlmesh/internal/ownership"
	"ctrlmesh.dev/ctrlmesh/internal/shardspec"
	"ctrlmesh.dev/ctrlmesh/manager/internal/plan/model"
)

const (
	// steadyFor is how long the replicas must ask for one number of shards before they get it.
	steadyFor = 30 * time.Second
	// regrowAfter is the wait for more shards after there were fewer, which bounds what flapping replicas can cause.
	regrowAfter = 5 * time.Minute
)

// followReplicas returns the number of root shards under root.podsPerShard. It changes at once only when the replicas no
// longer give each shard a pod.
func (p Placer) followReplicas() int {
	have, scaling := p.Target().RootShards(), &p.Record.Scaling
	replicas := p.replicas()
	wanted := shardspec.RootShardsFor(&p.Spec, p.Serving, replicas)
	if p.Spec.Root.PodsPerShard == 0 || replicas == 0 || wanted == have {
		scaling.Wanted, scaling.Since = 0, time.Time{}
		return have
	}
	if scaling.Wanted != wanted {
		scaling.Wanted, scaling.Since = wanted, p.NS.Now
	}
	due := scaling.Since.Add(steadyFor)
	if wanted > have && due.Before(scaling.ShrankAt.Add(regrowAfter)) {
		due = scaling.ShrankAt.Add(regrowAfter)
	}
	shared := model.Filter(p.Target().Shards, func(s ownership.Shard) bool { return s.PodSelector == "" })
	unserved := wanted < have && replicas < len(shared)
	unused := !slices.ContainsFunc(p.Pods, func(m *model.Member) bool { return m.MayWrite() })
	if !unserved && !unused && !p.NS.WaitUntil(due) {
		return have
	}
	return wanted
}

// replicas counts those of the workloads that serve the root shards. A surge is not among them.
func (p Placer) replicas() (replicas int) {
	for _, name := range p.Workloads {
		if slices.ContainsFunc(p.ShardsOf(name), ownership.IsRoot) {
			replicas += p.NS.Workloads[name].Replicas
		}
	}
	return replicas
}

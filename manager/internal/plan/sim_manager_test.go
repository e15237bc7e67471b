package plan

import (
	"maps"
	"slices"
	"time"

	"github.com/stretchr/testify/require"

	"ctrlmesh.dev/ctrlmesh/internal/election"
	"ctrlmesh.dev/ctrlmesh/internal/ledger"
	"ctrlmesh.dev/ctrlmesh/internal/serving"
	"ctrlmesh.dev/ctrlmesh/manager/internal/plan/model"
)

// simCache is the manager's cache. Its pods and its Leases fall behind apart from each other.
type simCache struct {
	pods    []model.PodInfo
	acks    map[string]*ledger.Ack
	reports map[string]ledger.Report
	leases  map[string]simLease
}

// refreshCache lets each part of the cache catch up, or else has the manager look again later, as an informer would.
func (w *world) refreshCache() {
	catchesUp := func() bool {
		fresh := w.ledger == "" || w.acts() // without a ledger, the manager reads from the apiserver
		w.dirty = w.dirty || !fresh
		return fresh
	}
	if catchesUp() {
		w.cache.pods = nil
		for _, p := range w.pods {
			if p.Meshed && !p.gone {
				w.cache.pods = append(w.cache.pods, p.PodInfo)
			}
		}
	}
	if catchesUp() {
		w.cache.acks, w.cache.reports, w.cache.leases = map[string]*ledger.Ack{}, map[string]ledger.Report{}, maps.Clone(w.leases)
		for _, p := range w.pods {
			if p.ack != nil {
				w.cache.acks[p.UID], w.cache.reports[p.UID] = new(*p.ack), p.report
			}
		}
	}
}

func (w *world) snapshot() *model.Snapshot {
	w.refreshCache()
	s := &model.Snapshot{
		Namespace: simNamespace, Pods: slices.Clone(w.cache.pods), Acks: w.cache.acks, Reports: w.cache.reports, Workloads: map[string]*model.Workload{},
		Holders: map[election.Lock]string{simLock: w.holder}, ShardLocks: map[string]model.ShardLock{},
	}
	if w.ledger != "" {
		var err error
		s.Ledger, err = ledger.Decode(w.ledger)
		require.NoError(w.t, err)
	}
	if w.config != nil {
		s.Configs = []model.Config{{ShardingConfig: w.config.DeepCopy(), Candidates: w.candidates}}
		if w.webhook {
			s.Configs[0].Exposures = serving.Exposures{{Service: "op", Port: webhookPort, Caller: "the webhook op"}}
		}
	}
	ready := map[string]bool{}
	for _, p := range model.Filter(w.pods, func(p *simPod) bool { return !p.gone }) {
		ready[p.UID] = p.Ready && p.alive()
		cached := slices.ContainsFunc(w.cache.pods, func(pod model.PodInfo) bool { return pod.UID == p.UID })
		if !p.Meshed || !cached && s.Ledger != nil && s.Ledger.Pods[p.UID] != nil {
			s.Pods = append(s.Pods, p.PodInfo)
		}
		if lease := w.cache.leases[p.shard]; p.sharded() {
			s.ShardLocks[ledger.ShardLockName("op", p.shard)] = model.ShardLock{Held: lease.holder != nil, Expires: lease.renewed.Add(leaseDuration)}
		}
	}
	if w.minReady > 0 {
		s.Budgets = append(s.Budgets, model.Budget{Kind: model.PodDisruptionBudget, Name: "op", Ready: ready, MinReady: w.minReady})
	}
	if w.service {
		s.Budgets = append(s.Budgets, model.Budget{Kind: model.Service, Name: "op", Ready: ready, MinReady: 1})
	}
	for _, workload := range w.workloads {
		s.Workloads[workload.key()] = workload.describe()
	}
	return s
}

func (w *world) manage() {
	if len(w.stale) > 0 && w.rand.IntN(10) == 0 {
		w.stale[0]()
		w.stale = w.stale[1:]
	}
	if w.now.Before(w.downUntil) || !w.dirty && w.now.Before(w.due) && !w.lockRanOut() || !w.acts() {
		return
	}
	w.dirty = false
	w.prepare()()
}

// lockRanOut reports whether a shard lock has expired since the last plan.
func (w *world) lockRanOut() bool {
	for _, lease := range w.cache.leases {
		if expires := lease.renewed.Add(leaseDuration); lease.holder != nil && expires.After(w.planned) && !expires.After(w.now) {
			return true
		}
	}
	return false
}

// prepare plans now, and returns the function that applies the plan, which a paused manager calls much later.
func (w *world) prepare() func() {
	version, lockVersion := w.version, w.lockVersion
	plan := Make(w.snapshot(), w.now)
	leases, sets := w.cache.leases, w.workloads[0].describe().OldSets
	if w.sabotage != nil {
		w.sabotage(plan)
	}
	if w.planned, w.due = w.now, w.now.Add(plan.RecheckAfter); plan.AtRest {
		w.due = w.now.Add(24 * time.Hour)
	}
	return func() {
		if version != w.version {
			return
		}
		w.store(plan.Ledger)
		for _, undo := range plan.Undo {
			if d := w.workloads[0]; d.revision == undo.From {
				d.push(w, undo.To)
			}
		}
		w.events = append(w.events, plan.Events...)
		if !w.acts() { // it dies, and another takes over
			w.dirty = true
			return
		}
		if lockVersion == w.lockVersion {
			w.applyLocks(plan)
		}
		for shard, lease := range leases {
			if slices.Contains(plan.Clear, ledger.ShardLockName("op", shard)) && w.leases[shard] == lease {
				delete(w.leases, shard)
			}
		}
		for _, p := range w.pods {
			if wanted, ok := plan.Pods[p.UID]; ok {
				p.obey(w, wanted)
			}
			if slices.Contains(plan.Seal, p.UID) && p.ack.Stopped {
				p.ack.Sealed, w.dirty = true, true
			}
		}
		for _, scale := range plan.Scale {
			if d := w.workloads[0]; d.set(scale.Revision).replicas == sets[scale.Revision].Replicas {
				w.note("the manager scales %s to %d", scale.Revision, scale.Replicas)
				d.resize(w, d.set(scale.Revision), scale.Replicas)
			}
		}
		if w.config != nil && len(plan.Finalized) > 0 && w.config.DeletionTimestamp != nil {
			w.config = nil
			w.note("the config is gone")
		} else if status, ok := plan.Statuses["op"]; ok && w.config != nil {
			w.config.Status = status
		}
	}
}

func (w *world) applyLocks(plan *model.Plan) {
	for _, hold := range plan.Take {
		if _, ours := ledger.ParseHolder(w.holder); (ours || w.holder == "") && w.holder != hold.Holder {
			w.setHolder(hold.Holder)
		}
	}
	for range plan.Release {
		w.setHolder("")
	}
}

func (w *world) setHolder(holder string) {
	w.holder = holder
	w.lockVersion++
	w.note("the original lock goes to %q", holder)
}

func (w *world) store(stored *ledger.Ledger) {
	data, err := stored.Encode()
	require.NoError(w.t, err)
	if data != w.ledger {
		w.ledger, w.parsed, w.dirty = data, stored, true
		w.version++
	}
}

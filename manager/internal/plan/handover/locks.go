package handover

import (
	"slices"
	"strings"
	"time"

	"ctrlmesh.dev/ctrlmesh/internal/election"
	"ctrlmesh.dev/ctrlmesh/internal/ledger"
	"ctrlmesh.dev/ctrlmesh/internal/shardspec"
	"ctrlmesh.dev/ctrlmesh/manager/internal/plan/model"
)

// HoldLocks holds the operator's original lock for as long as the config has pods. It is first taken only when every
// outsider is gone: until then they do the work, and a lock cannot stop one that is paused and still thinks that it leads.
func HoldLocks(o *model.Operator) {
	n := o.NS
	// The record of a hold can be lost along with the ledger.
	if lock := o.Target().Lock; Holds(n, o.Name, lock) && !slices.ContainsFunc(o.Record.Holds, func(h ledger.Hold) bool { return h.Lock == lock }) {
		o.Record.Holds = append(o.Record.Holds, ledger.Hold{Lock: lock})
	}
	var wanted []election.Lock
	want := func(layout string) {
		lock := n.Ledger.Layouts[layout].Lock
		if !slices.Contains(wanted, lock) && (Holds(n, o.Name, lock) || len(o.Outsiders) == 0 && MayTake(o, lock)) {
			wanted = append(wanted, lock)
		}
	}
	for _, m := range o.Pods {
		want(o.TargetID())
		for _, layout := range slices.Concat(m.Grant, slices.Concat(m.Held...)) {
			want(layout)
		}
	}
	setHolds(n, o.Name, o.Record, wanted)
}

// MayTake reports whether the spec names a lock. Admission has checked the spec's author; anyone who can write
// ConfigMaps can write the ledger, so a lock that only the ledger names is kept or released, but never taken.
func MayTake(o *model.Operator, lock election.Lock) bool {
	return lock.Kind != election.None && lock == shardspec.LockOf(o.ShardingConfig) && shardspec.LockProblem(lock) == ""
}

// keepLocks goes on holding what a deleted config holds.
func keepLocks(n *model.Namespace, config string, record *ledger.Config) {
	for _, hold := range record.Holds {
		if holdsInTerm(n, config, record, hold.Lock) {
			n.Plan.Take = append(n.Plan.Take, lockHold(n, config, hold))
		}
	}
}

// holdsAll reports whether a config holds every lock that its record names, and at least one.
func holdsAll(n *model.Namespace, config string, record *ledger.Config) bool {
	return len(record.Holds) > 0 && !slices.ContainsFunc(record.Holds, func(h ledger.Hold) bool { return !holdsInTerm(n, config, record, h.Lock) })
}

// releaseLocks gives back the recorded locks, and reports whether any is still held.
func releaseLocks(n *model.Namespace, config string, record *ledger.Config) bool {
	setHolds(n, config, record, nil)
	return len(record.Holds) > 0
}

// release gives one lock back, and reports whether the config still holds it.
func release(n *model.Namespace, config string, lock election.Lock) bool {
	held := Holds(n, config, lock)
	if held {
		n.Plan.Release = append(n.Plan.Release, lockHold(n, config, ledger.Hold{Lock: lock}))
		n.Recheck(time.Second)
	}
	return held
}

// setHolds takes the wanted locks and releases the rest.
func setHolds(n *model.Namespace, config string, record *ledger.Config, wanted []election.Lock) {
	var holds []ledger.Hold
	for _, hold := range record.Holds {
		if !slices.Contains(wanted, hold.Lock) && release(n, config, hold.Lock) {
			holds = append(holds, ledger.Hold{Lock: hold.Lock})
		}
	}
	for _, lock := range wanted {
		hold := ledger.Hold{Lock: lock, Term: n.Now.UnixMilli()}
		if i := slices.IndexFunc(record.Holds, func(h ledger.Hold) bool { return h.Lock == lock && h.Term != 0 }); i >= 0 {
			hold = record.Holds[i]
		}
		holds = append(holds, hold)
		take := lockHold(n, config, hold)
		n.Plan.Take = append(n.Plan.Take, take)
		if n.Holders[lock] != take.Holder {
			n.Recheck(time.Second)
		}
	}
	slices.SortFunc(holds, func(a, b ledger.Hold) int { return strings.Compare(a.Lock.String(), b.Lock.String()) })
	record.Holds = holds
}

func lockHold(n *model.Namespace, config string, hold ledger.Hold) model.LockHold {
	return model.LockHold{Lock: hold.Lock, Config: config, Holder: ledger.Holder{Namespace: n.Namespace, Config: config, Term: hold.Term}.String()}
}

// Holds reports whether a config holds a lock, under any term.
func Holds(n *model.Namespace, config string, lock election.Lock) bool {
	holder, ok := ledger.ParseHolder(n.Holders[lock])
	return ok && holder.Namespace == n.Namespace && holder.Config == config
}

func holdsInTerm(n *model.Namespace, config string, record *ledger.Config, lock election.Lock) bool {
	return slices.ContainsFunc(record.Holds, func(h ledger.Hold) bool {
		return h.Lock == lock && h.Term != 0 && n.Holders[lock] == lockHold(n, config, h).Holder
	})
}

// ExcludesOutsiders reports whether no unsharded pod can be leading.
func ExcludesOutsiders(o *model.Operator, lock election.Lock) bool {
	if lock.Kind == election.None {
		return len(o.Outsiders) == 0
	}
	return holdsInTerm(o.NS, o.Name, o.Record, lock)
}

package plan

import (
	"slices"
	"strconv"
	"strings"
	"time"

	"ctrlmesh.dev/ctrlmesh/internal/election"
	"ctrlmesh.dev/ctrlmesh/internal/ledger"
)

// LockHold is an operator's original lock, which the manager holds so that no pod can lead outside the mesh.
type LockHold struct {
	Lock   election.Lock
	Config string
	// Holder is the name to hold it under. Any holder that starts with Prefix is this config's own.
	Holder, Prefix string
}

// configMapRenewal is how often a ConfigMap lock is renewed: Python's election ignores the duration in the record and
// applies its own.
const configMapRenewal = 3 * time.Second

func (p *planner) hold(config string, claim ledger.Hold) LockHold {
	prefix := "ctrlmesh.dev/" + p.Namespace + "/" + config + "/"
	return LockHold{Lock: claim.Lock, Config: config, Prefix: prefix, Holder: prefix + strconv.FormatInt(claim.Term, 10)}
}

// claimLocks holds the original lock for as long as the config has pods. It is first taken only when every outsider is
// gone: until then they do the work, and a lock cannot stop one that is paused and still thinks that it leads.
func (o *operator) claimLocks() {
	// A claim can be lost along with the ledger.
	if lock := o.target().Lock; o.ours(o.Name, lock) && !slices.ContainsFunc(o.record.Holds, func(c ledger.Hold) bool { return c.Lock == lock }) {
		o.record.Holds = append(o.record.Holds, ledger.Hold{Lock: lock})
	}
	var wanted []election.Lock
	want := func(layout string) {
		lock := o.Ledger.Layouts[layout].Lock
		if lock.Kind != election.None && !slices.Contains(wanted, lock) && (len(o.outsiders) == 0 || o.ours(o.Name, lock)) {
			wanted = append(wanted, lock)
		}
	}
	for _, m := range o.pods {
		want(o.targetID())
		for _, grant := range append([][]string{m.Grant}, m.Held...) {
			for _, layout := range grant {
				want(layout)
			}
		}
	}
	o.settleClaims(o.Name, o.record, wanted)
}

// settleClaims takes the wanted locks and releases the rest.
func (p *planner) settleClaims(config string, record *ledger.Config, wanted []election.Lock) {
	var claims []ledger.Hold
	for _, claim := range record.Holds {
		if !slices.Contains(wanted, claim.Lock) && p.release(config, claim.Lock) {
			claims = append(claims, ledger.Hold{Lock: claim.Lock})
		}
	}
	for _, lock := range wanted {
		claim := ledger.Hold{Lock: lock, Term: p.now.UnixMilli()}
		if i := slices.IndexFunc(record.Holds, func(c ledger.Hold) bool { return c.Lock == lock && c.Term != 0 }); i >= 0 {
			claim = record.Holds[i]
		}
		claims = append(claims, claim)
		hold := p.hold(config, claim)
		p.out.Take = append(p.out.Take, hold)
		if p.Holders[lock] != hold.Holder {
			p.recheck(time.Second)
		} else if lock.Kind == election.ConfigMap {
			p.recheck(configMapRenewal)
		}
	}
	slices.SortFunc(claims, func(a, b ledger.Hold) int { return strings.Compare(a.Lock.String(), b.Lock.String()) })
	record.Holds = claims
}

// release gives a lock back, and reports whether the config still holds it.
func (p *planner) release(config string, lock election.Lock) bool {
	held := p.ours(config, lock)
	if held {
		p.out.Release = append(p.out.Release, p.hold(config, ledger.Hold{Lock: lock}))
		p.recheck(time.Second)
	}
	return held
}

// ours reports whether a config holds a lock under any term.
func (p *planner) ours(config string, lock election.Lock) bool {
	return strings.HasPrefix(p.Holders[lock], p.hold(config, ledger.Hold{}).Prefix)
}

// holding reports whether it does so under the present one.
func (o *operator) holding(lock election.Lock) bool {
	return slices.ContainsFunc(o.record.Holds, func(c ledger.Hold) bool {
		return c.Lock == lock && c.Term != 0 && o.Holders[lock] == o.hold(o.Name, c).Holder
	})
}

// excludesOutsiders reports whether no unsharded pod can be leading.
func (o *operator) excludesOutsiders(lock election.Lock) bool {
	if lock.Kind == election.None {
		return len(o.outsiders) == 0
	}
	return o.holding(lock)
}

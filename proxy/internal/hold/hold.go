// Package hold is the sidecar's part in Hold rules. Package holds has the protocol.
package hold

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"ctrlmesh.dev/ctrlmesh/internal/holds"
	"ctrlmesh.dev/ctrlmesh/internal/rules"
	"ctrlmesh.dev/ctrlmesh/proxy/internal/objects"
	"ctrlmesh.dev/ctrlmesh/proxy/internal/own"
	"ctrlmesh.dev/ctrlmesh/proxy/internal/request"
	"ctrlmesh.dev/ctrlmesh/proxy/internal/wake"
)

// Keeper holds one pod's writes.
type Keeper struct {
	Namespace string
	// Leases are those of the pod's namespace.
	Leases own.Objects
	Wake   func([]wake.Target)
	// Changed says that there is news to report. It must not block.
	Changed func()

	mu       sync.Mutex
	revision string
	// leases has the enforcing breakers, by UID.
	leases map[string]*lease
	rules  map[ruleID]*heldOwners
	// kinds has those of the owners that writes were for.
	kinds map[schema.GroupResource]string
	// freed are the targets of owners whose rule has gone.
	freed [][]wake.Target
}

type ruleID struct {
	breaker, name string
	audit         bool
}

// heldOwners is what one rule holds.
type heldOwners struct {
	policy  holds.Policy
	entries map[holds.Owner]*entry
}

type entry struct {
	holds.Entry
	targets        []wake.Target
	refused, woken time.Time
}

// Set takes the pod's breakers and revision.
func (k *Keeper) Set(breakers []rules.Breaker, revision string) {
	k.mu.Lock()
	defer k.mu.Unlock()
	oldLeases, oldRules := k.leases, k.rules
	if k.kinds == nil {
		k.kinds = map[schema.GroupResource]string{}
	}
	k.revision, k.leases, k.rules = revision, map[string]*lease{}, map[ruleID]*heldOwners{}
	for _, b := range breakers {
		if b.Holds() && !b.Audit {
			if k.leases[b.UID] = oldLeases[b.UID]; k.leases[b.UID] == nil {
				k.leases[b.UID] = followLease(k.Leases, rules.BudgetLeaseName(b.UID))
			}
			delete(oldLeases, b.UID)
		}
		for _, rule := range b.Rules {
			if id := (ruleID{b.UID, rule.Name, b.Audit}); rule.Action == rules.Hold {
				k.rules[id] = &heldOwners{rule.Release, map[holds.Owner]*entry{}}
				if old := oldRules[id]; old != nil {
					k.rules[id].entries = old.entries
				}
				delete(oldRules, id)
			}
		}
	}
	for _, l := range oldLeases {
		l.stop()
	}
	for id, old := range oldRules {
		for _, e := range old.entries {
			if !id.audit {
				k.freed = append(k.freed, e.targets)
			}
		}
	}
}

// write is one that a Hold rule has matched.
type write struct {
	*Keeper
	id       ruleID
	rule     *rules.BreakerRule
	info     *request.Info
	top      objects.Top
	lease    *lease
	revision string
}

// Admit returns why a write is held, or "". For one that goes, done is to be called when it has been answered, unless it is nil.
func (k *Keeper) Admit(ctx context.Context, breaker *rules.Breaker, rule *rules.BreakerRule) (why string, done func()) {
	w := &write{Keeper: k, id: ruleID{breaker.UID, rule.Name, breaker.Audit}, rule: rule, info: request.From(ctx)}
	if w.info == nil || !w.info.IsWrite() || w.info.DryRun || w.info.IsIncidental() {
		return "", nil
	}
	object := objects.Of(w.info)
	switch tops, known := object.Tops(rule.Match.OwnerLabel); {
	case !known:
		return "holds this write, and cannot tell its owner. The operator needs get or list on " + w.info.GroupResource().String(), nil
	case len(tops) > 1:
		return "holds writes owner by owner, and this one is for several. Delete the objects one by one", nil
	case len(tops) == 0:
		return "", nil
	default:
		w.top = tops[0]
	}
	k.mu.Lock()
	w.lease, w.revision, k.kinds[w.top.Target().Resource] = k.leases[breaker.UID], k.revision, w.top.Kind
	held := k.rules[w.id] != nil && k.rules[w.id].entries[w.top.Owner] != nil
	k.mu.Unlock()

	prompted := rule.Match.Unprompted && object.Prompted(w.top)
	if prompted && (!held || w.top.Deleting() || breaker.Audit) {
		return "", nil
	}
	health := object.Health(w.top, rule.Match.OwnerLabel)
	// Nothing brings deleted data back, so a broken owner's is held like any other's.
	repair := (health.Broken || health.Missing && !held) && !slices.Contains(object.Impact().Effects, rules.DeleteData)
	if w.lease == nil && repair {
		return "", nil
	}
	verdict := holds.NeedsPlace
	if w.lease != nil {
		verdict, done = w.release(ctx, repair, health.BarePods)
	}
	if verdict == holds.Go {
		w.forget()
		return "", done
	}
	w.remember(prompted)
	return fmt.Sprintf("holds this write until %s is released. %s", w.top.Owner, w.advice(verdict)), nil
}

// release asks for the owner's place, or finds it.
func (w *write) release(ctx context.Context, repair bool, barePods int) (verdict holds.Verdict, done func()) {
	owner, name, latest := w.top.Owner, w.rule.Name, w.lease.latest.Load()
	known := latest.state[name].Judge(w.rule.Release, w.revision, owner)
	if repair && (known != holds.Go || latest.state[name].PlaceOf(owner) == nil) {
		if known != holds.Go {
			w.lease.changeLater(name, func(r *holds.Rule) { r.Exempt(w.revision, owner) })
		}
		return holds.Go, nil
	}
	if known != holds.Go && known != holds.Free && latest.state != nil {
		return known, nil
	}
	operands := holds.Operands{In: w.top.Chain[0].Namespace, Pods: barePods}
	for _, link := range w.top.Chain {
		if link.UID != "" && link.Resource.String() != "pods" {
			operands.Parents = append(operands.Parents, string(link.UID))
		}
	}
	ctx, cancel := context.WithTimeout(ctx, leaseTimeout)
	defer cancel()
	verdict, err := w.ask(ctx, operands)
	switch {
	case err == nil && verdict == holds.Go:
		return verdict, func() { w.lease.changeLater(name, func(r *holds.Rule) { r.End(owner) }) }
	case err == nil:
		return verdict, nil
	case repair || latest.state[name].UnderWay(w.revision, owner):
		return holds.Go, nil // Trouble with the Lease must not stop an owner halfway.
	}
	return holds.Asked, nil
}

// ask returns Go only once the write's beginning is stored. It waits for the manager if it has asked for a place.
func (w *write) ask(ctx context.Context, operands holds.Operands) (verdict holds.Verdict, err error) {
	owner := w.top.Owner
	for asked := false; ; asked = true {
		verdict = holds.NeedsPlace
		outdated := w.lease.latest.Load().outdated
		err = w.lease.change(ctx, w.rule.Name, func(r *holds.Rule) {
			if verdict = r.Judge(w.rule.Release, w.revision, owner); verdict == holds.Go {
				r.Begin(w.revision, owner, operands)
			} else if verdict == holds.Free && !asked {
				r.Ask(w.revision, owner)
			}
		})
		if waits := verdict == holds.Free && !asked || verdict == holds.Asked && asked; err != nil || !waits {
			return verdict, err
		}
		select {
		case <-outdated:
		case <-ctx.Done():
			return holds.Asked, nil
		}
	}
}

func (w *write) advice(verdict holds.Verdict) string {
	switch verdict {
	case holds.NeedsApproval:
		command := fmt.Sprintf("ctrlmesh hold approve -n %s %s", w.Namespace, strings.TrimPrefix(w.top.Kind+"/"+w.top.Name, "/"))
		if w.top.Namespace != "" {
			command += " --object-namespace " + w.top.Namespace
		}
		return "To approve it: " + command
	case holds.NeedsWindow:
		return "It waits for a window: see ctrlmesh hold list -n " + w.Namespace
	case holds.Asked:
		return "A place is free, and the ControllerMesh manager has not granted it: run ctrlmesh check"
	default:
		return fmt.Sprintf("It waits for one of %d places: see ctrlmesh hold list -n %s", w.rule.Release.Concurrent, w.Namespace)
	}
}

func (w *write) remember(edited bool) {
	fields := objects.Of(w.info).Impact().Fields(5)
	w.mu.Lock()
	defer w.mu.Unlock()
	held := w.rules[w.id]
	if held == nil {
		return
	}
	e := held.entries[w.top.Owner]
	if e == nil && w.count() >= holds.MaxEntries {
		return
	}
	if e == nil {
		e = &entry{Entry: holds.Entry{Breaker: w.id.breaker, Rule: w.id.name, Owner: w.top.Owner, Since: time.Now().Truncate(time.Millisecond)}}
		held.entries[w.top.Owner] = e
	}
	news := e.Write == "" || edited && !e.Edited
	e.Write, e.Fields, e.Edited = fmt.Sprintf("%s %s/%s", w.info.Verb, w.info.GroupResource(), w.top.Chain[0].Name), fields, e.Edited || edited
	e.targets, e.refused = w.top.Targets(), time.Now()
	if news && len(held.entries) <= holds.MaxReported {
		w.Changed()
	}
}

func (w *write) forget() {
	w.mu.Lock()
	defer w.mu.Unlock()
	if held := w.rules[w.id]; held != nil && held.entries[w.top.Owner] != nil {
		delete(held.entries, w.top.Owner)
		w.Changed()
	}
}

func (k *Keeper) count() (n int) {
	for _, held := range k.rules {
		n += len(held.entries)
	}
	return n
}

// Held counts the owners that a rule holds.
func (k *Keeper) Held(breaker *rules.Breaker, rule string) int {
	k.mu.Lock()
	defer k.mu.Unlock()
	if held := k.rules[ruleID{breaker.UID, rule, breaker.Audit}]; held != nil {
		return len(held.entries)
	}
	return 0
}

// Entries returns the held owners, those that have waited longest first.
func (k *Keeper) Entries() (entries []holds.Entry) {
	k.mu.Lock()
	for _, held := range k.rules {
		for _, e := range held.entries {
			entries = append(entries, e.Entry)
		}
	}
	k.mu.Unlock()
	slices.SortFunc(entries, holds.Entry.Compare)
	return entries
}

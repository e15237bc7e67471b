package hold

import (
	"context"
	"slices"
	"strings"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"ctrlmesh.dev/ctrlmesh/internal/holds"
	"ctrlmesh.dev/ctrlmesh/internal/preview"
	"ctrlmesh.dev/ctrlmesh/internal/wakeup"
	"ctrlmesh.dev/ctrlmesh/proxy/internal/wake"
)

const (
	wakeEvery = 500 * time.Millisecond
	// wakesAtOnce bounds each round.
	wakesAtOnce = 25
	// ignoredFor is how soon an owner is woken again that the operator did not answer for.
	ignoredFor = 30 * time.Second
	// An owner that has had no write for remindAfter is woken, to find out whether the operator still wants one. After forgetAfter it
	// does not. Both are longer than controller-runtime's longest backoff.
	remindAfter = 20 * time.Minute
	forgetAfter = time.Hour
	// auditFor is how long an audit lists a write, which has gone through and so does not come again.
	auditFor = 24 * time.Hour
)

// Run wakes the operator for the owners whose turn has come, until ctx ends.
func (k *Keeper) Run(ctx context.Context) {
	defer k.Set(nil, "")
	for wakeup.Sleep(ctx, wakeEvery) {
		var round sync.WaitGroup
		for _, targets := range k.due(time.Now()) {
			round.Go(func() { k.Wake(targets) })
		}
		round.Wait()
	}
}

func (k *Keeper) due(now time.Time) (due [][]wake.Target) {
	k.mu.Lock()
	defer k.mu.Unlock()
	for id, held := range k.rules {
		for _, e := range held.due(k.state(id), k.revision, id.audit, now) {
			if len(due) < wakesAtOnce {
				e.woken, due = now, append(due, e.targets)
			}
		}
	}
	n := min(len(k.freed), wakesAtOnce)
	due, k.freed = append(due, k.freed[:n]...), k.freed[n:]
	return due
}

// due also forgets the owners that the operator no longer writes for.
func (h *heldOwners) due(state *holds.Rule, revision string, audit bool, now time.Time) []*entry {
	var next, others []*entry
	for owner, e := range h.entries {
		quiet := now.Sub(e.refused)
		switch {
		case audit && quiet > auditFor, !audit && quiet > forgetAfter && e.woken.After(e.refused):
			delete(h.entries, owner)
		case state == nil || e.woken.After(e.refused) && now.Sub(e.woken) < ignoredFor:
		case state.Room(h.policy) > 0 && state.Judge(h.policy, revision, owner) == holds.Free:
			next = append(next, e)
		case state.PlaceOf(owner) != nil && state.PlaceOf(owner).Granted, quiet > remindAfter && now.Sub(e.woken) > remindAfter:
			others = append(others, e)
		}
	}
	if len(next) == 0 {
		return others
	}
	slices.SortFunc(next, func(a, b *entry) int { return a.Compare(b.Entry) })
	return append(next[:min(len(next), state.Room(h.policy))], others...)
}

// Deleted forgets a custom resource that is gone, and frees its place. Any other owner may be gone only to be made anew.
func (k *Keeper) Deleted(resource schema.GroupResource, namespace, name string) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if len(k.rules) == 0 || !preview.IsCustom(resource.String()) {
		return
	}
	owner := holds.Owner{Kind: k.kinds[resource], Namespace: strings.Clone(namespace), Name: strings.Clone(name)}
	for id, held := range k.rules {
		if held.entries[owner] != nil {
			delete(held.entries, owner)
			k.Changed()
		}
		if state := k.state(id); state != nil && state.PlaceOf(owner) != nil {
			k.leases[id.breaker].changeLater(id.name, func(r *holds.Rule) { r.Leave(owner) })
		}
	}
}

// state returns nil for an audit, and for a rule that the manager has not set up.
func (k *Keeper) state(id ruleID) *holds.Rule {
	if l := k.leases[id.breaker]; l != nil {
		return l.latest.Load().state[id.name]
	}
	return nil
}

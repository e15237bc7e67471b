package findings

import (
	"maps"
	"slices"
	"time"

	"ctrlmesh.dev/ctrlmesh/internal/ledger"
	"ctrlmesh.dev/ctrlmesh/proxy/internal/request"
)

const (
	maxRefusals = 8
	// Refusals that a handover or a lost election may explain are reported once there have been so many over so long.
	persistentCount = 5
	persistentSpan  = 10 * time.Second
	// handoverEcho is how long after its view has changed an operator may still work on what it had before.
	handoverEcho = time.Minute
	// refusalMemory outlasts the 1,000 s up to which controllers commonly back off, so that a write which is still being
	// retried stays reported.
	refusalMemory = 20 * time.Minute

	// An object whose create was refused is looked for so often, since its owner may make it. So many are at a time.
	lookEvery  = 10 * time.Second
	maxAwaited = 8
)

// Refusal is one write that the fence has refused.
type Refusal struct {
	ledger.Refusal
	// Why is the part of Example that follows the name of the object.
	Why string
	// Exists looks for the object of a create. It is nil for any other write, and for a name that was to be generated.
	Exists func() bool
}

// refusals are those of one resource and cause, under one view.
type refusals struct {
	ledger.Refusal
	view        time.Time
	first, last time.Time
	// unexplained means that one of them came outside any handover, and that nobody can tell whether its work was done.
	unexplained bool
	// awaited has the creates whose objects are being looked for, by their Example. It is true once one was not found.
	awaited map[string]bool
}

// reported returns what there is to say, if anything.
func (r *refusals) reported() (ledger.Refusal, bool) {
	refusal := r.Refusal
	for _, example := range slices.Sorted(maps.Keys(r.awaited)) {
		if r.awaited[example] {
			refusal.Example = example
			return refusal, true
		}
	}
	// A shard that leaves a write to shard "0" does as the config asks, however often it tries.
	persistent := r.Count >= persistentCount && r.last.Sub(r.first) >= persistentSpan && r.Cause != ledger.RefusedNotPrimary
	return refusal, persistent || r.unexplained
}

func (f *Findings) reportRefusals() (list []ledger.Refusal) {
	f.forgetRefusals()
	for _, r := range f.refusals {
		if refusal, worthIt := r.reported(); worthIt {
			list = append(list, refusal)
		}
	}
	return list
}

func (f *Findings) forgetRefusals() {
	view, leading := f.State.ViewChangedAt(), f.State.Leading()
	f.refusals = slices.DeleteFunc(f.refusals, func(r *refusals) bool {
		return !r.view.Equal(view) || leading && r.Cause == ledger.RefusedStandby || len(r.awaited) == 0 && time.Since(r.last) > refusalMemory
	})
}

// NoteRefusal records a refused write. The first of its kind stays as the example.
func (f *Findings) NoteRefusal(_ *request.Info, refusal Refusal) {
	if refusal.Cause == "" {
		return
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	f.forgetRefusals()
	refusal.Example, refusal.Namespace = shorten(refusal.Example), shorten(refusal.Namespace)
	i := slices.IndexFunc(f.refusals, func(r *refusals) bool { return r.Resource == refusal.Resource && r.Cause == refusal.Cause })
	if i < 0 {
		if len(f.refusals) == maxRefusals {
			return
		}
		i = len(f.refusals)
		f.refusals = append(f.refusals, &refusals{
			Refusal: refusal.Refusal, view: f.State.ViewChangedAt(), first: time.Now(), awaited: map[string]bool{},
		})
	}
	r := f.refusals[i]
	_, before := r.reported()
	r.Count, r.last = r.Count+1, time.Now()
	switch _, awaited := r.awaited[refusal.Example]; {
	case awaited || r.Cause == ledger.RefusedStandby || time.Since(r.view) < handoverEcho:
	case refusal.Exists == nil:
		r.unexplained = r.Cause != ledger.RefusedNotPrimary
	case len(r.awaited) < maxAwaited:
		r.awaited[refusal.Example] = false
		time.AfterFunc(lookEvery, func() { f.lookFor(r, refusal) })
	}
	if _, after := r.reported(); after != before {
		f.State.Notify()
	}
}

// lookFor keeps a refused create reported for as long as its object is missing. An operator may never try it again.
func (f *Findings) lookFor(r *refusals, refusal Refusal) {
	exists := refusal.Exists()
	f.mu.Lock()
	defer f.mu.Unlock()
	defer f.State.Notify()
	if f.forgetRefusals(); exists || !slices.Contains(f.refusals, r) {
		delete(r.awaited, refusal.Example)
		return
	}
	r.awaited[refusal.Example] = true
	time.AfterFunc(lookEvery, func() { f.lookFor(r, refusal) })
}

// Package findings collects what the proxy has seen of the operator that a person should know of.
package findings

import (
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"ctrlmesh.dev/ctrlmesh/internal/election"
	"ctrlmesh.dev/ctrlmesh/internal/ledger"
	"ctrlmesh.dev/ctrlmesh/internal/state"
	"ctrlmesh.dev/ctrlmesh/proxy/internal/observe"
)

const (
	maxUnlistedLocks  = 4
	maxUnlistedWrites = 16
	// maxTextLength is more than any real name or message has.
	maxTextLength = 800
	// problemLife is how long a client's trouble is reported after it was last seen.
	problemLife = 10 * time.Minute
)

// Findings is safe for concurrent use.
type Findings struct {
	State *state.State
	Log   *slog.Logger

	heard atomic.Bool

	mu                            sync.Mutex
	unlistedLocks, unlistedWrites []string
	refusals                      []*refusals
	egressLeak                    string
	hidden                        map[string]string
	// problems has when each was last seen.
	problems map[string]time.Time
}

// Report fills in the findings, and forgets those that are over.
func (f *Findings) Report(report *ledger.Report) {
	f.mu.Lock()
	defer f.mu.Unlock()
	maps.DeleteFunc(f.problems, func(_ string, seen time.Time) bool { return time.Since(seen) > problemLife })
	report.Problem = strings.Join(slices.Sorted(maps.Keys(f.problems)), "; ")
	report.Silent, report.EgressLeak, report.Hidden = !f.heard.Load(), f.egressLeak, maps.Clone(f.hidden)
	report.UnlistedLocks, report.UnlistedWrites = slices.Clone(f.unlistedLocks), slices.Clone(f.unlistedWrites)
	report.Refusals = f.reportRefusals()
}

// Finished implements observe.Observer. It notes that the operator uses the proxy, and what it writes outside its config.
func (f *Findings) Finished(r *observe.Request) {
	if !f.heard.Swap(true) {
		f.State.Notify()
	}
	if !r.Stored() || r.IsIncidental() || r.OtherLock {
		return
	}
	if access := f.State.Snapshot().Access; access != nil && !access.Fenced(r.GroupResource()) {
		f.note(&f.unlistedWrites, r.GroupResource().String(), maxUnlistedWrites)
	}
}

// NoteProblem records what keeps a client from using the proxy.
func (f *Findings) NoteProblem(text string) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.problems == nil {
		f.problems = map[string]time.Time{}
	}
	if f.problems[text].IsZero() {
		f.Log.Error(text)
		f.State.Notify()
	}
	f.problems[text] = time.Now()
}

// NoteEgressLeak records that the operator wrote its egress variables into an object.
func (f *Findings) NoteEgressLeak(object string) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.egressLeak == "" {
		f.egressLeak = shorten(object)
		f.State.Notify()
	}
}

// NoteHidden records that a CacheFilter hides an object that the operator creates. A pod's filters never change, so it stays.
func (f *Findings) NoteHidden(filter, object string) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.hidden == nil {
		f.hidden = map[string]string{}
	}
	if f.hidden[filter] == "" {
		f.hidden[filter] = shorten(object)
		f.State.Notify()
	}
}

// NoteUnlistedLock records a lock that the operator uses and its ShardingConfig does not name.
func (f *Findings) NoteUnlistedLock(lock election.Lock) {
	f.note(&f.unlistedLocks, lock.String(), maxUnlistedLocks)
}

func (f *Findings) note(list *[]string, item string, limit int) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if at, found := slices.BinarySearch(*list, item); !found && len(*list) < limit && len(item) <= maxTextLength {
		*list = slices.Insert(*list, at, item)
		f.State.Notify()
	}
}

func shorten(text string) string { return fmt.Sprintf("%.*s", maxTextLength, text) }

package state

import (
	"context"
	"maps"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"ctrlmesh.dev/ctrlmesh/internal/ledger"
	"ctrlmesh.dev/ctrlmesh/internal/ownership"
)

// Target is what a write changes.
type Target struct {
	Resource schema.GroupResource
	ownership.Object
	// Incidental marks locks, Events and reviews, which cannot disturb another shard unless they are sharded.
	Incidental bool
	// Lock marks the operator's own lock.
	Lock bool
}

// Verdict is the fence's answer to a write.
type Verdict int

// The verdicts.
const (
	Allowed   Verdict = iota
	Closed            // The proxy is stopping.
	NotOwner          // The object is outside the pod's view.
	Ungranted         // It is in the view, but the manager has not granted it.
	Standby           // It is granted, but the operator does not hold its shard's lock.
)

// Write is a write that was let through.
type Write struct {
	state  *State
	target Target
}

type writes struct {
	open map[*Write]struct{}
	// inDoubt holds, for writes that got no answer, when each must have ended.
	inDoubt map[Target]time.Time
	// awaited says that the last report was of draining, so the end of a write is news.
	awaited bool
	idle    chan struct{}
}

func newWrites() writes {
	return writes{open: map[*Write]struct{}{}, inDoubt: map[Target]time.Time{}, idle: make(chan struct{}, 1)}
}

// each visits the writes that may still land. endedBy is zero for one that is awaiting its answer.
func (w *writes) each(now time.Time, visit func(target Target, endedBy time.Time)) {
	maps.DeleteFunc(w.inDoubt, func(_ Target, endedBy time.Time) bool { return !now.Before(endedBy) })
	for write := range w.open {
		visit(write.target, time.Time{})
	}
	for target, endedBy := range w.inDoubt {
		visit(target, endedBy)
	}
}

// forbids reports whether a write that began earlier stands in the way of a handover now.
func (s *State) forbids(t Target) bool {
	access := s.snapshot.Access
	if access == nil {
		return s.closed && !t.Incidental
	}
	return !t.Lock && access.Fenced(t.Resource) && (s.closed || !access.MayWrite(t.Resource, t.Object))
}

func (s *State) judge(t Target) Verdict {
	access := s.snapshot.Access
	// Operators set themselves up before they lead, in their own namespace or their webhook configurations, and exit if they cannot.
	shared := func() bool {
		r := access.View.Layout.Resource(t.Resource)
		return r != nil && (r.Write == ownership.WriteAny || access.View.Layout.Owner(r, t.Object).Reason == ownership.InSharedNamespace)
	}
	switch {
	case s.closed:
		return Closed
	case access == nil || t.Lock || !access.Fenced(t.Resource):
		return Allowed
	case access.MayWrite(t.Resource, t.Object):
		if s.leads() || shared() {
			return Allowed
		}
		return Standby
	case !s.seasoned && shared():
		return Allowed
	}
	if r := access.View.Layout.Resource(t.Resource); r != nil && !access.View.Writes(r, t.Object) {
		return NotOwner
	}
	return Ungranted
}

// Judge says what BeginWrite would say now.
func (s *State) Judge(target Target) Verdict {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.judge(target)
}

// BeginWrite judges a write and, if it is Allowed, counts it as under way until End is called.
func (s *State) BeginWrite(target Target) (*Write, Verdict) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if verdict := s.judge(target); verdict != Allowed {
		return nil, verdict
	}
	write := &Write{s, target}
	s.writes.open[write] = struct{}{}
	return write, Allowed
}

// End says that the write has been answered or, if inDoubt, that it never will be. Only the first call counts.
func (w *Write) End(inDoubt bool) {
	s := w.state
	s.mu.Lock()
	defer s.mu.Unlock()
	if _, open := s.writes.open[w]; !open {
		return
	}
	delete(s.writes.open, w)
	if inDoubt {
		s.writes.inDoubt[w.target] = s.now().Add(ledger.WriteTimeout)
	}
	if inDoubt || s.writes.awaited {
		s.Notify()
	}
	if s.closed && len(s.writes.open) == 0 {
		s.writes.idle <- struct{}{} // No write begins after Close, so this happens once.
	}
}

// Drain waits, after Close, until no write is awaiting its answer.
func (s *State) Drain(ctx context.Context) error {
	s.mu.Lock()
	open := len(s.writes.open)
	s.mu.Unlock()
	if open == 0 {
		return nil
	}
	select {
	case <-s.writes.idle:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// Package state is what the proxy knows about its pod: the entry in force, whether the operator leads, and which
// reads and writes are under way. One mutex orders all of it, so a write is either refused by a new entry or
// counted by the acknowledgement of that entry. The package does no I/O, so the planner's simulation runs it too.
package state

import (
	"slices"
	"sync"
	"time"

	"ctrlmesh.dev/ctrlmesh/internal/election"
	"ctrlmesh.dev/ctrlmesh/internal/ledger"
	"ctrlmesh.dev/ctrlmesh/internal/ownership"
	"ctrlmesh.dev/ctrlmesh/internal/wakeup"
)

// Snapshot is the entry in force. It never changes.
type Snapshot struct {
	// Access is nil unless the pod is sharded.
	Access *ledger.Access
	// ShardLock names the lock that stands in for the operator's.
	ShardLock string
}

// Lock returns the operator's lock, if the pod is sharded and the operator has one.
func (s Snapshot) Lock() (election.Lock, bool) {
	if s.Access == nil || s.Access.View.Layout.Lock.Kind == election.None {
		return election.Lock{}, false
	}
	return s.Access.View.Layout.Lock, true
}

// State is safe for concurrent use.
type State struct {
	now     func() time.Time
	changed wakeup.Signal

	mu       sync.Mutex
	snapshot Snapshot
	applied  bool // There has been an entry.
	servable bool // The entry lets the operator start.
	seasoned bool // It has had a grant, or has lost its shard.
	closed   bool
	epoch    int64
	config   string
	previous previousRun

	leadership leadership
	writes     writes
	reads      reads
	// changedAt is when a running operator's view last changed.
	changedAt time.Time
}

// previousRun is what an earlier proxy of this pod acknowledged last.
type previousRun struct {
	ledger.Ack
	// endedBy is when its last write must have ended.
	endedBy time.Time
}

// New returns the state of a proxy that has no entry yet.
func New(now func() time.Time) *State {
	return &State{now: now, changed: wakeup.NewSignal(), writes: newWrites(), reads: newReads()}
}

// Changed receives when the acknowledgement may have changed.
func (s *State) Changed() <-chan struct{} { return s.changed }

// Notify makes Changed receive. It never blocks.
func (s *State) Notify() { s.changed.Send() }

// Snapshot returns the entry in force.
func (s *State) Snapshot() Snapshot {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.snapshot
}

// Shard is empty unless the pod is sharded.
func (s *State) Shard() string {
	if access := s.Snapshot().Access; access != nil {
		return access.View.Shard
	}
	return ""
}

// ViewChangedAt is when the operator's view last changed under it, or zero if it never has.
func (s *State) ViewChangedAt() time.Time {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.changedAt
}

// Resume takes note of the acknowledgement that the pod's Lease held when this proxy started.
func (s *State) Resume(ack ledger.Ack) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.previous = previousRun{Ack: ack}
	s.reads.resume(ack.Viewed)
	if !ack.Stopped {
		s.previous.endedBy = s.now().Add(ledger.WriteTimeout)
	}
}

// Apply puts the pod's entry in force, as ledger.Pod lays down.
func (s *State) Apply(stored *ledger.Ledger, podUID string) {
	defer s.Notify()
	s.mu.Lock()
	defer s.mu.Unlock()
	entry := stored.Pods[podUID]
	if entry == nil {
		s.revoke()
		return
	}
	if entry.Epoch < s.epoch {
		return
	}
	s.applied, s.epoch, s.config = true, entry.Epoch, entry.Config
	switch access := stored.Access(entry); {
	case entry.Wait:
		s.config = ""
		s.revoke()
	case access == nil:
		// A pod that has been sharded never passes everything again, whatever its entry says.
		s.servable = s.servable || entry.Config == ""
		s.revoke()
	default:
		s.install(Snapshot{Access: access, ShardLock: ledger.ShardLockName(entry.Config, entry.Shard)})
		s.servable, s.seasoned = true, s.seasoned || access.Granted() || entry.Leaving
	}
}

func (s *State) install(next Snapshot) {
	old := s.snapshot
	s.snapshot = next
	oldLock, _ := old.Lock()
	newLock, _ := next.Lock()
	lockChanged := old.ShardLock != next.ShardLock || oldLock != newLock
	if lockChanged {
		s.leadership = leadership{}
	}
	viewChanged := lockChanged || !old.Access.View.Equal(next.Access.View)
	if viewChanged && (old.Access != nil || s.previous.Config != "") {
		s.changedAt = s.now()
	}
	// A label selector is withdrawn when it may have hidden objects, which only a new list brings back.
	if viewChanged || withdrawsLabel(old.Access.View.Layout, next.Access.View.Layout) {
		s.reads.changeView(next.Access.View.Layout)
	}
}

// withdrawsLabel takes two layouts of the same resources.
func withdrawsLabel(old, next *ownership.Layout) bool {
	return !slices.EqualFunc(old.Resources, next.Resources, func(a, b ownership.Resource) bool { return a.Label == "" || a.Label == b.Label })
}

func (s *State) revoke() {
	if s.snapshot.Access != nil {
		s.snapshot.Access = s.snapshot.Access.Revoked()
	}
}

// Close shuts the fence for good.
func (s *State) Close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.closed = true
}

// Standing is what the proxy has to acknowledge.
type Standing struct {
	Ack ledger.Ack
	// Servable says that the operator may be served once Ack is stored.
	Servable bool
	// Recheck is when time alone may change Ack, if ever.
	Recheck time.Time
}

// Standing describes the state as it is now.
func (s *State) Standing() Standing {
	s.mu.Lock()
	defer s.mu.Unlock()
	now := s.now()
	standing := Standing{Servable: s.servable, Ack: ledger.Ack{
		Epoch: s.epoch, Config: s.config, Unsharded: s.servable && s.snapshot.Access == nil, Viewed: s.reads.viewedNames(),
		Serving: s.snapshot.Access != nil && s.snapshot.Access.View.Serving, Protocol: ledger.CurrentProtocol,
	}}
	if !s.applied {
		standing.Ack.Epoch, standing.Ack.Config, standing.Ack.Unsharded = s.previous.Epoch, s.previous.Config, s.previous.Unsharded
	}
	recheck := func(at time.Time) {
		if at.After(now) && (standing.Recheck.IsZero() || at.Before(standing.Recheck)) {
			standing.Recheck = at
		}
	}
	if s.leadership.holds(now) {
		standing.Ack.LeadingSince = s.leadership.since.UTC()
		recheck(s.leadership.until)
	}
	if now.Before(s.previous.endedBy) && s.forbidsPrevious(standing.Ack.Epoch) {
		standing.Ack.Draining = true
		recheck(s.previous.endedBy)
	}
	s.writes.each(now, func(target Target, endedBy time.Time) {
		if s.forbids(target) {
			standing.Ack.Draining = true
			recheck(endedBy)
		}
	})
	s.writes.awaited = standing.Ack.Draining
	return standing
}

// forbidsPrevious is forbids for the earlier proxy's writes, of which only this is known: its entry allowed them.
func (s *State) forbidsPrevious(epoch int64) bool {
	switch {
	case s.previous.Draining:
		return true
	case s.previous.Config != "":
		return s.closed || s.previous.Epoch != epoch
	}
	return s.closed && s.previous.Unsharded
}

package state

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"ctrlmesh.dev/ctrlmesh/internal/election"
	"ctrlmesh.dev/ctrlmesh/internal/ledger"
)

const (
	maxUnlistedLocks  = 4
	maxUnlistedWrites = 16
	maxRefusals       = 8
	// maxTextLength is more than any real name or message has.
	maxTextLength = 800

	// Refusals are reported once there have been so many over so long. The retries that follow a handover or a lost
	// election end sooner.
	persistentCount = 5
	persistentSpan  = 10 * time.Second
	// refusalMemory outlasts the 1,000 s up to which controllers commonly back off, so that a write which is still being
	// retried stays reported.
	refusalMemory = 20 * time.Minute
)

// findings are what the proxy has seen of the operator that does not fit its config.
type findings struct {
	unlistedLocks, unlistedWrites []string
	refusals                      []*refusals
	egressLeak                    string
}

// refusals are those of one resource and cause.
type refusals struct {
	ledger.Refusal
	first, last time.Time
}

func (r *refusals) persistent() bool {
	return r.Count >= persistentCount && r.last.Sub(r.first) >= persistentSpan
}

// report also forgets the refusals that have stopped.
func (f *findings) report(ack *ledger.Ack, now time.Time) {
	ack.UnlistedLocks, ack.UnlistedWrites, ack.EgressLeak = slices.Clone(f.unlistedLocks), slices.Clone(f.unlistedWrites), f.egressLeak
	f.refusals = slices.DeleteFunc(f.refusals, func(r *refusals) bool { return now.Sub(r.last) > refusalMemory })
	for _, r := range f.refusals {
		if r.persistent() {
			ack.Refusals = append(ack.Refusals, r.Refusal)
		}
	}
}

// forgetStandbyRefusals is called when the pod comes to lead.
func (f *findings) forgetStandbyRefusals() {
	f.refusals = slices.DeleteFunc(f.refusals, func(r *refusals) bool { return r.Cause == ledger.RefusedStandby })
}

// NoteRefusal records a write that the fence refused. The first of its kind stays as the example.
func (s *State) NoteRefusal(refusal ledger.Refusal) {
	s.mu.Lock()
	defer s.mu.Unlock()
	now, f := s.now(), &s.findings
	i := slices.IndexFunc(f.refusals, func(r *refusals) bool { return r.Resource == refusal.Resource && r.Cause == refusal.Cause })
	if i < 0 {
		if len(f.refusals) == maxRefusals {
			return
		}
		refusal.Example, refusal.Namespace = shorten(refusal.Example), shorten(refusal.Namespace)
		i, f.refusals = len(f.refusals), append(f.refusals, &refusals{Refusal: refusal, first: now})
	}
	r := f.refusals[i]
	reported := r.persistent()
	r.Count, r.last = r.Count+1, now
	if !reported && r.persistent() {
		s.Notify()
	}
}

// NoteEgressLeak records that the operator wrote its egress variables into an object.
func (s *State) NoteEgressLeak(object string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.findings.egressLeak == "" {
		s.Notify()
	}
	s.findings.egressLeak = cmp.Or(s.findings.egressLeak, shorten(object))
}

// NoteUnlistedLock records a lock that the operator uses and its ShardingConfig does not name.
func (s *State) NoteUnlistedLock(lock election.Lock) {
	s.note(&s.findings.unlistedLocks, lock.String(), maxUnlistedLocks)
}

// NoteUnlistedWrite records a resource that the operator writes and that is not sharded.
func (s *State) NoteUnlistedWrite(resource string) {
	s.note(&s.findings.unlistedWrites, resource, maxUnlistedWrites)
}

func (s *State) note(list *[]string, item string, limit int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if at, found := slices.BinarySearch(*list, item); !found && len(*list) < limit && len(item) <= maxTextLength {
		*list = slices.Insert(*list, at, item)
		s.Notify()
	}
}

func shorten(text string) string { return fmt.Sprintf("%.*s", maxTextLength, text) }

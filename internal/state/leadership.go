package state

import "time"

// leadership follows the operator's own election from its lock traffic.
type leadership struct {
	// identity is the holder that the operator last wrote, or may have written.
	identity     string
	since, until time.Time
	renewed      time.Time
}

func (l *leadership) holds(now time.Time) bool { return now.Before(l.until) }

// Leading reports whether the pod may write what its grant covers.
func (s *State) Leading() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.snapshot.Access != nil && s.snapshot.Access.Granted() && s.leads()
}

func (s *State) leads() bool {
	_, elected := s.snapshot.Lock()
	return !elected || s.leadership.holds(s.now())
}

// Identity returns the holder under which the operator may hold its shard's lock, or "".
func (s *State) Identity() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.leadership.identity
}

// Election takes the outcome of one request on the shard's lock.
type Election struct {
	state    *State
	snapshot Snapshot
	sent     time.Time
}

// Election is called just before such a request is sent, with the snapshot that named the lock.
func (s *State) Election(snapshot Snapshot) Election { return Election{s, snapshot, s.now()} }

// update ignores news of a lock that is no longer the pod's.
func (e Election) update(change func(l *leadership, now time.Time)) {
	s := e.state
	s.mu.Lock()
	defer s.mu.Unlock()
	then, _ := e.snapshot.Lock()
	if lock, _ := s.snapshot.Lock(); lock != then || s.snapshot.ShardLock != e.snapshot.ShardLock {
		return
	}
	now := s.now()
	held := s.leadership.holds(now)
	if change(&s.leadership, now); held != s.leadership.holds(now) {
		s.Notify()
	}
}

// Won records a successful write of a record. Its duration runs from the sending: no rival can have seen it sooner.
func (e Election) Won(holder string, duration time.Duration) {
	e.update(func(l *leadership, now time.Time) {
		if !l.holds(now) {
			l.since = now
		}
		until := e.sent.Add(duration)
		if until.Before(l.until) {
			e.state.Notify() // The acknowledgement is due for another look sooner than it was.
		}
		l.identity, l.until, l.renewed = holder, until, now
	})
}

// MayHaveWon records a write whose outcome is unknown, so that the lock is released if it did land.
func (e Election) MayHaveWon(holder string) {
	e.update(func(l *leadership, _ time.Time) { l.identity = holder })
}

// Saw records the holder that a read found. A read that a renewal has overtaken is no news.
func (e Election) Saw(holder string) {
	e.update(func(l *leadership, _ time.Time) {
		if holder != l.identity && !e.sent.Before(l.renewed) {
			*l = leadership{}
		}
	})
}

// Resigns ends the leadership before the release is sent, since a standby may take over before it is answered.
func (e Election) Resigns() {
	e.update(func(l *leadership, _ time.Time) { l.until = time.Time{} })
}

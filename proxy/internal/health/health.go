// Package health measures how well the operator works, from what passes the proxy: whether its reads succeed, how many of
// its writes fail, and how long a new object or generation waits for its next write.
package health

import (
	"maps"
	"slices"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"ctrlmesh.dev/ctrlmesh/internal/election"
	"ctrlmesh.dev/ctrlmesh/internal/ledger"
	"ctrlmesh.dev/ctrlmesh/internal/ownership"
	"ctrlmesh.dev/ctrlmesh/internal/state"
	"ctrlmesh.dev/ctrlmesh/proxy/internal/observe"
	"ctrlmesh.dev/ctrlmesh/proxy/internal/request"
)

const (
	// reportEvery is how often the figures are reported during a check.
	reportEvery = 2 * time.Second
	// startupTime is counted from the last report at which the pod did not lead. It leaves a new leader at least two
	// seconds to begin its lists and watches.
	startupTime = reportEvery + 2*time.Second
)

// Monitor is an observer.
type Monitor struct {
	State *state.State
	// Answered is told of each lag as it ends.
	Answered func(schema.GroupResource, time.Duration)
	// Changed, unless nil, is told of each deletion, and of each new object or generation that is not known to be the operator's own.
	Changed func(schema.GroupResource, *observe.Object)

	mu        sync.Mutex
	view      *ownership.View
	resources map[schema.GroupResource]*resource
	failures  failures
	// readsSharded means that a list or watch of a sharded resource has succeeded.
	readsSharded bool
	// lookedAtLease and wroteLease tell an unsharded standby, whose lock the proxy does not know.
	lookedAtLease, wroteLease bool

	check     check
	condition string
	report    *ledger.Health
	next      *time.Timer
}

// check is what has been counted for one Check of the pod's entry.
type check struct {
	id                     int64
	since, leadingSince    time.Time
	writes, stored, failed int64
}

// Finished implements observe.Observer.
func (m *Monitor) Finished(r *observe.Request) {
	m.mu.Lock()
	defer m.mu.Unlock()
	switch {
	case r.GroupResource() == election.Lease.Resource().GroupResource():
		m.lookedAtLease, m.wroteLease = m.lookedAtLease || r.Verb == request.Get, m.wroteLease || r.Stored()
	case r.Lock:
	case r.IsList() || r.IsWatch():
		m.failures.noteRead(r)
	case r.Changes() && !r.IsIncidental():
		m.noteWrite(r)
	}
}

func (m *Monitor) noteWrite(r *observe.Request) {
	switch m.failures.noteWrite(r) {
	case excused:
		m.excuseWaits(r)
		return
	case stored:
		m.check.stored++
		m.answer(r)
	case failed:
		m.check.failed++
	case missed:
	}
	m.check.writes++
}

// Check takes the Check and CheckCondition of the pod's entry, and what its rollout excuses.
func (m *Monitor) Check(id int64, condition string, excused []ledger.TaskID) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.failures.excused = excused; id == m.check.id && condition == m.condition {
		return
	}
	m.check, m.condition = check{id: id, since: time.Now()}, condition
	for _, r := range m.resources {
		r.worst, r.answered, r.unmet = 0, false, waits{}
	}
	m.refresh()
}

// refresh makes the next report, and goes on doing so for as long as there is a check.
func (m *Monitor) refresh() {
	defer m.State.Notify()
	if m.next != nil {
		m.next.Stop()
	}
	if m.report = nil; m.check.id == 0 {
		return
	}
	if !m.State.Leading() || m.check.leadingSince.IsZero() {
		m.check.leadingSince = time.Now()
	}
	m.report = &ledger.Health{
		Check: m.check.id, Writes: m.check.writes, StoredWrites: m.check.stored, FailedWrites: m.check.failed, Lag: map[string]time.Duration{},
		Started: time.Since(m.check.leadingSince) >= startupTime, Reading: m.readsSharded, FailingRead: m.failures.worstRead(),
	}
	for name, r := range m.resources {
		if lag := max(r.worst, r.waiting.longest(m.check.since), r.unmet.longest(m.check.since)); lag > 0 {
			m.report.Lag[name.String()] = lag.Round(time.Millisecond)
		}
		if r.answered {
			m.report.Answered = append(m.report.Answered, name.String())
		}
	}
	slices.Sort(m.report.Answered)
	m.next = time.AfterFunc(reportEvery, func() {
		m.mu.Lock()
		defer m.mu.Unlock()
		m.refresh()
	})
}

// Report fills in Failing and, during a check, Health.
func (m *Monitor) Report(report *ledger.Report) {
	m.mu.Lock()
	defer m.mu.Unlock()
	report.Health, report.Failing = m.report, slices.Sorted(maps.Keys(m.failures.failing))
}

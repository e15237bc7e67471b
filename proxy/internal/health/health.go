// Package health measures how well the operator works, from what passes the proxy: how many of its writes fail, and how
// long a new object or generation waits for its next write.
package health

import (
	"net/http"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"ctrlmesh.dev/ctrlmesh/internal/ledger"
	"ctrlmesh.dev/ctrlmesh/internal/ownership"
	"ctrlmesh.dev/ctrlmesh/proxy/internal/objectmap"
	"ctrlmesh.dev/ctrlmesh/proxy/internal/request"
)

// reportEvery is how often the figures are acknowledged during a check.
const reportEvery = 2 * time.Second

// Monitor is safe for concurrent use.
type Monitor struct {
	// Leading says whether the pod may write its shard's objects.
	Leading func() bool
	// Answered is told of each lag as it ends.
	Answered func(schema.GroupResource, time.Duration)
	// Changed asks for a new acknowledgement. It must not block.
	Changed func()

	mu        sync.Mutex
	view      *ownership.View
	resources map[schema.GroupResource]*resource
	// counts are those of the check that began at since.
	counts    ledger.Health
	since     time.Time
	condition string
	report    *ledger.Health
	next      *time.Timer
}

// Stage comes before every stage that can refuse a write, so that it sees what the operator sees.
func (m *Monitor) Stage(r *http.Request, next http.RoundTripper) (*http.Response, error) {
	info := request.From(r.Context())
	if !info.IsWrite() || info.DryRun || info.IsConnect() || info.IsIncidental() {
		return next.RoundTrip(r)
	}
	id, sent := objectmap.IDOf(info.ObjectNamespace(), info.Name), time.Now()
	edits := info.Subresource == "" || info.Subresource == "scale"
	if edits {
		m.markEdited(info.GroupResource(), id, true)
	}
	resp, err := next.RoundTrip(r)
	stored := err == nil && resp.StatusCode < http.StatusBadRequest
	failed := !stored && (err != nil || resp.StatusCode != http.StatusNotFound && resp.StatusCode != http.StatusConflict)
	if edits && !stored {
		m.markEdited(info.GroupResource(), id, false)
	}

	m.mu.Lock()
	defer m.mu.Unlock()
	if m.counts.Writes++; failed {
		m.counts.FailedWrites++
	} else {
		m.answer(info.GroupResource(), id, sent)
	}
	return resp, err
}

// Check takes the Check and CheckCondition of the pod's entry.
func (m *Monitor) Check(check int64, condition string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if check == m.counts.Check && condition == m.condition {
		return
	}
	m.counts, m.since, m.condition = ledger.Health{Check: check}, time.Now(), condition
	for _, r := range m.resources {
		r.worst, r.unmet = 0, waits{}
	}
	m.refresh()
}

// refresh makes the next report, and goes on doing so for as long as there is a check.
func (m *Monitor) refresh() {
	defer m.Changed()
	if m.next != nil {
		m.next.Stop()
	}
	if m.report = nil; m.counts.Check == 0 {
		return
	}
	m.report = new(m.counts)
	m.report.Lag = map[string]time.Duration{}
	for name, r := range m.resources {
		if lag := max(r.worst, r.waiting.longest(m.since), r.unmet.longest(m.since)); lag > 0 {
			m.report.Lag[name.String()] = lag.Round(time.Millisecond)
		}
	}
	m.next = time.AfterFunc(reportEvery, func() {
		m.mu.Lock()
		defer m.mu.Unlock()
		m.refresh()
	})
}

// Report is nil without a check.
func (m *Monitor) Report() *ledger.Health {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.report
}

// Package recorder keeps the journal: the operator's latest writes, in a fixed amount of memory, and the loops and fights among them.
package recorder

import (
	"cmp"
	"fmt"
	"net/http"
	"slices"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"ctrlmesh.dev/ctrlmesh/internal/election"
	"ctrlmesh.dev/ctrlmesh/internal/journal"
	"ctrlmesh.dev/ctrlmesh/internal/ledger"
	"ctrlmesh.dev/ctrlmesh/proxy/internal/metrics"
	"ctrlmesh.dev/ctrlmesh/proxy/internal/objects"
	"ctrlmesh.dev/ctrlmesh/proxy/internal/observe"
	"ctrlmesh.dev/ctrlmesh/proxy/internal/request"
	"ctrlmesh.dev/ctrlmesh/proxy/internal/wire"
)

const (
	maxEntries = 1500
	// A write counts as a repeat of one of the last few entries for repeatWindow, so that a loop does not push all else out.
	repeatDepth, repeatWindow = 16, 10 * time.Second
	// maxFields is how many paths an entry or a finding keeps.
	maxFields = 5
)

// Recorder is an observer.
type Recorder struct {
	mu      sync.Mutex
	started time.Time
	entries ring[journal.Entry]
	events  events
	loops   detector
	taps    []*tap
}

// New returns an empty journal.
func New() *Recorder {
	return &Recorder{started: time.Now(), entries: ring[journal.Entry]{size: maxEntries}, events: events{ring: ring[event]{size: maxEvents}}}
}

// ring keeps the last size values.
type ring[T any] struct {
	values     []T
	size, next int
}

func (r *ring[T]) add(value T) {
	if len(r.values) < r.size {
		r.values = append(r.values, value)
	} else {
		r.values[r.next] = value
	}
	r.next = (r.next + 1) % r.size
}

func (r *ring[T]) newestFirst(yield func(*T) bool) {
	for back, count := 1, len(r.values); back <= count && yield(&r.values[(r.next-back+count)%count]); back++ {
	}
}

// records leaves out what every pod writes beside its work.
func records(info *request.Info) bool {
	return info.IsWrite() && !info.DryRun && !info.IsConnect() && !info.IsIncidental() && !info.OtherLock
}

// entryOf copies its texts, which are parts of larger buffers.
func entryOf(info *request.Info, name string) journal.Entry {
	short := func(text string) string { return fmt.Sprintf("%.253s", text) }
	return journal.Entry{
		Verb: info.Verb, Resource: short(info.GroupResource().String()), Subresource: short(info.Subresource), Namespace: short(info.ObjectNamespace()), Name: short(name),
	}
}

// Stage reads the changed fields of the few writes that a tap or a suspicion asks for. It comes after the rules, whose refusals need no read.
func (j *Recorder) Stage(r *http.Request, next http.RoundTripper) (*http.Response, error) {
	info := request.From(r.Context())
	if !records(info) || !j.wantsFields(info) {
		return next.RoundTrip(r)
	}
	return objects.Of(info).Compare(r, next)
}

func (j *Recorder) wantsFields(info *request.Info) bool {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.loops.wantsSample(keyOf(info.GroupResource(), info.ObjectNamespace(), info.Name), time.Now()) || slices.ContainsFunc(j.taps, func(t *tap) bool {
		return t.Diff && t.Matches(new(entryOf(info, info.Name)))
	})
}

// Finished implements observe.Observer.
func (j *Recorder) Finished(r *observe.Request) {
	if !records(r.Info) || r.Resource == "configmaps" && r.Result.Annotation(election.RecordAnnotation) != "" {
		return
	}
	name := cmp.Or(r.Name, r.Result.Name)
	if name == "" {
		name = r.TargetName()
	}
	w := write{Entry: entryOf(r.Info, name), key: keyOf(r.GroupResource(), r.ObjectNamespace(), name), change: changeOf(r)}
	w.Time, w.Code, w.Unchanged, w.RefusedBy = r.Sent, r.Code, r.Unchanged, r.RefusedBy
	w.owner, w.ownerName = ownerOf(r)

	j.mu.Lock()
	defer j.mu.Unlock()
	if r.Stored() && !r.Unchanged && name != "" {
		j.events.noteOwn(r.Result.Version())
		j.loops.note(&w, &j.events)
	}
	w.After = j.events.before(&w)
	for _, t := range j.taps {
		t.offer(&w)
	}
	for _, path := range w.change.paths() {
		w.Fields = append(w.Fields, journal.Field{Path: path})
	}
	j.keep(w.Entry)
}

// write is an entry with what the journal does not keep of it.
type write struct {
	journal.Entry
	key, owner key
	ownerName  string
	// change is nil unless the object was read.
	change *change
}

// ownerOf returns a key with no resource, since an owner reference has only a kind.
func ownerOf(r *observe.Request) (key, string) {
	apiVersion, name := r.Result.FirstOwner()
	if r.Result.Name == "" && (r.Verb == request.Create || r.Verb == request.Update) {
		apiVersion, name = wire.Peek(r.ContentType, r.Body).FirstOwner()
	}
	version, _ := schema.ParseGroupVersion(apiVersion) // One that cannot be read matches no event.
	return keyOf(schema.GroupResource{Group: version.Group}, r.ObjectNamespace(), name), name
}

func (j *Recorder) keep(e journal.Entry) {
	depth := 0
	for last := range j.entries.newestFirst {
		if depth++; depth > repeatDepth {
			break
		}
		if last.Name != e.Name || last.Namespace != e.Namespace || last.Resource != e.Resource {
			continue
		}
		alike := last.Verb == e.Verb && last.Subresource == e.Subresource && last.Code == e.Code && last.Unchanged == e.Unchanged && last.RefusedBy == e.RefusedBy
		if !alike || last.After.Own != e.After.Own || e.Time.Sub(last.Time) > repeatWindow {
			break
		}
		if last.Repeats++; last.Fields == nil {
			last.Fields = e.Fields
		}
		return
	}
	j.entries.add(e)
}

// recent returns the entries that a filter selects. The caller holds the lock.
func (j *Recorder) recent(filter journal.Filter) journal.Recent {
	found := journal.Recent{Since: j.started}
	for e := range j.entries.newestFirst {
		if len(j.entries.values) == maxEntries {
			found.Since = e.Time
		}
		if filter.Matches(e) {
			found.Entries = append(found.Entries, *e)
		}
	}
	slices.Reverse(found.Entries)
	return found
}

// Findings returns the loops and fights that are going on.
func (j *Recorder) Findings() []journal.Finding {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.loops.findings(time.Now())
}

// Report fills in the first few findings, fights first.
func (j *Recorder) Report(report *ledger.Report) {
	const reported = 8
	found := j.Findings()
	report.Findings = found[:min(len(found), reported)]
}

var findingsMetric = metrics.Declare("ctrlmesh_proxy_findings", "Objects that the operator is in a loop or a fight over.", "kind")

// Collect adds the number of findings of each kind.
func (j *Recorder) Collect(into *metrics.Set) {
	counts := map[journal.Kind]float64{journal.Loop: 0, journal.Fight: 0}
	for _, finding := range j.Findings() {
		counts[finding.Kind]++
	}
	for kind, count := range counts {
		findingsMetric.Gauge(into, string(kind)).Set(count)
	}
}

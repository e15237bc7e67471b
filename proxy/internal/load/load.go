// Package load measures a shard's work: its objects, their events and writes, and who causes most of them. Its memory
// does not grow with the objects.
package load

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/watch"

	"ctrlmesh.dev/ctrlmesh/internal/ledger"
	"ctrlmesh.dev/ctrlmesh/internal/ownership"
)

const (
	// period is how often the figures change. Each change is a write of the acknowledgement, and of the config's status.
	period = 30 * time.Second
	// decay is what is left of a unit's weight after each period.
	decay = 0.9
	// maxUnits are counted. Any that has more than a share of 1/maxUnits is among them.
	maxUnits = 64
	// maxScopes bounds the different lists and watches that are counted.
	maxScopes = 256
	reported  = 3
)

// Scope is what a list or watch asks for.
type Scope struct {
	Resource                                schema.GroupResource
	Namespace, LabelSelector, FieldSelector string
}

// Meter is safe for concurrent use. Its zero value is ready to use.
type Meter struct {
	mu             sync.Mutex
	view           *ownership.View
	scopes         map[Scope]*counted
	events, writes int
	weights        map[ownership.Unit]*float64
	total          float64
	since          time.Time
	last           *ledger.Load
}

// counted is one scope's objects. Of several watches of one scope only one counts, or each event would count twice.
type counted struct {
	objects int
	watched bool
}

// Stream counts the objects of one list or watch. A nil Stream counts nothing.
type Stream struct {
	meter *Meter
	count *counted
	watch bool
}

// Begin starts to count a list or watch. afresh says that it delivers all of its scope's objects, rather than go on from earlier ones.
func (m *Meter) Begin(view *ownership.View, scope Scope, isWatch, afresh bool) *Stream {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.view == nil || !m.view.Equal(view) {
		m.view, m.scopes, m.weights, m.total = view, nil, nil, 0
	}
	if len(m.scopes) == maxScopes {
		maps.DeleteFunc(m.scopes, func(s Scope, c *counted) bool { return !c.watched && s != scope })
	}
	if m.scopes == nil {
		m.scopes = map[Scope]*counted{}
	}
	if m.scopes[scope] == nil && len(m.scopes) < maxScopes {
		m.scopes[scope] = &counted{}
	}
	count := m.scopes[scope]
	if count == nil || count.watched {
		return nil
	}
	if count.watched = isWatch; afresh {
		count.objects = 0
	}
	return &Stream{m, count, isWatch}
}

// End lets another watch of the scope count.
func (s *Stream) End() {
	if s != nil && s.watch {
		s.meter.mu.Lock()
		defer s.meter.mu.Unlock()
		s.count.watched = false
	}
}

// Count notes an object that was delivered; event is "" in a list. The unit's name may be a view of a buffer.
func (s *Stream) Count(event watch.EventType, unit ownership.Unit) {
	if s == nil {
		return
	}
	s.meter.mu.Lock()
	defer s.meter.mu.Unlock()
	switch event {
	case "", watch.Added:
		s.count.objects++
	case watch.Deleted:
		s.count.objects--
	}
	if event != "" {
		s.meter.events++
	}
	s.meter.weigh(unit)
}

// CountWrite notes a write that the fence let through.
func (m *Meter) CountWrite(unit ownership.Unit) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.writes++
	m.weigh(unit)
}

// weigh is the Misra-Gries algorithm for frequent items.
func (m *Meter) weigh(unit ownership.Unit) {
	m.total++
	switch {
	case m.weights[unit] != nil:
		*m.weights[unit]++
	case unit.Name == "":
	case len(m.weights) < maxUnits:
		if m.weights == nil {
			m.weights = map[ownership.Unit]*float64{}
		}
		m.weights[ownership.Unit{IsKey: unit.IsKey, Name: strings.Clone(unit.Name)}] = new(1.0)
	default:
		maps.DeleteFunc(m.weights, func(_ ownership.Unit, weight *float64) bool { *weight--; return *weight <= 0 })
	}
}

// Report returns the figures of the last whole period, or nil before there has been one with any.
func (m *Meter) Report(now time.Time) *ledger.Load {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.since.IsZero() {
		m.since = now
	}
	elapsed := now.Sub(m.since)
	if elapsed < period || m.scopes == nil {
		return m.last
	}
	perMinute := func(count int) int64 { return int64(float64(count)/elapsed.Minutes() + 0.5) }
	load := &ledger.Load{Objects: m.objects(), EventsPerMinute: perMinute(m.events), WritesPerMinute: perMinute(m.writes)}
	for unit, weight := range m.weights {
		if percent := int32(100**weight/m.total + 0.5); percent > 0 {
			load.Heaviest = append(load.Heaviest, ledger.Share{IsKey: unit.IsKey, Name: fmt.Sprintf("%.253s", unit.Name), Percent: percent})
		}
	}
	slices.SortFunc(load.Heaviest, func(a, b ledger.Share) int {
		return cmp.Or(cmp.Compare(b.Percent, a.Percent), cmp.Compare(a.Name, b.Name))
	})
	load.Heaviest = load.Heaviest[:min(len(load.Heaviest), reported)]
	if m.events+m.writes > 0 { // An idle shard keeps its figures as they are.
		m.total *= decay
		for _, weight := range m.weights {
			*weight *= decay
		}
	}
	m.events, m.writes, m.since, m.last = 0, 0, now, load
	return load
}

// objects takes, for each resource, its largest scope, or the sum of those in different namespaces if that is more.
func (m *Meter) objects() (total int64) {
	largest := map[Scope]int{}
	for scope, count := range m.scopes {
		place := Scope{Resource: scope.Resource, Namespace: scope.Namespace}
		largest[place] = max(largest[place], count.objects)
	}
	perResource, namespaced := map[schema.GroupResource]int{}, map[schema.GroupResource]int{}
	for place, objects := range largest {
		if place.Namespace != "" {
			namespaced[place.Resource] += objects
		}
		perResource[place.Resource] = max(perResource[place.Resource], objects, namespaced[place.Resource])
	}
	for _, objects := range perResource {
		total += int64(objects)
	}
	return total
}

// Package load measures a pod's work: its objects, their events and writes, and who causes most of them. Its memory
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
	"ctrlmesh.dev/ctrlmesh/internal/state"
	"ctrlmesh.dev/ctrlmesh/proxy/internal/observe"
	"ctrlmesh.dev/ctrlmesh/proxy/internal/request"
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

// Meter is an observer.
type Meter struct {
	State *state.State

	mu             sync.Mutex
	view           *ownership.View
	scopes         map[request.Scope]*counted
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

// follower counts the objects of one list or watch.
type follower struct {
	*observe.Stream
	meter *Meter
	count *counted
}

// counts reports whether a resource is part of the load. In a sharded pod, only those that are split are.
func counts(info *request.Info, view *ownership.View, split *ownership.Resource) bool {
	return view == nil && !info.IsIncidental() || split != nil && !split.ReadAll
}

func unitOf(split *ownership.Resource, object ownership.Object) ownership.Unit {
	if split == nil {
		return ownership.Unit{Name: object.Namespace}
	}
	return split.UnitOf(object)
}

// Opened implements observe.StreamObserver.
func (m *Meter) Opened(stream *observe.Stream) observe.Follower {
	if !counts(stream.Info, stream.View, stream.Split) {
		return nil
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if stream.View != nil && (m.view == nil || !m.view.Equal(stream.View)) {
		m.view, m.scopes, m.weights, m.total = stream.View, nil, nil, 0
	}
	scope := stream.Scope()
	if len(m.scopes) == maxScopes {
		maps.DeleteFunc(m.scopes, func(s request.Scope, c *counted) bool { return !c.watched && s != scope })
	}
	if m.scopes == nil {
		m.scopes = map[request.Scope]*counted{}
	}
	if m.scopes[scope] == nil && len(m.scopes) < maxScopes {
		m.scopes[scope] = &counted{}
	}
	count := m.scopes[scope]
	if count == nil || count.watched {
		return nil
	}
	if count.watched = stream.IsWatch(); stream.Afresh {
		count.objects = 0
	}
	return &follower{stream, m, count}
}

// Closed lets another watch of the scope count.
func (f *follower) Closed() {
	if f.IsWatch() {
		f.meter.mu.Lock()
		defer f.meter.mu.Unlock()
		f.count.watched = false
	}
}

func (f *follower) Delivered(object *observe.Object) {
	unit := unitOf(f.Split, f.Identity(object))
	f.meter.mu.Lock()
	defer f.meter.mu.Unlock()
	switch object.Event {
	case "", watch.Added:
		f.count.objects++
	case watch.Deleted:
		f.count.objects--
	}
	if object.Event != "" {
		f.meter.events++
	}
	f.meter.weigh(unit)
}

// Finished implements observe.Observer. It counts the writes that the mesh has let through.
func (m *Meter) Finished(r *observe.Request) {
	if !r.Changes() || r.RefusedBy != "" {
		return
	}
	var view *ownership.View
	var split *ownership.Resource
	object := ownership.Object{Namespace: r.ObjectNamespace(), Name: cmp.Or(r.Name, r.Result.Name)}
	if access := m.State.Snapshot().Access; access != nil {
		view, split = access.View, access.View.Layout.Resource(r.GroupResource())
	}
	if !counts(r.Info, view, split) {
		return
	}
	if split != nil && r.Result.Name != "" {
		object.Key = split.Key.Read(&r.Result)
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.writes++
	m.weigh(unitOf(split, object))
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
	largest := map[request.Scope]int{}
	for scope, count := range m.scopes {
		place := request.Scope{Resource: scope.Resource, Namespace: scope.Namespace}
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

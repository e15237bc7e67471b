package health

import (
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/watch"

	"ctrlmesh.dev/ctrlmesh/internal/ownership"
	"ctrlmesh.dev/ctrlmesh/proxy/internal/objectmap"
	"ctrlmesh.dev/ctrlmesh/proxy/internal/wire"
)

// Limits for each resource. Objects beyond them are not timed.
const (
	maxObjects = 100_000
	maxWaiting = 4096
	// maxLag is when an object counts as one that the operator does not answer. It is above the most that a check allows.
	maxLag = 15 * time.Minute
)

// resource is what all lists and watches of one resource have delivered.
type resource struct {
	// objects leaves out those that have no generation.
	objects objectmap.Map[object]
	// waiting are those that no write has answered, and unmet those that lack the check's condition.
	waiting, unmet waits
	// worst is the longest wait that has ended in this check.
	worst   time.Duration
	watches int
}

// waits has the time of the event with which each object's wait began.
type waits struct {
	objectmap.Map[time.Time]
	nextSweep time.Time
}

type object struct {
	generation uint32
	// edited means that the operator has written the object since its last event. The generation that follows is its own.
	edited bool
}

// Stream follows one list or watch.
type Stream struct {
	monitor  *Monitor
	resource *resource
	watch    bool
	// initial is true while the objects that come are those that existed before.
	initial bool
}

// Begin starts to follow a list or watch. afresh says that it begins with all existing objects.
func (m *Monitor) Begin(view *ownership.View, name schema.GroupResource, isWatch, afresh bool) *Stream {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.view == nil || !m.view.Equal(view) {
		m.view, m.resources = view, map[schema.GroupResource]*resource{}
	}
	r := m.resources[name]
	if r == nil {
		r = &resource{}
		m.resources[name] = r
	}
	if afresh && r.watches == 0 {
		*r = resource{worst: r.worst} // Objects may have been deleted unseen.
	}
	if isWatch {
		r.watches++
	}
	return &Stream{monitor: m, resource: r, watch: isWatch, initial: afresh || !isWatch}
}

// EndInitial is called for a bookmark, which comes after the existing objects.
func (s *Stream) EndInitial() { s.initial = false }

// End is called when a watch closes.
func (s *Stream) End() {
	s.monitor.mu.Lock()
	defer s.monitor.mu.Unlock()
	if s.watch {
		s.resource.watches--
	}
}

// Note takes an object on its way to the operator, which is the only one that may write it.
func (s *Stream) Note(item wire.Item) {
	s.initial = s.initial && (item.Event == "" || item.Event == watch.Added)
	id, generation, r := objectmap.IDOf(item.Namespace, item.Name), uint32(item.Generation()), s.resource
	timed := !s.initial && s.monitor.Leading()

	s.monitor.mu.Lock()
	defer s.monitor.mu.Unlock()
	if item.Event == watch.Deleted {
		r.objects.Delete(id)
		r.waiting.Delete(id)
		r.unmet.Delete(id)
		return
	}
	before, known := r.objects.Get(id)
	if generation > 0 && (known || r.objects.Len() < maxObjects) {
		r.objects.Set(id, object{generation: max(generation, before.generation)})
	}
	isNew := item.Event == watch.Added && !known || known && generation > before.generation && !before.edited
	if timed && isNew {
		r.waiting.begin(id)
	}
	if condition := s.monitor.condition; condition != "" {
		if timed && isNew {
			r.unmet.begin(id)
		}
		if since, unmet := r.unmet.Get(id); unmet && !item.Lacks(condition) {
			r.unmet.Delete(id)
			r.worst = max(r.worst, time.Since(since))
		}
	}
}

// begin leaves a wait that has begun as it is.
func (w *waits) begin(id objectmap.ID) {
	now := time.Now()
	if now.After(w.nextSweep) {
		w.nextSweep = now.Add(time.Minute)
		for other, since := range w.All() {
			if now.Sub(since) > maxLag {
				w.Delete(other)
			}
		}
	}
	if _, begun := w.Get(id); !begun && w.Len() < maxWaiting {
		w.Set(id, now)
	}
}

// longest counts only the waits that began after a moment.
func (w *waits) longest(after time.Time) (longest time.Duration) {
	for _, since := range w.All() {
		if since.After(after) {
			longest = max(longest, time.Since(since))
		}
	}
	return longest
}

func (m *Monitor) markEdited(name schema.GroupResource, id objectmap.ID, edited bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if r := m.resources[name]; r != nil {
		if known, found := r.objects.Get(id); found {
			r.objects.Set(id, object{known.generation, edited})
		}
	}
}

// answer ends an object's wait, unless the write was sent before the event came.
func (m *Monitor) answer(name schema.GroupResource, id objectmap.ID, sent time.Time) {
	r := m.resources[name]
	if r == nil {
		return
	}
	since, begun := r.waiting.Get(id)
	if !begun || sent.Before(since) {
		return
	}
	r.waiting.Delete(id)
	if lag := sent.Sub(since); lag <= maxLag {
		if m.Answered(name, lag); since.After(m.since) {
			r.worst = max(r.worst, lag)
		}
	}
}

package health

import (
	"cmp"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/watch"

	"ctrlmesh.dev/ctrlmesh/internal/ownership"
	"ctrlmesh.dev/ctrlmesh/proxy/internal/objectmap"
	"ctrlmesh.dev/ctrlmesh/proxy/internal/observe"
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
	// worst is the longest wait that has ended in this check. answered means that one has, with the condition if there is one.
	worst    time.Duration
	answered bool
	watches  int
}

// object keeps the low halves of its numbers, which is enough to tell one from the next.
type object struct {
	generation uint32
	// written is the resourceVersion of the operator's last edit. A generation that comes with it is the operator's own.
	written uint32
}

// follower times the objects of one list or watch.
type follower struct {
	*observe.Stream
	monitor  *Monitor
	resource *resource
}

// Opened implements observe.StreamObserver. In a sharded pod, only sharded resources are timed.
func (m *Monitor) Opened(stream *observe.Stream) observe.Follower {
	if stream.View != nil && stream.Split == nil || stream.IsIncidental() && stream.Split == nil {
		return nil
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.resources == nil || stream.View != nil && (m.view == nil || !m.view.Equal(stream.View)) {
		m.view, m.resources = stream.View, map[schema.GroupResource]*resource{}
	}
	r := cmp.Or(m.resources[stream.GroupResource()], &resource{})
	m.resources[stream.GroupResource()], m.readsSharded = r, stream.Split != nil
	if stream.Afresh && r.watches == 0 {
		*r = resource{worst: r.worst, answered: r.answered} // Objects may have been deleted unseen.
	}
	if stream.IsWatch() {
		r.watches++
	}
	return &follower{stream, m, r}
}

func (f *follower) Closed() {
	if f.IsWatch() {
		f.monitor.mu.Lock()
		defer f.monitor.mu.Unlock()
		f.resource.watches--
	}
}

// works reports whether the pod is the one that should answer changes.
func (m *Monitor) works(view *ownership.View) bool {
	if view == nil {
		return m.wroteLease || !m.lookedAtLease
	}
	return m.State.Leading()
}

// Delivered begins a wait for a new object or generation, if the operator is the only one that may write it.
func (f *follower) Delivered(item *observe.Object) {
	if item.Event != watch.Deleted && f.View != nil && !f.View.WritesAlone(f.Split, f.Identity(item)) {
		return
	}
	id, generation, r := objectmap.IDOf(item.Namespace, item.Name), uint32(item.Generation()), f.resource
	f.monitor.mu.Lock()
	defer f.monitor.mu.Unlock()
	if item.Event == watch.Deleted {
		r.objects.Delete(id)
		r.waiting.Delete(id)
		r.unmet.Delete(id)
		f.changed(item)
		return
	}
	before, known := r.objects.Get(id)
	if generation > 0 && (known || r.objects.Len() < maxObjects) {
		r.objects.Set(id, object{max(generation, before.generation), before.written})
	}
	isNew := item.Event == watch.Added && !known || known && generation > before.generation
	if isNew && !item.Initial && f.monitor.works(f.View) && !before.wrote(item.Version()) {
		f.changed(item)
		if r.waiting.begin(id, item.Version()); f.monitor.condition != "" {
			r.unmet.begin(id, item.Version())
		}
	}
	if unmet, found := r.unmet.Get(id); found && !item.Lacks(f.monitor.condition) {
		r.unmet.Delete(id)
		r.worst, r.answered = max(r.worst, time.Since(unmet.since)), r.answered || !isNew
	}
}

func (f *follower) changed(item *observe.Object) {
	if f.monitor.Changed != nil {
		f.monitor.Changed(f.GroupResource(), item)
	}
}

// wrote reports whether the operator's last edit gave a version, or came shortly after it and so has taken it into account.
func (o object) wrote(version uint64) bool {
	const recent = 1 << 20
	return o.written != 0 && o.written-uint32(version) < recent
}

// answer takes a stored write. It ends its object's wait, unless it was sent before the event came.
func (m *Monitor) answer(write *observe.Request) {
	r := m.resources[write.GroupResource()]
	if r == nil {
		return
	}
	id, version := objectmap.IDOf(write.ObjectNamespace(), write.Name), write.Result.Version()
	if known, found := r.objects.Get(id); found && (write.Subresource == "" || write.Subresource == "scale") {
		r.objects.Set(id, object{known.generation, uint32(version)})
	}
	wait, begun := r.waiting.Get(id)
	switch lag := write.Sent.Sub(wait.since); {
	case !begun:
	case lag >= 0:
		r.waiting.Delete(id)
		if lag <= maxLag {
			m.Answered(write.GroupResource(), lag)
		}
		if lag <= maxLag && wait.since.After(m.check.since) {
			r.worst, r.answered = max(r.worst, lag), r.answered || m.condition == ""
		}
	case wait.version == version: // The event of this very write came before its answer.
		r.waiting.Delete(id)
		r.unmet.Delete(id)
	}
}

// excuseWaits takes a write that any version would have failed at. It stops timing that object and its owners.
func (m *Monitor) excuseWaits(write *observe.Request) {
	names := []string{write.TargetName()}
	if sent, err := write.MetadataInBody(); err == nil {
		for _, owner := range sent.OwnerReferences {
			names = append(names, owner.Name)
		}
	}
	for _, r := range m.resources {
		for _, name := range names {
			r.waiting.Delete(objectmap.IDOf(write.ObjectNamespace(), name))
			r.unmet.Delete(objectmap.IDOf(write.ObjectNamespace(), name))
		}
	}
}

package recorder

import (
	"hash/maphash"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/watch"

	"ctrlmesh.dev/ctrlmesh/internal/journal"
	"ctrlmesh.dev/ctrlmesh/proxy/internal/observe"
)

// maxEvents is how many watch events are remembered, and how many versions that the operator's own writes gave.
const maxEvents = 4096

// key tells objects apart by hashes. The empty text has the hash 0.
type key struct{ group, resource, namespace, name uint32 }

var seed = maphash.MakeSeed()

func hash(text string) uint32 {
	if text == "" {
		return 0
	}
	return uint32(maphash.String(seed, text))
}

func keyOf(resource schema.GroupResource, namespace, name string) key {
	return key{hash(resource.Group), hash(resource.Resource), hash(namespace), hash(name)}
}

// owns reports whether an object may be the owner that a reference names. An owner is in its dependent's namespace, or in none.
func (k key) owns(w *write) bool {
	return k.name == w.owner.name && k.group == w.owner.group && (k.namespace == w.owner.namespace || k.namespace == 0) && k != w.key
}

type event struct {
	key
	source  *follower
	at      int64
	version uint64
	kind    uint8
}

var eventTypes = []watch.EventType{watch.Added, watch.Modified, watch.Deleted}

// events are the latest that the operator was given, but for those of its first lists.
type events struct {
	ring[event]
	// own has a version at its remainder. An event can come before the answer to its write, so it is looked up only when needed.
	own [maxEvents]uint64
}

func (e *events) noteOwn(version uint64) { e.own[version%maxEvents] = version }

func (e *events) isOwn(of *event) bool { return e.own[of.version%maxEvents] == of.version }

// before returns the last event of a write's object or owner that came before it was sent.
func (e *events) before(w *write) journal.Event {
	sent := w.Time.UnixNano()
	for last := range e.newestFirst {
		if last.at > sent || last.key != w.key && !last.owns(w) {
			continue
		}
		found := journal.Event{Type: string(eventTypes[last.kind]), Resource: last.source.resource, Name: w.Name, Earlier: time.Duration(sent - last.at), Own: e.isOwn(last)}
		if last.key != w.key {
			found.Name = strings.Clone(w.ownerName)
		}
		return found
	}
	return journal.Event{}
}

// foreign counts the events since some time that others caused, and that a test accepts.
func (e *events) foreign(since time.Time, accepts func(key) bool) (count int) {
	for last := range e.newestFirst {
		if last.at < since.UnixNano() {
			break
		}
		if !e.isOwn(last) && accepts(last.key) {
			count++
		}
	}
	return count
}

type follower struct {
	recorder *Recorder
	resource string
	key      key
}

// Opened implements observe.StreamObserver.
func (j *Recorder) Opened(stream *observe.Stream) observe.Follower {
	if !stream.IsWatch() || stream.IsIncidental() {
		return nil
	}
	return &follower{j, stream.GroupResource().String(), keyOf(stream.GroupResource(), "", "")}
}

func (f *follower) Delivered(object *observe.Object) {
	kind := slices.Index(eventTypes, object.Event)
	if object.Initial || kind < 0 {
		return
	}
	e := event{key: f.key, source: f, at: time.Now().UnixNano(), version: object.Version(), kind: uint8(kind)}
	e.namespace, e.name = hash(object.Namespace), hash(object.Name)
	f.recorder.mu.Lock()
	defer f.recorder.mu.Unlock()
	f.recorder.events.add(e)
}

func (*follower) Closed() {}

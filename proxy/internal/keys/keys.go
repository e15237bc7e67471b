// Package keys remembers the keys of the objects that the pod's lists and watches have delivered. The fence needs them
// for writes that do not carry the key, and the view to tell the operator when an object has changed its key.
package keys

import (
	"math"
	"strconv"
	"strings"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/watch"

	"ctrlmesh.dev/ctrlmesh/internal/ownership"
	"ctrlmesh.dev/ctrlmesh/proxy/internal/objectmap"
	"ctrlmesh.dev/ctrlmesh/proxy/internal/wire"
)

// departureMemory is how long an object that has left is remembered, for watches that lag behind the first to see it go.
const departureMemory = 10 * time.Minute

// Store has a Table for each resource with keys. Its zero value is ready to use.
type Store struct {
	mu     sync.Mutex
	tables map[schema.GroupResource]*Table
}

// Table returns a resource's table, which starts afresh when the source of its keys changes.
func (s *Store) Table(resource *ownership.Resource) *Table {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.tables == nil {
		s.tables = map[schema.GroupResource]*Table{}
	}
	name := resource.GroupResource()
	if s.tables[name] == nil || s.tables[name].source != resource.Key {
		s.tables[name] = &Table{source: resource.Key}
	}
	return s.tables[name]
}

// Table is one resource's objects. All of the pod's watches of that resource share it.
type Table struct {
	source ownership.KeySource

	mu        sync.Mutex
	present   objectmap.Map[entry]
	departed  objectmap.Map[departure]
	watches   int
	watched   bool
	nextSweep time.Time
}

type entry struct {
	key     string
	version uint64
	// arrived means that the object came to this shard with that version.
	arrived bool
}

type departure struct {
	// version is the one with which the object left.
	version uint64
	at      time.Time
}

// Key returns the key of an object that the operator has been given.
func (t *Table) Key(namespace, name string) (key ownership.Key, known bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	found, known := t.present.Get(objectmap.IDOf(namespace, name))
	return ownership.Key{From: t.source, Value: found.key}, known
}

// Watching counts a watch as open until the returned function is called.
func (t *Table) Watching() (closed func()) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.watches, t.watched = t.watches+1, true
	return func() {
		t.mu.Lock()
		defer t.mu.Unlock()
		t.watches--
	}
}

// BeginList forgets the objects that were deleted while nothing watched. It marks all as departed, and the list brings
// back those that exist. That needs a list of everything, unless no watch depends on the table.
func (t *Table) BeginList(everything bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	now := time.Now()
	t.sweep(now)
	if t.watches > 0 || t.watched && !everything {
		return
	}
	for object := range t.present.All() {
		if t.watched {
			t.departed.Set(object, departure{math.MaxUint64, now})
		}
	}
	t.present = objectmap.Map[entry]{}
}

// Judge records an object on its way to the operator, and says how to deliver it. reads says whether it is in the view.
func (t *Table) Judge(item wire.Item, key string, reads bool) wire.Verdict {
	t.mu.Lock()
	defer t.mu.Unlock()
	object := objectmap.IDOf(item.Namespace, item.Name)
	known, present := t.present.Get(object)
	left, departed := t.departed.Get(object)
	if !reads && !present && !departed {
		return wire.Drop
	}
	version, _ := strconv.ParseUint(item.ResourceVersion(), 10, 64) // Without one, each counts as the latest.
	latest := version == 0 || present && version >= known.version || !present && (!departed || version >= left.version || left.version == math.MaxUint64)
	if t.departed.Len() > 0 {
		t.sweep(time.Now())
	}
	switch {
	case !reads && !present && version > left.version:
		return wire.Drop // This watch has been told already.
	case !reads:
		if latest {
			t.present.Delete(object)
			t.departed.Set(object, departure{version, time.Now()})
		}
		if item.Event == watch.Modified || item.Event == watch.Deleted {
			return wire.PassAsDeleted
		}
		return wire.Drop
	case item.Event == watch.Deleted:
		if latest {
			t.present.Delete(object)
		}
		return wire.Pass
	}
	arrived := item.Event == watch.Modified && latest && (!present || known.arrived && version == known.version)
	if latest {
		if known.key != key {
			known.key = strings.Clone(key)
		}
		t.departed.Delete(object)
		t.present.Set(object, entry{known.key, version, arrived})
	}
	if arrived {
		return wire.PassAsAdded
	}
	return wire.Pass
}

func (t *Table) sweep(now time.Time) {
	if !now.After(t.nextSweep) {
		return
	}
	t.nextSweep = now.Add(time.Minute)
	for object, left := range t.departed.All() {
		if now.Sub(left.at) > departureMemory {
			t.departed.Delete(object)
		}
	}
}

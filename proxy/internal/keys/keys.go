// Package keys remembers the keys of the objects that the pod's lists and watches have delivered. The fence needs them
// for writes that do not carry the key, and the view to tell the operator when an object has changed its key.
package keys

import (
	"math"
	"strings"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/watch"

	"ctrlmesh.dev/ctrlmesh/internal/ownership"
	"ctrlmesh.dev/ctrlmesh/proxy/internal/objectmap"
	"ctrlmesh.dev/ctrlmesh/proxy/internal/wire"
)

// departureMemory is how long an object that has left is remembered, for watches that lag behind the first to see it go.
const departureMemory = 10 * time.Minute

// unlisted is the version of an object's departure while only a list that has not brought it says that it is gone.
const unlisted = math.MaxUint64

// Table is the objects that the operator holds of one scope. The lists and watches of that scope share it: each is sent the
// same events, whereas under another selector an object comes and goes at other times.
type Table struct {
	source ownership.KeySource

	mu       sync.Mutex
	present  objectmap.Map[entry]
	departed objectmap.Map[departure]
	// watches counts those that are open. watched means that there has been one.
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

// beginList forgets the objects that were deleted while nothing watched. It marks all as departed, and the list brings
// back those that exist. That needs a list of everything, unless no watch depends on the table.
func (t *Table) beginList(everything bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	now := time.Now()
	t.sweep(now)
	if t.watches > 0 || t.watched && !everything {
		return
	}
	for object := range t.present.All() {
		if t.watched {
			t.departed.Set(object, departure{unlisted, now})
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
	version := item.Version() // Without one, each counts as the latest.
	latest := version == 0 || present && version >= known.version || !present && (!departed || version >= left.version || left.version == unlisted)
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
		if left.version == unlisted {
			t.departed.Delete(object)
		}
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

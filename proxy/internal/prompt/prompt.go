// Package prompt tells a write that answers somebody's edit of an owner from one that the operator makes by itself.
package prompt

import (
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/watch"

	"ctrlmesh.dev/ctrlmesh/proxy/internal/objectmap"
	"ctrlmesh.dev/ctrlmesh/proxy/internal/observe"
	"ctrlmesh.dev/ctrlmesh/proxy/internal/request"
)

// How long the operator is taken to be working on an edit: after it was delivered, after the operator's first write to the owner,
// and after a write that has begun to restart or remove something.
const (
	afterDelivery = 2 * time.Minute
	afterAnswer   = 30 * time.Second
	afterEffect   = 30 * time.Minute

	maxObjects = 10_000
)

// Tracker is an observer. It does nothing until it is switched On.
type Tracker struct {
	On atomic.Bool

	mu sync.Mutex
	// changes has one for each resource that has an object of that namespace and name.
	changes objectmap.Map[[]*change]
	swept   time.Time
	// unsure has the resources of which the operator has deleted objects that are not in changes, and until when that counts.
	unsure map[schema.GroupResource]time.Time
}

type change struct {
	resource schema.GroupResource
	until    time.Time
	// edits counts the generations that others wrote. version is that of the last one delivered, or of the operator's own create.
	edits     int
	version   uint64
	delivered time.Time
	// underWay means that a write with an effect has answered it.
	underWay          bool
	deletedByOperator bool
}

// find returns an object's change. With add, it is nil only if there is no room.
func (t *Tracker) find(resource schema.GroupResource, id objectmap.ID, add bool) *change {
	now := time.Now()
	if now.Sub(t.swept) > afterAnswer {
		t.swept = now
		for id, changes := range t.changes.All() {
			if !slices.ContainsFunc(changes, func(c *change) bool { return c.until.After(now) }) {
				t.changes.Delete(id)
			}
		}
	}
	changes, _ := t.changes.Get(id)
	i := slices.IndexFunc(changes, func(c *change) bool { return c.resource == resource })
	switch {
	case i >= 0 && changes[i].until.After(now):
		return changes[i]
	case !add || t.changes.Len() >= maxObjects:
		return nil
	case i < 0:
		i, changes = len(changes), append(changes, nil)
		t.changes.Set(id, changes)
	}
	changes[i] = &change{resource: resource, until: now.Add(afterAnswer)}
	return changes[i]
}

// Changed takes a new object, a new generation or a deletion, as it is delivered.
func (t *Tracker) Changed(resource schema.GroupResource, object *observe.Object) {
	if !t.On.Load() {
		return
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	c := t.find(resource, objectmap.IDOf(object.Namespace, object.Name), true)
	if c == nil || c.version == object.Version() || c.deletedByOperator && object.Event != watch.Added {
		return
	}
	c.edits, c.version, c.delivered, c.deletedByOperator = c.edits+1, object.Version(), time.Now(), false
	if until := c.delivered.Add(afterDelivery); until.After(c.until) {
		c.until = until
	}
}

// Finished implements observe.Observer. The event of a write can come before its answer or after it.
func (t *Tracker) Finished(r *observe.Request) {
	if !t.On.Load() || !r.Stored() || r.IsIncidental() {
		return
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	name, created := r.Name, r.Code == http.StatusCreated && r.Subresource == ""
	if created {
		name = r.Result.Name
	}
	switch c := t.find(r.GroupResource(), objectmap.IDOf(r.ObjectNamespace(), name), created || r.Verb == request.Delete); {
	case r.Verb == request.Delete && c != nil:
		*c = change{resource: c.resource, until: time.Now().Add(afterEffect), deletedByOperator: true}
	case r.IsDelete():
		if t.unsure == nil {
			t.unsure = map[schema.GroupResource]time.Time{}
		}
		t.unsure[r.GroupResource()] = time.Now().Add(afterEffect)
	case c == nil:
	case created:
		c.edits, c.version, c.deletedByOperator = 0, r.Result.Version(), false
	case c.edits > 0 && c.version == r.Result.Version() && c.delivered.After(r.Sent):
		c.edits--
	case !c.underWay && !c.deletedByOperator && time.Until(c.until) > afterAnswer:
		c.until = time.Now().Add(afterAnswer)
	}
}

// DeletedByOperator reports whether the operator has lately deleted an object itself.
func (t *Tracker) DeletedByOperator(resource schema.GroupResource, namespace, name string) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	c := t.find(resource, objectmap.IDOf(namespace, name), false)
	return c != nil && c.deletedByOperator
}

// Question is about one write.
type Question struct {
	// Resource, Namespace and Name are those of its owner. With no Resource, any of that name will do.
	Resource        schema.GroupResource
	Namespace, Name string
	// Deleting says that the owner is being deleted, or is gone. HasEffect says that the write has one.
	Deleting, HasEffect bool
}

// Prompted reports whether the operator is still working on somebody else's edit or deletion of the owner.
func (t *Tracker) Prompted(q Question) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	now := time.Now()
	if q.Deleting && t.unsure[q.Resource].After(now) {
		return false
	}
	changes, _ := t.changes.Get(objectmap.IDOf(q.Namespace, q.Name))
	for _, c := range changes {
		switch {
		case !c.until.After(now) || c.resource != q.Resource && !q.Resource.Empty():
		case c.deletedByOperator && c.resource == q.Resource:
			return false
		case c.edits > 0:
			if q.HasEffect {
				c.until, c.underWay = now.Add(afterEffect), true
			}
			return true
		}
	}
	return q.Deleting
}

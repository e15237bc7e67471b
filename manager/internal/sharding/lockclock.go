package sharding

import (
	"context"
	"sync"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"ctrlmesh.dev/ctrlmesh/internal/election"
	"ctrlmesh.dev/ctrlmesh/internal/podspec"
)

// lockClock times how long locks have gone unchanged. Like leader election it uses this process's own clock, since the
// times in a record come from another machine's.
type lockClock struct {
	mutex sync.Mutex
	seen  map[election.Lock]sighting
}

type sighting struct {
	version string
	since   time.Time
}

func (c *lockClock) unchangedFor(lock election.Lock, version string) time.Duration {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	if c.seen == nil {
		c.seen = map[election.Lock]sighting{}
	}
	if last, ok := c.seen[lock]; !ok || last.version != version {
		c.seen[lock] = sighting{version, time.Now()}
	}
	return time.Since(c.seen[lock].since)
}

func (c *lockClock) forget(lock election.Lock) {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	delete(c.seen, lock)
}

// timeShardLocks notes each renewal as it happens, and starts no reconcile.
func (c *lockClock) timeShardLocks() handler.Funcs {
	type queue = workqueue.TypedRateLimitingInterface[reconcile.Request]
	return handler.Funcs{
		UpdateFunc: func(_ context.Context, e event.UpdateEvent, _ queue) {
			if e.ObjectNew.GetLabels()[podspec.ManagedLabel] == managedLock {
				c.unchangedFor(lockName(e.ObjectNew), e.ObjectNew.GetResourceVersion())
			}
		},
		DeleteFunc: func(_ context.Context, e event.DeleteEvent, _ queue) { c.forget(lockName(e.Object)) },
	}
}

// lockName takes a Lease or a ConfigMap.
func lockName(object client.Object) election.Lock {
	lock := election.Lock{Kind: election.ConfigMap, Namespace: object.GetNamespace(), Name: object.GetName()}
	if _, ok := object.(*coordinationv1.Lease); ok {
		lock.Kind = election.Lease
	}
	return lock
}

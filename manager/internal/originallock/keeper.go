package originallock

import (
	"context"
	"errors"
	"maps"
	"sync"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"ctrlmesh.dev/ctrlmesh/internal/election"
	"ctrlmesh.dev/ctrlmesh/internal/wakeup"
)

const (
	// renewEvery is for the electors that ignore the record's duration, and take a lock that has not changed for their own.
	renewEvery   = 2 * time.Second
	renewTimeout = 5 * time.Second
)

var errLost = errors.New("the lock has another holder")

// Keeper renews the locks that the manager holds, apart from any reconcile, and watches that they stay its own.
type Keeper struct {
	Client client.WithWatch
	// Lost is called with the namespace of the config whose lock is gone or has another holder.
	Lost func(ctx context.Context, namespace string)

	mu    sync.Mutex
	holds map[hold]context.CancelFunc
}

type hold struct {
	// namespace is the config's.
	namespace string
	lock      election.Lock
	holder    string
}

// Keep sets which locks are kept for a namespace's configs, and under which holder. They are kept until ctx ends.
func (k *Keeper) Keep(ctx context.Context, namespace string, holders map[election.Lock]string) {
	k.mu.Lock()
	defer k.mu.Unlock()
	maps.DeleteFunc(k.holds, func(h hold, stop context.CancelFunc) bool {
		unwanted := h.namespace == namespace && holders[h.lock] != h.holder
		if unwanted {
			stop()
		}
		return unwanted
	})
	if k.holds == nil {
		k.holds = map[hold]context.CancelFunc{}
	}
	for lock, holder := range holders {
		if h := (hold{namespace, lock, holder}); k.holds[h] == nil {
			running, stop := context.WithCancel(ctx)
			k.holds[h] = stop
			go k.keep(running, h)
		}
	}
}

// keep goes on after a loss, since the manager may take the lock again under the same name.
func (k *Keeper) keep(ctx context.Context, h hold) {
	for {
		err := k.renew(ctx, h)
		if errors.Is(err, errLost) {
			k.Lost(ctx, h.namespace)
		} else if err != nil && ctx.Err() == nil {
			log.FromContext(ctx).Error(err, "Cannot renew an operator's original lock", "lock", h.lock.String())
		}
		if !wakeup.Sleep(ctx, renewEvery/2) {
			return
		}
	}
}

// renew works until the lock is lost or its watch ends.
func (k *Keeper) renew(ctx context.Context, h hold) error {
	lock, err := Read(ctx, k.Client, h.lock)
	if err != nil {
		return err
	}
	var list client.ObjectList = &coordinationv1.LeaseList{}
	if h.lock.Kind == election.ConfigMap {
		list = &corev1.ConfigMapList{}
	}
	changes, err := k.Client.Watch(ctx, list, client.InNamespace(h.lock.Namespace), client.MatchingFields{metav1.ObjectNameField: h.lock.Name})
	if err != nil {
		return err
	}
	defer changes.Stop()
	ticker := time.NewTicker(renewEvery)
	defer ticker.Stop()
	for err == nil && lock.Holder() == h.holder {
		select {
		case <-ticker.C:
			bounded, cancel := context.WithTimeout(ctx, renewTimeout)
			err = lock.Hold(bounded, k.Client, h.holder)
			cancel()
		case event := <-changes.ResultChan():
			object, ok := event.Object.(client.Object)
			switch {
			case !ok:
				return nil
			case event.Type == watch.Deleted:
				return errLost
			}
			lock, err = parse(h.lock, object)
		}
	}
	if err != nil {
		return err
	}
	return errLost
}

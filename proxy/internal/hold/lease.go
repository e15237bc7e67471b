package hold

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apimachinery/pkg/watch"

	"ctrlmesh.dev/ctrlmesh/internal/holds"
	"ctrlmesh.dev/ctrlmesh/proxy/internal/own"
)

const (
	// leaseTimeout bounds one change of the Lease, with the wait for the manager's answer.
	leaseTimeout = 5 * time.Second
	// watchLife is after how long the Lease is read afresh, in case its watch has gone silent.
	watchLife = 5 * time.Minute
)

// lease follows and changes the holds.State of one breaker.
type lease struct {
	client own.Objects
	name   string
	stop   context.CancelFunc
	// latest is as the watch last said. It is enough for a refusal, and never for a release.
	latest  atomic.Pointer[reading]
	writing sync.Mutex
}

type reading struct {
	state holds.State
	// outdated is closed when there is a later one.
	outdated chan struct{}
}

func followLease(client own.Objects, name string) *lease {
	ctx, stop := context.WithCancel(context.Background())
	l := &lease{client: client, name: name, stop: stop}
	l.latest.Store(&reading{outdated: make(chan struct{})})
	go wait.JitterUntilWithContext(ctx, l.watch, time.Second/2, 1, true)
	return l
}

func (l *lease) watch(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, watchLife)
	defer cancel()
	// If it fails, writes are refused meanwhile, and the breaker's status says so.
	_ = l.client.Watch(ctx, l.name, "", func(_ watch.EventType, object *own.Object) {
		state, _ := holds.Decode(object.GetAnnotations()) // A damaged one has no place, and the manager mends it.
		close(l.latest.Swap(&reading{state, make(chan struct{})}).outdated)
	})
}

// change edits a rule's state by compare-and-swap. edit is not called if the manager has not set the rule up.
func (l *lease) change(ctx context.Context, rule string, edit func(*holds.Rule)) error {
	l.writing.Lock()
	defer l.writing.Unlock()
	for {
		object, err := l.client.Get(ctx, l.name)
		if err != nil {
			return err
		}
		annotations := object.GetAnnotations()
		state, err := holds.Decode(annotations)
		if err != nil || state[rule] == nil {
			return err
		}
		edit(state[rule])
		text := state.Encode()
		if text == annotations[holds.Annotation] {
			return nil
		}
		annotations[holds.Annotation] = text
		object.SetAnnotations(annotations)
		if _, err = l.client.Update(ctx, object); !apierrors.IsConflict(err) {
			return err
		}
		time.Sleep(wait.Jitter(5*time.Millisecond, 4))
	}
}

// changeLater is for a change that no request waits for, and that is safe to lose.
func (l *lease) changeLater(rule string, edit func(*holds.Rule)) {
	go func() {
		ctx, cancel := context.WithTimeout(context.Background(), leaseTimeout)
		defer cancel()
		_ = l.change(ctx, rule, edit)
	}()
}

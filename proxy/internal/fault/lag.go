package fault

import (
	"context"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"

	"ctrlmesh.dev/ctrlmesh/proxy/internal/request"
)

// These bound what one watch holds back. Past them the apiserver is not read, and the lag grows.
const (
	maxDelayedBytes  = 4 << 20
	maxDelayedEvents = 4096
)

// delayed is an event, or the end of the watch.
type delayed struct {
	event   []byte
	err     error
	arrived time.Time
}

func (d delayed) weight() int64 { return int64(min(len(d.event), maxDelayedBytes)) }

// delayEvents has a watch deliver each event a fixed time after it arrived, so that the lag does not add up. That takes a
// goroutine which reads ahead, so it starts only when a fault first hits the watch. ctx is the client's.
func delayEvents(ctx context.Context, events *request.Events, current *atomic.Pointer[lag]) {
	var (
		read  = events.Next
		queue chan delayed
		room  *semaphore.Weighted
	)
	enqueue := func(event []byte, err error) (more bool) {
		item := delayed{slices.Clone(event), err, time.Now()}
		if room.Acquire(ctx, item.weight()) != nil {
			return false
		}
		select {
		case queue <- item:
			return err == nil
		case <-ctx.Done():
			return false
		}
	}
	events.Next = func() ([]byte, error) {
		if queue == nil {
			event, err := read()
			if err != nil || current.Load() == nil {
				return event, err
			}
			queue, room = make(chan delayed, maxDelayedEvents), semaphore.NewWeighted(maxDelayedBytes)
			go func() {
				for enqueue(event, err) {
					event, err = read()
				}
			}()
		}
		select {
		case item := <-queue:
			defer room.Release(item.weight())
			if item.err != nil {
				return nil, item.err
			}
			return item.event, awaitDue(ctx, item.arrived, current)
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

// awaitDue returns when an event is due, which is at once when the fault ends or is deleted.
func awaitDue(ctx context.Context, arrived time.Time, current *atomic.Pointer[lag]) error {
	for l := current.Load(); l != nil; l = current.Load() {
		select {
		case <-time.After(min(time.Until(arrived.Add(l.by)), time.Until(l.until))):
			return nil
		case <-l.replaced:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return nil
}

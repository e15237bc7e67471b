package fault

import (
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

// maxLagged bounds the bytes that one watch holds back. Past it the upstream is not read, and the lag grows.
const maxLagged = 4 << 20

// lagWriter delivers each event a fixed time after it arrived, so that the lag does not add up. Every Write is one
// event. With no lag and nothing held back, it writes straight through.
type lagWriter struct {
	http.ResponseWriter
	lag  *atomic.Pointer[lag]
	left <-chan struct{}

	mu sync.Mutex
	// While queue is not empty, only the goroutine in deliver touches the ResponseWriter.
	queue     []event
	bytes     int
	err       error
	delivered sync.Cond
}

type event struct {
	data    []byte
	arrived time.Time
}

func (w *lagWriter) Write(b []byte) (int, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for w.bytes > maxLagged {
		w.delivered.Wait()
	}
	if w.err != nil {
		return 0, w.err
	}
	if l := w.lag.Load(); len(w.queue) == 0 && (l == nil || time.Now().After(l.until)) {
		return w.ResponseWriter.Write(b)
	}
	w.queue, w.bytes = append(w.queue, event{slices.Clone(b), time.Now()}), w.bytes+len(b)
	if len(w.queue) == 1 {
		go w.deliver(w.queue[0])
	}
	return len(b), nil
}

// FlushError is what http.ResponseController calls.
func (w *lagWriter) FlushError() error {
	w.mu.Lock()
	defer w.mu.Unlock()
	if len(w.queue) > 0 || w.err != nil {
		return w.err
	}
	return http.NewResponseController(w.ResponseWriter).Flush()
}

// deliver runs until the queue is empty.
func (w *lagWriter) deliver(next event) {
	for more := true; more; {
		err := w.await(next.arrived)
		if err == nil {
			_, err = w.ResponseWriter.Write(next.data)
		}
		if err == nil {
			err = http.NewResponseController(w.ResponseWriter).Flush()
		}
		w.mu.Lock()
		w.queue[0] = event{}
		if w.queue, w.bytes = w.queue[1:], w.bytes-len(next.data); err != nil {
			w.queue, w.bytes, w.err = nil, 0, err
		}
		if more = len(w.queue) > 0; more {
			next = w.queue[0]
		}
		w.delivered.Broadcast()
		w.mu.Unlock()
	}
}

// await returns when an event is due, which is at once when the fault ends or is deleted.
func (w *lagWriter) await(arrived time.Time) error {
	for l := w.lag.Load(); l != nil; l = w.lag.Load() {
		select {
		case <-time.After(min(time.Until(arrived.Add(l.by)), time.Until(l.until))):
			return nil
		case <-l.replaced:
		case <-w.left:
			return http.ErrAbortHandler
		}
	}
	return nil
}

// drain waits for the events that are held back, since the ResponseWriter ends with its handler.
func (w *lagWriter) drain() {
	w.mu.Lock()
	defer w.mu.Unlock()
	for len(w.queue) > 0 {
		w.delivered.Wait()
	}
}

package health

import (
	"time"

	"ctrlmesh.dev/ctrlmesh/proxy/internal/objectmap"
)

// waits has the event with which each object's wait began.
type waits struct {
	objectmap.Map[wait]
	nextSweep time.Time
}

type wait struct {
	since   time.Time
	version uint64
}

// begin leaves a wait that has begun as it is.
func (w *waits) begin(id objectmap.ID, version uint64) {
	now := time.Now()
	if now.After(w.nextSweep) {
		w.nextSweep = now.Add(time.Minute)
		for other, wait := range w.All() {
			if now.Sub(wait.since) > maxLag {
				w.Delete(other)
			}
		}
	}
	if _, begun := w.Get(id); !begun && w.Len() < maxWaiting {
		w.Set(id, wait{now, version})
	}
}

// longest counts only the waits that began after a moment.
func (w *waits) longest(after time.Time) (longest time.Duration) {
	for _, wait := range w.All() {
		if wait.since.After(after) {
			longest = max(longest, time.Since(wait.since))
		}
	}
	return longest
}

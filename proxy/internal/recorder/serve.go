package recorder

import (
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"sync/atomic"
	"time"

	"ctrlmesh.dev/ctrlmesh/internal/journal"
)

const (
	maxTaps = 8
	// tapBuffer is how many entries may wait for a tap's reader. Any more are dropped, and counted.
	tapBuffer = 256
	// maxShown is how many fields of one write a tap gets.
	maxShown = 20
)

type tap struct {
	journal.Filter
	entries chan journal.Entry
	dropped atomic.Int64
}

// offer never waits.
func (t *tap) offer(w *write) {
	if !t.Matches(&w.Entry) {
		return
	}
	e := w.Entry
	if t.Diff && w.change != nil {
		for _, field := range w.change.fields[:min(len(w.change.fields), maxShown)] {
			old, updated := field.Shown(e.Resource == "secrets")
			e.Fields = append(e.Fields, journal.Field{Path: field.Path, Old: old, New: updated})
		}
	}
	select {
	case t.entries <- e:
	default:
		t.dropped.Add(1)
	}
}

// ServeRecent serves journal.RecentPath.
func (j *Recorder) ServeRecent(w http.ResponseWriter, r *http.Request) {
	j.mu.Lock()
	recent := j.recent(journal.FilterOf(r.URL.Query()))
	j.mu.Unlock()
	_ = json.NewEncoder(w).Encode(recent) // The reader has left.
}

// ServeTap serves journal.TapPath, until the reader leaves.
func (j *Recorder) ServeTap(w http.ResponseWriter, r *http.Request) {
	t := &tap{Filter: journal.FilterOf(r.URL.Query()), entries: make(chan journal.Entry, tapBuffer)}
	batch, opened := j.open(t)
	if !opened {
		http.Error(w, fmt.Sprintf("this pod has %d taps already", maxTaps), http.StatusTooManyRequests)
		return
	}
	defer j.close(t)
	for encoder := json.NewEncoder(w); ; {
		if dropped := t.dropped.Swap(0); dropped > 0 {
			batch = append(batch, journal.Entry{Time: time.Now(), Dropped: dropped})
		}
		for _, e := range batch {
			_ = encoder.Encode(e) // Flush fails too.
		}
		if http.NewResponseController(w).Flush() != nil {
			return
		}
		select {
		case e := <-t.entries:
			batch = []journal.Entry{e}
		case <-r.Context().Done():
			return
		}
	}
}

func (j *Recorder) open(t *tap) (backlog []journal.Entry, opened bool) {
	j.mu.Lock()
	defer j.mu.Unlock()
	if len(j.taps) == maxTaps {
		return nil, false
	}
	if j.taps = append(j.taps, t); t.Backlog {
		backlog = j.recent(t.Filter).Entries
	}
	return backlog, true
}

func (j *Recorder) close(t *tap) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.taps = slices.DeleteFunc(j.taps, func(other *tap) bool { return other == t })
}

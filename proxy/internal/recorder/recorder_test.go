package recorder_test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"ctrlmesh.dev/ctrlmesh/internal/election"
	"ctrlmesh.dev/ctrlmesh/internal/journal"
)

func TestLoopsAndFightsAreFoundAndClear(t *testing.T) {
	const fast = 20 * time.Millisecond
	for name, c := range map[string]struct {
		pause time.Duration
		step  func(w *world, i int)
		want  string
	}{
		"a timestamp in the status": {fast, func(w *world, _ int) { w.write(databases+"a", "status.at", stamp()) },
			"the operator keeps changing status.at of databases.example.com shop/a, with nobody else's change to answer"},
		"the same, during a pass over thousands in a busy namespace": {fast, func(w *world, i int) {
			w.write(databases+"a", "status.at", stamp())
			if w.write(fmt.Sprint(sets, i), "spec.size", "1"); i%10 == 0 {
				w.store(pods+"busy", "status.n", fmt.Sprint(i))
			}
		}, "the operator keeps changing status.at of databases.example.com shop/a, with nobody else's change to answer"},
		"a list in map order, whose pods restart": {2 * time.Second, func(w *world, i int) {
			w.write(sets+"a", "spec.env", []string{`["a","b"]`, `["b","a"]`}[i%2])
			w.store(sets+"a", "status.revision", stamp())
			w.store(pods+"a-0", "status.at", stamp())
		}, "the operator keeps changing spec.env of statefulsets.apps shop/a, with nobody else's change to answer"},
		"a last-applied text, beside another owner that users edit": {2 * time.Second, func(w *world, i int) {
			w.write(sets+"a", "spec.applied", stamp())
			w.store(sets+"a", "status.observed", fmt.Sprint(i))
			w.store(databases+"b", "spec.size", fmt.Sprint(i))
		}, "the operator keeps changing spec.applied of statefulsets.apps shop/a, with nobody else's change to answer"},
		"an autoscaler": {15 * time.Second, func(w *world, _ int) {
			w.store(sets+"a", "spec.replicas", "5")
			w.write(sets+"a", "spec.replicas", "3")
		},
			"the operator keeps changing spec.replicas of statefulsets.apps shop/a, and another writer changes it back"},
		"a second operator": {fast, func(w *world, _ int) {
			w.store(sets+"a", "spec.replicas", "5")
			w.write(sets+"a", "spec.replicas", "3")
		},
			"the operator keeps changing spec.replicas of statefulsets.apps shop/a, and another writer changes it back"},
		"its creates are deleted": {time.Second, func(w *world, _ int) { w.create(secrets + "a"); w.store(secrets+"a", "", "") },
			"the operator keeps creating secrets shop/a, and another writer deletes it again"},
		"its deletes are made again": {time.Second, func(w *world, _ int) { w.store(secrets+"a", "spec.n", "1"); w.remove(secrets + "a") },
			"the operator keeps deleting secrets shop/a, and another writer creates it again"},
		"it creates and deletes": {time.Second, func(w *world, _ int) { w.create(secrets + "a"); w.remove(secrets + "a") },
			"the operator keeps creating and deleting secrets shop/a"},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				w := newWorld(t)
				found := w.run(110*time.Second, c.pause, func(i int) { c.step(w, i) })
				require.Len(t, found, 1)
				require.Equal(t, c.want, found[0].String())
				require.Equal(t, found, w.run(5*time.Minute, c.pause, func(i int) { c.step(w, i+10_000) }), "it lasts, in the same words")
				require.Less(t, w.reads, 700, "a suspect costs few reads, however fast it changes")
				time.Sleep(70 * time.Second)
				require.Empty(t, w.Findings())
			})
		})
	}
}

func TestOrdinaryWorkIsNoFinding(t *testing.T) {
	for name, c := range map[string]struct {
		pause time.Duration
		step  func(w *world, i int)
	}{
		"leader election": {2 * time.Second, func(w *world, i int) {
			w.pod.Do(http.MethodPut, "/apis/coordination.k8s.io/v1/namespaces/a/leases/lock", "{}", 200, fmt.Sprintf(`{"metadata":{"name":"lock","resourceVersion":"%d"}}`, i+1))
			w.pod.Do(http.MethodPut, "/api/v1/namespaces/a/configmaps/lock", "{}", 200,
				fmt.Sprintf(`{"metadata":{"name":"lock","resourceVersion":"%d","annotations":{%q:"{}"}}}`, i+1, election.RecordAnnotation))
		}},
		"a heartbeat in several writes": {10 * time.Second, func(w *world, _ int) {
			for _, field := range []string{"status.a", "status.b", "status.c", "spec.beat"} {
				w.write(databases+"a", field, stamp())
			}
		}},
		"an object that users toggle": {500 * time.Millisecond, func(w *world, i int) {
			w.store(databases+"a", "spec.size", []string{`"small"`, `"large"`}[i%2])
			w.write(sets+"a", "spec.size", []string{`"small"`, `"large"`}[i%2])
			w.write(databases+"a", "status.ready", "false")
			w.write(databases+"a", "status.ready", "true")
		}},
		"a hash on an object that users edit": {time.Second, func(w *world, i int) {
			w.store(sets+"a", "spec.size", fmt.Sprint(i))
			w.write(sets+"a", "spec.hash", stamp())
		}},
		"a copy of a busy source": {time.Second, func(w *world, _ int) {
			w.store(secrets+"source", "spec.data", stamp())
			w.write(secrets+"copy", "spec.data", stamp())
		}},
		"a first pass": {10 * time.Millisecond, func(w *world, i int) {
			for _, field := range []string{"spec.finalizer", "status.phase", "status.ready"} {
				w.write(fmt.Sprint(databases, i%5000), field, "true")
			}
		}},
		"a rolling update": {time.Second, func(w *world, i int) {
			w.store(sets+"a", "status.ready", fmt.Sprint(2+i%2))
			w.write(sets+"a", "spec.partition", fmt.Sprint(1000-i))
			w.write(databases+"a", "status.ready", fmt.Sprint(2+i%2))
		}},
		"an owner that is made and deleted": {5 * time.Second, func(w *world, _ int) {
			w.store(databases+"a", "spec.size", "1")
			w.write(databases+"a", "spec.finalizer", "true")
			w.create(secrets + "a")
			w.store(databases+"a", "", "")
			w.store(secrets+"a", "", "")
		}},
		"writes that change nothing": {20 * time.Millisecond, func(w *world, _ int) { w.write(sets+"a", "spec.size", "1") }},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				w := newWorld(t)
				require.Empty(t, w.run(4*time.Minute, c.pause, func(i int) { c.step(w, i) }))
			})
		})
	}
}

func TestEntriesSayWhatCameBefore(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newWorld(t)
		w.store(databases+"a", "spec.size", "1")
		w.store(databases+"b", "spec.size", "1")
		time.Sleep(time.Second)
		w.create(sets + "a")
		for range 3 {
			w.write(sets+"a", "spec.made", "true")
		}
		w.remove(sets + "a")
		entries := w.recent(t, journal.Filter{Resource: "statefulsets.apps", Name: "a"}).Entries
		require.Len(t, entries, 3)
		assert.Equal(t, journal.Event{Type: "ADDED", Resource: "databases.example.com", Name: "a", Earlier: time.Second}, entries[0].After)
		assert.True(t, entries[1].After.Own)
		assert.Equal(t, []bool{false, true, false}, []bool{entries[0].Unchanged, entries[1].Unchanged, entries[2].Unchanged})
		assert.Equal(t, 2, entries[1].Repeats)
		assert.Zero(t, w.reads)

		forgotten := time.Now()
		w.run(time.Minute, 10*time.Millisecond, func(i int) { w.write(fmt.Sprint(secrets, i), "spec.n", "1") })
		recent := w.recent(t, journal.Filter{Name: "a"})
		assert.Empty(t, recent.Entries)
		assert.True(t, recent.Since.After(forgotten), "it says how far back it reaches")
	})
}

// slowReader takes nothing until it is released.
type slowReader struct {
	*httptest.ResponseRecorder
	release chan struct{}
}

func (r slowReader) Flush() { <-r.release }

func TestASlowTapDropsAndCountsAndShowsNoSecret(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const writes = 1000
		w, reader := newWorld(t), slowReader{httptest.NewRecorder(), make(chan struct{})}
		go w.ServeTap(reader, httptest.NewRequestWithContext(t.Context(), http.MethodGet, "/"+journal.Filter{Diff: true}.Query(), nil))
		synctest.Wait()
		for i := range writes {
			w.write([]string{secrets, sets}[i%2]+"a", "spec.data", fmt.Sprintf(`"%s-%d"`, []string{"hush", "plain"}[i%2], i))
		}
		close(reader.release)
		synctest.Wait()
		text := reader.Body.String()
		assert.Contains(t, text, "plain-1")
		assert.NotContains(t, text, "hush")
		var got, dropped int64
		for line := range strings.Lines(text) {
			var e journal.Entry
			require.NoError(t, json.Unmarshal([]byte(line), &e))
			if dropped += e.Dropped; e.Dropped == 0 {
				got++
			}
		}
		assert.Positive(t, dropped)
		assert.EqualValues(t, writes, got+dropped)
		assert.NotContains(t, fmt.Sprint(w.recent(t, journal.Filter{})), "plain", "the journal keeps no value")
	})
}

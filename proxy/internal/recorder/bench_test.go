package recorder_test

import (
	"fmt"
	"net/http"
	"runtime"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/watch"

	"ctrlmesh.dev/ctrlmesh/proxy/internal/observe/observetest"
	"ctrlmesh.dev/ctrlmesh/proxy/internal/recorder"
)

// BenchmarkJournal gives the time that the journal adds to one write with its event, and all that it keeps, after a write to each of
// so many objects. The time is that with the journal less that without, in alternating rounds.
func BenchmarkJournal(b *testing.B) {
	for _, count := range []int{100, 100_000} {
		b.Run(fmt.Sprint(count), func(b *testing.B) {
			heap := func() float64 {
				var stats runtime.MemStats
				runtime.GC()
				runtime.ReadMemStats(&stats)
				return float64(stats.HeapAlloc) / (1 << 20)
			}
			empty := heap()
			kept := recorder.New()
			sides := []*observetest.Pod{observetest.New(b, kept), observetest.New(b)}
			var took [2]time.Duration
			writes := 0
			for b.Loop() {
				for range 100 {
					for side, pod := range sides {
						start := time.Now()
						writeMany(pod, writes, 1000, count)
						took[side] += time.Since(start)
					}
					writes += 1000
				}
			}
			b.ReportMetric(float64((took[0]-took[1]).Nanoseconds())/1000/float64(writes), "added-µs")
			b.ReportMetric(heap()-empty, "kept-MiB")
			runtime.KeepAlive(sides)
		})
	}
}

func writeMany(pod *observetest.Pod, from, writes, objects int) {
	events := pod.Watch("/apis/apps/v1/statefulsets?watch=true&resourceVersion=1")
	for i := from; i < from+writes; i++ {
		name := fmt.Sprint("an-object-with-a-usual-name-", i%objects)
		object := fmt.Sprintf(`{"metadata":{"namespace":"shop","name":%q,"resourceVersion":"%d"}}`, name, i+2)
		pod.Do(http.MethodPatch, sets+name, "{}", http.StatusOK, object)
		events.Deliver(watch.Modified, object)
	}
}

package view

import (
	"context"
	"fmt"
	"runtime"
	"testing"

	"k8s.io/apimachinery/pkg/watch"

	"ctrlmesh.dev/ctrlmesh/internal/ledger"
	"ctrlmesh.dev/ctrlmesh/internal/ownership"
	"ctrlmesh.dev/ctrlmesh/proxy/internal/health"
	"ctrlmesh.dev/ctrlmesh/proxy/internal/keys"
	"ctrlmesh.dev/ctrlmesh/proxy/internal/load"
	"ctrlmesh.dev/ctrlmesh/proxy/internal/metrics"
	"ctrlmesh.dev/ctrlmesh/proxy/internal/observe/observetest"
	"ctrlmesh.dev/ctrlmesh/proxy/internal/request"
)

func liveHeap() int {
	runtime.GC()
	var memory runtime.MemStats
	runtime.ReadMemStats(&memory)
	return int(memory.HeapAlloc)
}

// BenchmarkKeyMemory passes watch events through all that the sidecar does with them, and reads the live heap. Each object
// has a key of its own. The figures are in whole bytes.
func BenchmarkKeyMemory(b *testing.B) {
	resource := ownership.Resource{Resource: "secrets", ByName: true, Key: ownership.KeySource{Label: "parent"}}
	for _, objects := range []int{20_000, 200_000} {
		b.Run(fmt.Sprint(objects), func(b *testing.B) {
			meter, monitor := &load.Meter{}, &health.Monitor{}
			pod := observetest.New(b, meter, monitor)
			pod.Lead(resource)
			meter.State, monitor.State = pod.State, pod.State
			f := &Filter{
				State: pod.State, Keys: &keys.Store{}, Namespaces: func(context.Context) *ledger.Namespaces { return &ledger.Namespaces{} },
				Filtered: func(*request.Info) *metrics.Counter {
					return new(metrics.Counter)
				},
			}
			stream := pod.Watch("/api/v1/secrets?watch=1", f.Stage)
			send := func(event watch.EventType, firstVersion int) int {
				for i := range objects {
					stream.Deliver(event, fmt.Sprintf(`{"metadata":{"name":"orders-database-%[1]d-config","namespace":"production",`+
						`"generation":1,"resourceVersion":"%d","labels":{"parent":"orders-database-%[1]d"}}}`, i, firstVersion+i))
				}
				return liveHeap()
			}
			before := liveHeap()
			b.ReportMetric(float64((send("ADDED", 1)-before)/objects), "B/object")
			b.ReportMetric(float64((send("DELETED", objects+1)-before)/objects), "B/deleted-object")
			runtime.KeepAlive(stream)
		})
	}
}

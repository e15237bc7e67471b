package view

import (
	"fmt"
	"runtime"
	"testing"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/stretchr/testify/require"

	"ctrlmesh.dev/ctrlmesh/internal/ownership"
	"ctrlmesh.dev/ctrlmesh/proxy/internal/health"
	"ctrlmesh.dev/ctrlmesh/proxy/internal/keys"
	"ctrlmesh.dev/ctrlmesh/proxy/internal/load"
	"ctrlmesh.dev/ctrlmesh/proxy/internal/request"
	"ctrlmesh.dev/ctrlmesh/proxy/internal/wire"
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
	layout := &ownership.Layout{Shards: []ownership.Shard{{Name: "0", Keys: []string{"*"}}}}
	resource := &ownership.Resource{ByName: true, Key: ownership.KeySource{Label: "parent"}}
	for _, objects := range []int{20_000, 200_000} {
		b.Run(fmt.Sprint(objects), func(b *testing.B) {
			f := &Filter{
				Keys: &keys.Store{}, Load: &load.Meter{}, Health: &health.Monitor{Leading: func() bool { return true }},
				Filtered: func(*request.Info) prometheus.Counter {
					return prometheus.NewCounter(prometheus.CounterOpts{Name: "dropped"})
				},
			}
			info := &request.Info{}
			info.IsResourceRequest, info.Verb = true, request.Watch
			filter := wire.EventFilter{Keep: f.newJudge(info, layout.View("0"), resource).keep}
			send := func(event string, firstVersion int) int {
				for i := range objects {
					passed, err := filter.Filter(wire.JSON, fmt.Appendf(nil, `{"type":%q,"object":{"metadata":{"name":"orders-database-%[2]d-config","namespace":"production",`+
						`"generation":1,"resourceVersion":"%d","labels":{"parent":"orders-database-%[2]d"}}}}`, event, i, firstVersion+i))
					require.NoError(b, err)
					require.NotNil(b, passed)
				}
				return liveHeap()
			}
			before := liveHeap()
			b.ReportMetric(float64((send("ADDED", 1)-before)/objects), "B/object")
			b.ReportMetric(float64((send("DELETED", objects+1)-before)/objects), "B/deleted-object")
			runtime.KeepAlive(filter)
		})
	}
}

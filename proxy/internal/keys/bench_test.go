package keys

import (
	"fmt"
	"runtime"
	"testing"

	"github.com/stretchr/testify/require"

	"ctrlmesh.dev/ctrlmesh/internal/ownership"
	"ctrlmesh.dev/ctrlmesh/proxy/internal/wire"
)

func liveHeap() float64 {
	runtime.GC()
	var memory runtime.MemStats
	runtime.ReadMemStats(&memory)
	return float64(memory.HeapAlloc)
}

// BenchmarkKeyMemory passes watch events through the filter, each object with a key of its own, and reads the live heap.
func BenchmarkKeyMemory(b *testing.B) {
	for _, objects := range []int{10_000, 100_000} {
		b.Run(fmt.Sprint(objects), func(b *testing.B) {
			resource := &ownership.Resource{Key: ownership.KeySource{Label: "parent"}}
			table := new(Store).Table(resource)
			filter := wire.EventFilter{Keep: func(item wire.Item) wire.Verdict { return table.Judge(item, resource.Key.Read(item).Value, true) }}
			send := func(event string, firstVersion int) float64 {
				for i := range objects {
					_, err := filter.Filter(wire.JSON, fmt.Appendf(nil, `{"type":%q,"object":{"metadata":{"name":"orders-database-%[2]d-config","namespace":"production",`+
						`"resourceVersion":"%d","labels":{"parent":"orders-database-%[2]d"}}}}`, event, i, firstVersion+i))
					require.NoError(b, err)
				}
				return liveHeap()
			}
			before := liveHeap()
			b.ReportMetric((send("ADDED", 1)-before)/float64(objects), "B/object")
			b.ReportMetric(float64(int((send("DELETED", objects+1)-before)/float64(objects))), "B/deleted-object")
			runtime.KeepAlive(table)
		})
	}
}

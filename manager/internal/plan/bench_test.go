package plan

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"
)

// BenchmarkPlan times one pass, reading and writing the ledger included, at rest and as a reshard begins.
func BenchmarkPlan(b *testing.B) {
	for _, size := range []struct{ shards, pods int }{{3, 9}, {64, 500}} {
		w := newWorld(b, 0)
		// With its suffix, the name is as long as a UID.
		w.deploy("widget-operator-with-a-long-name", "v1", size.pods)
		w.config = newConfig(int32(size.shards))
		goLive(w)
		w.until("it is served", w.served)
		for _, phase := range []string{"rest", "reshard"} {
			b.Run(fmt.Sprintf("shards=%d/pods=%d/%s", size.shards, size.pods, phase), func(b *testing.B) {
				var stored string
				for b.Loop() {
					var err error
					stored, err = Make(w.snapshot(), w.now).Ledger.Encode()
					require.NoError(b, err)
				}
				b.ReportMetric(float64(len(stored))/1024, "ledger-KiB")
			})
			w.config.Spec.Root.Shards--
		}
	}
}

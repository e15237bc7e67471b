package load

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/watch"

	"ctrlmesh.dev/ctrlmesh/internal/ownership"
)

func TestMeterFindsTheHeavyAmongMany(t *testing.T) {
	var meter Meter
	view, start := (&ownership.Layout{}).View("0"), time.Now()
	require.Nil(t, meter.Report(start))
	first, second := meter.Begin(view, Scope{}, true, true), meter.Begin(view, Scope{}, true, true)
	for i := range 10_000 {
		for _, stream := range []*Stream{first, second} {
			stream.Count(watch.Added, ownership.Unit{Name: fmt.Sprint("small-", i)})
			stream.Count(watch.Modified, ownership.Unit{Name: "big"})
		}
	}
	first.Count(watch.Deleted, ownership.Unit{Name: "big"})
	meter.CountWrite(ownership.Unit{Name: "big"})

	load := meter.Report(start.Add(time.Minute))
	require.Equal(t, []int64{9_999, 20_001, 1}, []int64{load.Objects, load.EventsPerMinute, load.WritesPerMinute}, "two watches of one scope count once")
	require.Equal(t, "big", load.Heaviest[0].Name)
	require.InDelta(t, 50, load.Heaviest[0].Percent, 2)
	require.LessOrEqual(t, len(meter.weights), maxUnits)

	first.End()
	meter.Begin(view, Scope{}, false, true).Count("", ownership.Unit{Name: "big"})
	require.EqualValues(t, 1, meter.Report(start.Add(2*time.Minute)).Objects, "a new list counts afresh")
}

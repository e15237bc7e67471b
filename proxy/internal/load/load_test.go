package load

import (
	"fmt"
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/watch"

	"ctrlmesh.dev/ctrlmesh/internal/ownership"
	"ctrlmesh.dev/ctrlmesh/proxy/internal/observe/observetest"
)

func TestMeterFindsTheHeavyAmongMany(t *testing.T) {
	var meter Meter
	pod, start := observetest.New(t, &meter), time.Now()
	meter.State = pod.State
	pod.Lead(ownership.Resource{Resource: "pods"})
	require.Nil(t, meter.Report(start))
	in := func(namespace string) string {
		return fmt.Sprintf(`{"metadata":{"name":"a","namespace":%q}}`, namespace)
	}
	first, second := pod.Watch("/api/v1/pods?watch=1"), pod.Watch("/api/v1/pods?watch=1")
	for i := range 10_000 {
		for _, stream := range []*observetest.Watch{first, second} {
			stream.Deliver(watch.Added, in(fmt.Sprint("small-", i)))
			stream.Deliver(watch.Modified, in("big"))
		}
	}
	first.Deliver(watch.Deleted, in("big"))
	pod.Do(http.MethodPatch, "/api/v1/namespaces/big/pods/a", "{}", http.StatusOK, in("big"))
	pod.Do(http.MethodPatch, "/api/v1/namespaces/big/secrets/unlisted", "{}", http.StatusOK, in("big"))

	load := meter.Report(start.Add(time.Minute))
	require.Equal(t, []int64{9_999, 20_001, 1}, []int64{load.Objects, load.EventsPerMinute, load.WritesPerMinute}, "two watches of one scope count once")
	require.Equal(t, "big", load.Heaviest[0].Name)
	require.InDelta(t, 50, load.Heaviest[0].Percent, 2)
	require.LessOrEqual(t, len(meter.weights), maxUnits)

	require.NoError(t, first.Close())
	pod.Do(http.MethodGet, "/api/v1/pods", "", http.StatusOK, `{"items":[`+in("big")+`]}`)
	require.EqualValues(t, 1, meter.Report(start.Add(2*time.Minute)).Objects, "a new list counts afresh")
}

package health

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"ctrlmesh.dev/ctrlmesh/internal/ownership"
	"ctrlmesh.dev/ctrlmesh/proxy/internal/request"
	"ctrlmesh.dev/ctrlmesh/proxy/internal/wire"
)

type answerWith int

func (code answerWith) RoundTrip(*http.Request) (*http.Response, error) {
	return request.Respond(int(code), "", nil), nil
}

func TestLagAndFailures(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var lags []time.Duration
		m := &Monitor{Leading: func() bool { return true }, Changed: func() {}, Answered: func(_ schema.GroupResource, lag time.Duration) { lags = append(lags, lag) }}
		m.Check(7, "")
		time.Sleep(time.Second)
		defer m.Check(0, "")
		stream := m.Begin((&ownership.Layout{}).View("0"), schema.GroupResource{Resource: "pods"}, true, true)
		filter := wire.EventFilter{Keep: func(item wire.Item) wire.Verdict { stream.Note(item); return wire.Pass }, Bookmark: stream.EndInitial}
		status := ""
		event := func(kind, name string, generation int) {
			_, err := filter.Filter(wire.JSON, fmt.Appendf(nil, `{"type":%q,"object":{"metadata":{"generation":%d,"name":%q,"namespace":"n"},"spec":{},"status":{"conditions":[%s]}}}`, kind, generation, name, status))
			require.NoError(t, err)
		}
		write := func(path string, code int) {
			r := httptest.NewRequest(http.MethodPatch, "/api/v1/namespaces/n/"+path, nil)
			info, err := request.Parse(r)
			require.NoError(t, err)
			resp, err := m.Stage(r.WithContext(request.With(r.Context(), info)), answerWith(code))
			require.NoError(t, err)
			require.NoError(t, resp.Body.Close())
		}
		lagAfter := func(wait time.Duration) time.Duration {
			time.Sleep(wait)
			synctest.Wait()
			return m.Report().Lag["pods"]
		}
		event("ADDED", "old", 1)
		event("BOOKMARK", "", 0)
		event("MODIFIED", "old", 1)
		write("pods/old", http.StatusOK)
		event("MODIFIED", "old", 2)
		require.Zero(t, lagAfter(time.Minute), "neither the first list, a status nor the operator's own edit waits for an answer")
		event("ADDED", "gone", 1)
		event("DELETED", "gone", 1)
		require.Zero(t, lagAfter(time.Minute))

		event("MODIFIED", "old", 3)
		write("pods/old/status", http.StatusForbidden)
		write("events/e", http.StatusForbidden)
		require.Equal(t, 10*time.Second, lagAfter(10*time.Second).Round(5*time.Second))
		write("pods/old/status", http.StatusConflict)
		require.Equal(t, 10*time.Second, lagAfter(time.Minute))
		require.Equal(t, []time.Duration{10 * time.Second}, lags)
		require.Equal(t, []int64{7, 3, 1}, []int64{m.Report().Check, m.Report().Writes, m.Report().FailedWrites})

		m.Check(7, "Ready")
		time.Sleep(time.Second)
		status = `{"type":"Other","status":"True"},{"observedGeneration":3,"status":"True","type":"Ready"}`
		event("MODIFIED", "old", 4)
		write("pods/old/status", http.StatusOK)
		require.Equal(t, 9*time.Second, lagAfter(9*time.Second), "it was Ready for an earlier generation")
		status = `{"observedGeneration":4,"status":"True","type":"Ready"}`
		event("MODIFIED", "old", 4)
		require.Equal(t, 9*time.Second, lagAfter(time.Minute))

		for i := range maxObjects + 10 {
			event("ADDED", fmt.Sprint(i), 1)
		}
		require.Equal(t, []int{maxObjects, maxWaiting}, []int{stream.resource.objects.Len(), stream.resource.waiting.Len()})
		m.Check(8, "")
		require.Zero(t, lagAfter(time.Minute), "a new check starts afresh")
	})
}

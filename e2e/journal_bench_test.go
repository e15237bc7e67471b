//go:build e2e

package e2e

import (
	"fmt"
	"net/http"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"ctrlmesh.dev/ctrlmesh/e2e/internal/audit"
)

// BenchmarkThrottledLoop compares three spans of 40 s in one operator with two workers: with no loop, with a loop, and with that loop under a
// Throttle of scope Object. It counts the loop's stored writes, and takes the median time from an edit of another object to its status.
func BenchmarkThrottledLoop(b *testing.B) {
	const span = 40 * time.Second
	q := newRestless(b, "calm", "none")
	q.Run("restless")
	edited, resource := &q.Databases()[0], "databases"
	measure := func() (writes int, lag time.Duration) {
		before := len(q.Writes(q.Namespace, resource))
		var lags []time.Duration
		for start := time.Now(); time.Since(start) < span; time.Sleep(200 * time.Millisecond) {
			sent := time.Now()
			require.NoError(b, q.Client.Patch(b.Context(), edited, client.RawPatch(types.MergePatchType, fmt.Appendf(nil, `{"spec":{"at":"%d"}}`, sent.UnixNano()))))
			for seen := ""; seen != fmt.Sprint(edited.GetGeneration()); seen, _, _ = unstructured.NestedString(edited.Object, "status", "observedGeneration") {
				require.NoError(b, q.Client.Get(b.Context(), client.ObjectKeyFromObject(edited), edited))
			}
			lags = append(lags, time.Since(sent))
		}
		slices.Sort(lags)
		loops := slices.DeleteFunc(q.Writes(q.Namespace, resource)[before:], func(r audit.Request) bool { return r.Name != q.Name("loop") || r.Code != http.StatusOK })
		return len(loops), lags[len(lags)/2]
	}
	_, calm := measure()
	q.Apply("tenant-0", q.Database("tenant-0", q.Name("loop"), "habit: stamp"))
	free, _ := measure()
	q.Apply(q.Namespace, `{apiVersion: ctrlmesh.dev/v1alpha1, kind: CircuitBreaker, metadata: {name: calm}, spec: {selector: {matchLabels: {app: quirks}}, rules: [
		{name: loops, match: {resources: [{verbs: [update, patch]}]}, action: Throttle, scope: Object, rate: {requests: 1, interval: 2s, burst: 1000}}]}}`)
	_, err := q.Kubectl("wait", "--namespace", q.Namespace, "circuitbreaker/calm", "--for=jsonpath={.status.rules[0].lastRefused}", "--timeout=4m")
	require.NoError(b, err)
	throttled, lag := measure()
	b.ReportMetric(float64(free)/float64(throttled), "fewer-writes")
	b.ReportMetric(float64(lag)/float64(calm), "lag-ratio")
	b.Logf("%d writes fell to %d; lag %s with no loop and %s beside the throttled one", free, throttled, calm, lag)
}

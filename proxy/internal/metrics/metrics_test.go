package metrics

import (
	"fmt"
	"maps"
	"math"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
	"time"

	dto "github.com/prometheus/client_model/go"
	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"ctrlmesh.dev/ctrlmesh/internal/state"
	"ctrlmesh.dev/ctrlmesh/proxy/internal/observe"
	"ctrlmesh.dev/ctrlmesh/proxy/internal/request"
)

// scrape reads the answer with Prometheus's own parser.
func scrape(t *testing.T, handler http.Handler) map[string]*dto.MetricFamily {
	answer := httptest.NewRecorder()
	handler.ServeHTTP(answer, httptest.NewRequest(http.MethodGet, "/metrics", nil))
	require.Equal(t, expfmt.TypeTextPlain, expfmt.ResponseFormat(answer.Header()).FormatType())
	parser := expfmt.NewTextParser(model.LegacyValidation)
	families, err := parser.TextToMetricFamilies(answer.Body)
	require.NoError(t, err)
	return families
}

func TestAScrapeHasTypesHelpAndTheUsualMetrics(t *testing.T) {
	metrics := New(state.New(time.Now))
	metrics.Lag(schema.GroupResource{Resource: "pods"}, 70*time.Millisecond)
	families := scrape(t, metrics.Handler())
	require.Contains(t, families, lag.Name)
	assert.Equal(t, lag.Help, families[lag.Name].GetHelp())
	counts := map[float64]uint64{}
	for _, bucket := range families[lag.Name].GetMetric()[0].GetHistogram().GetBucket() {
		counts[bucket.GetUpperBound()] = bucket.GetCumulativeCount()
	}
	assert.Len(t, counts, len(lagBuckets)+1)
	assert.Equal(t, []uint64{0, 1, 1}, []uint64{counts[.05], counts[.1], counts[math.Inf(1)]})
	assert.Equal(t, dto.MetricType_COUNTER, families[ackFailed.Name].GetType())
	assert.Equal(t, dto.MetricType_GAUGE, families[rulesValid.Name].GetType())
	assert.NotContains(t, families, leading.Name, "the pod is not sharded")
	assert.Subset(t, slices.Collect(maps.Keys(families)), []string{"go_goroutines", "go_memstats_heap_inuse_bytes", "process_cpu_seconds_total"})
}

func FuzzALabelsValueStaysText(f *testing.F) {
	for _, value := range []string{"", `"`, `\`, `\"`, `a",b="c`, "}{", "two\nlines", "# HELP " + leading.Name + "\n", "é"} {
		f.Add(value)
	}
	f.Fuzz(func(t *testing.T, value string) {
		value = strings.ToValidUTF8(value, "") // Values come from JSON, or have passed plain.
		families := scrape(t, New(state.New(time.Now)).Handler(func(into *Set) { leading.Gauge(into, value).Set(1) }))
		require.Len(t, families[leading.Name].GetMetric(), 1)
		assert.Equal(t, value, families[leading.Name].GetMetric()[0].GetLabel()[0].GetValue())
	})
}

func TestCardinalityIsBounded(t *testing.T) {
	metrics := New(state.New(time.Now))
	chain := request.Chain(http.NewFileTransport(http.Dir(t.TempDir())), observe.Stage(state.New(time.Now), metrics))
	send := func(method, path string) {
		r := httptest.NewRequest(method, path, nil)
		info, err := request.Parse(r)
		require.NoError(t, err)
		resp, err := chain.RoundTrip(r.WithContext(request.With(r.Context(), info)))
		require.NoError(t, err)
		require.NoError(t, resp.Body.Close())
	}
	send(http.MethodGet, "/api/v1/%ff/a")
	const rounds = 3 * MaxResources
	for i := range rounds {
		send(http.MethodGet, fmt.Sprintf("/apis/g%d/v1/namespaces/n%d/r%d/name%d", i, i, i, i))
		send(fmt.Sprint("METHOD", i), fmt.Sprint("/path", i))
	}
	var counted float64
	for name, family := range scrape(t, metrics.Handler()) {
		if !strings.HasPrefix(name, "ctrlmesh_") {
			continue
		}
		assert.LessOrEqual(t, len(family.GetMetric()), MaxResources+1, family.GetName())
		for _, metric := range family.GetMetric() {
			counted += metric.GetCounter().GetValue()
		}
	}
	assert.EqualValues(t, 2*rounds+1, counted)
}

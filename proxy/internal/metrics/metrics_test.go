package metrics

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"ctrlmesh.dev/ctrlmesh/internal/state"
	"ctrlmesh.dev/ctrlmesh/proxy/internal/observe"
	"ctrlmesh.dev/ctrlmesh/proxy/internal/request"
)

func TestCardinalityIsBounded(t *testing.T) {
	registry := prometheus.NewRegistry()
	metrics := New(registry, Source{Shard: func() string { return "0" }, Leading: func() bool { return true }})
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
	families, err := registry.Gather()
	require.NoError(t, err)
	var counted float64
	for _, family := range families {
		assert.LessOrEqual(t, len(family.GetMetric()), MaxResources+1, family.GetName())
		for _, metric := range family.GetMetric() {
			counted += metric.GetCounter().GetValue()
		}
	}
	assert.EqualValues(t, 2*rounds+1, counted)
}

package dryrun

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"ctrlmesh.dev/ctrlmesh/internal/preview"
	"ctrlmesh.dev/ctrlmesh/proxy/internal/request"
)

func TestTheJournalIsBounded(t *testing.T) {
	j := newJournal()
	for i := range 100_000 {
		j.add(preview.Finding{Action: preview.Refuse, Object: preview.Object{Name: fmt.Sprint(i)}})
	}
	require.True(t, j.report.Overflow)
	require.Len(t, j.report.Findings, maxFindings)
}

type accepting struct{}

func (accepting) RoundTrip(*http.Request) (*http.Response, error) { return request.Success(), nil }

// The clock is simulated.
func TestTheRateIsBounded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, start := New(&preview.Spec{}, "ops", "copy"), time.Now()
		r := httptest.NewRequestWithContext(request.With(context.Background(), &request.Info{}), http.MethodGet, "/", nil)
		for range 11 * requestsPerSecond {
			_, err := c.Guard(r, accepting{})
			require.NoError(t, err)
		}
		require.InDelta(t, 10, time.Since(start).Seconds(), 0.1)
	})
}

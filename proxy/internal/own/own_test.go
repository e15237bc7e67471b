package own

import (
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/watch"

	"ctrlmesh.dev/ctrlmesh/internal/election"
)

// The proxy's tests make these calls against a real apiserver. Here are the answers that one seldom gives.
func answering(t *testing.T, code int, body string) Objects {
	token := filepath.Join(t.TempDir(), "token")
	require.NoError(t, os.WriteFile(token, nil, 0o600))
	return Client{Namespace: "ops", TokenFile: token, Send: func(*http.Request) (*http.Response, error) {
		return &http.Response{StatusCode: code, Status: http.StatusText(code), Body: io.NopCloser(strings.NewReader(body))}, nil
	}}.Of(election.Lease)
}

// The clock is simulated.
func TestABusyAPIServerGetsThePauseThatItAsksFor(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		start := time.Now()
		_, err := answering(t, http.StatusTooManyRequests, `{"message":"later","reason":"TooManyRequests","details":{"retryAfterSeconds":3}}`).Get(t.Context(), "a")
		require.True(t, apierrors.IsTooManyRequests(err))
		require.Equal(t, 3*time.Second, time.Since(start))
	})
}

func TestALoadBalancersAnswerIsNoMissingObject(t *testing.T) {
	_, err := answering(t, http.StatusNotFound, "<html>").Get(t.Context(), "a")
	require.EqualError(t, err, "GET /apis/coordination.k8s.io/v1/namespaces/ops/leases/a: Not Found")
	require.False(t, apierrors.IsNotFound(err))
}

func TestAWatchThatBreaksOffIsAnError(t *testing.T) {
	const event = `{"type":"ADDED","object":{"metadata":{"name":"a"}}}`
	for rest, want := range map[string]string{`{"type":"ERROR","object":{"message":"too old"}}`: "too old", event[:20]: "unexpected EOF"} {
		var seen []string
		err := answering(t, http.StatusOK, event+rest).Watch(t.Context(), "a", "", func(_ watch.EventType, object *Object) { seen = append(seen, object.Name) })
		require.EqualError(t, err, want)
		require.Equal(t, []string{"a"}, seen)
	}
}

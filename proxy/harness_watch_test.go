package proxy_test

import (
	"bufio"
	"bytes"
	"crypto/rand"
	"fmt"
	"net/http"
	"testing"

	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"
)

// modify changes the object at a path behind the proxy's back, which sends its watches a MODIFIED event.
func (m *mesh) modify(path string) {
	patch := fmt.Appendf(nil, `{"metadata":{"annotations":{"modified":%q}}}`, rand.Text())
	require.NoError(m.t, m.admin.CoreV1().RESTClient().Patch(types.MergePatchType).AbsPath(path).Body(patch).Do(m.t.Context()).Error())
}

// initialEvents returns what an open watch sends before its first MODIFIED event, in any encoding, and closes it.
// That event marks the end. A short timeoutSeconds would not do: on a busy machine it passes before anything is sent.
func initialEvents(t testing.TB, resp *http.Response) string {
	t.Helper()
	defer func() { _ = resp.Body.Close() }()
	var read []byte
	for stream := bufio.NewReader(resp.Body); ; {
		next, err := stream.ReadByte()
		require.NoError(t, err, "%s sent only: %s", resp.Request.URL, read)
		read = append(read, next)
		if events, ended := bytes.CutSuffix(read, []byte(watch.Modified)); ended {
			return string(events)
		}
	}
}

func next(t *testing.T, w watch.Interface) watch.Event {
	t.Helper()
	var event watch.Event
	await(t, "an event", func() (ok bool) {
		select {
		case event, ok = <-w.ResultChan():
			require.True(t, ok, "the watch ended")
		default:
		}
		return ok
	})
	return event
}

func firstEvent(t *testing.T, resp *http.Response) string {
	require.Equal(t, http.StatusOK, resp.StatusCode)
	line, err := bufio.NewReader(resp.Body).ReadString('\n')
	require.NoError(t, err)
	return line
}

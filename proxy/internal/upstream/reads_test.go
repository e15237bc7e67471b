package upstream

import (
	"context"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// echo answers /WORD with that word, as often as the parameter n says.
type echo struct {
	reads
	server *httptest.Server
	dials  atomic.Int64
}

func newEcho(t *testing.T) *echo {
	e := &echo{server: httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		word := r.URL.Path[1:]
		switch word {
		case "hints":
			w.WriteHeader(http.StatusEarlyHints)
		case "last":
			w.Header().Set("Connection", "close")
		}
		n, _ := strconv.Atoi(r.FormValue("n"))
		_, _ = io.WriteString(w, strings.Repeat(word, n))
		if word == "cut" {
			_ = http.NewResponseController(w).Flush()
			panic(http.ErrAbortHandler)
		}
	}))}
	e.connect = func(ctx context.Context) (net.Conn, error) {
		e.dials.Add(1)
		return new(net.Dialer).DialContext(ctx, "tcp", e.server.Listener.Addr().String())
	}
	t.Cleanup(e.server.Close)
	t.Cleanup(e.closeIdle)
	return e
}

func (e *echo) open(ctx context.Context, word string, n int) (*http.Response, error) {
	r, err := http.NewRequestWithContext(ctx, http.MethodGet, fmt.Sprintf("%s/%s?n=%d", e.server.URL, word, n), nil)
	if err != nil {
		return nil, err
	}
	return e.RoundTrip(r)
}

func (e *echo) get(ctx context.Context, word string, n int) (string, error) {
	resp, err := e.open(ctx, word, n)
	if err != nil {
		return "", err
	}
	defer func() { _ = resp.Body.Close() }()
	body, err := io.ReadAll(resp.Body)
	return string(body), err
}

func TestAConnectionIsReusedOnlyAfterAWholeAnswer(t *testing.T) {
	for _, tt := range []struct {
		word      string
		n         int
		wantErr   error
		wantDials int64
	}{
		{word: "empty", n: 0, wantDials: 1},
		{word: "short", n: 1, wantDials: 1},
		{word: "chunked", n: 10_000, wantDials: 1},
		{word: "hints", n: 1, wantDials: 1},
		{word: "last", n: 1, wantDials: 2},
		{word: "cut", n: 1, wantErr: io.ErrUnexpectedEOF, wantDials: 2},
	} {
		t.Run(tt.word, func(t *testing.T) {
			e := newEcho(t)
			body, err := e.get(t.Context(), tt.word, tt.n)
			require.ErrorIs(t, err, tt.wantErr)
			require.Equal(t, strings.Repeat(tt.word, tt.n), body)
			body, err = e.get(t.Context(), "next", 1)
			require.NoError(t, err)
			require.Equal(t, "next", body)
			require.Equal(t, tt.wantDials, e.dials.Load())
		})
	}
}

func TestIdleConnectionsAreBoundedAndMayHaveDied(t *testing.T) {
	e := newEcho(t)
	var open []*http.Response
	for range maxIdle + 3 {
		resp, err := e.open(t.Context(), "empty", 0)
		require.NoError(t, err)
		open = append(open, resp)
	}
	for _, resp := range open {
		require.NoError(t, resp.Body.Close())
	}
	require.Len(t, e.idle, maxIdle)

	e.server.CloseClientConnections()
	body, err := e.get(t.Context(), "again", 1)
	require.NoError(t, err)
	require.Equal(t, "again", body)
	require.Len(t, e.idle, 1)

	e.idle[0].idleSince = e.idle[0].idleSince.Add(-2 * idleTimeout)
	require.Nil(t, e.take())
}

// Callers leave at any point, and none may ever get a byte that was meant for another.
func TestAnswersAreNeverMixedUp(t *testing.T) {
	e := newEcho(t)
	var callers sync.WaitGroup
	for caller := range uint64(8) {
		callers.Go(func() {
			random := rand.New(rand.NewPCG(caller, 0))
			for i := range 200 {
				word, n := fmt.Sprint("c", caller, "r", i, "."), random.IntN(3000)
				ctx, cancel := context.WithCancel(t.Context())
				cancelled := random.IntN(4) == 0
				if cancelled {
					go cancel()
				}
				if resp, err := e.open(ctx, word, n); err == nil {
					want := strings.Repeat(word, n)
					limit := random.IntN(2*len(want) + 1)
					body, err := io.ReadAll(io.LimitReader(resp.Body, int64(limit)))
					assert.True(t, strings.HasPrefix(want, string(body)), word)
					assert.True(t, err == nil && len(body) == min(limit, len(want)) || err != nil && cancelled, "%s: %v", word, err)
					_ = resp.Body.Close()
				} else {
					assert.True(t, cancelled, "%s: %v", word, err)
				}
				cancel()
			}
		})
	}
	callers.Wait()
	require.Less(t, e.dials.Load(), int64(8*200), "no connection was ever reused")
}

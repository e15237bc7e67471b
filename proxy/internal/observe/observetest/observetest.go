// Package observetest passes made-up requests and events through the observe stage, for the observers' tests.
package observetest

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/watch"

	"ctrlmesh.dev/ctrlmesh/internal/election"
	"ctrlmesh.dev/ctrlmesh/internal/ledger"
	"ctrlmesh.dev/ctrlmesh/internal/ownership"
	"ctrlmesh.dev/ctrlmesh/internal/state"
	"ctrlmesh.dev/ctrlmesh/proxy/internal/observe"
	"ctrlmesh.dev/ctrlmesh/proxy/internal/request"
)

// Pod is a sidecar's state and its first stage.
type Pod struct {
	State *state.State

	t     testing.TB
	stage request.Stage
}

// New returns an unsharded pod. The observers may be given the pod's state afterwards.
func New(t testing.TB, observers ...observe.Observer) *Pod {
	pod := state.New(time.Now)
	return &Pod{State: pod, t: t, stage: observe.Stage(pod, observers...)}
}

// Lead gives the pod the only shard of a layout of some resources, which has no election.
func (p *Pod) Lead(resources ...ownership.Resource) {
	layout := &ownership.Layout{Lock: election.Lock{Kind: election.None}, Resources: resources, Shards: []ownership.Shard{{Name: "0"}}}
	for slot := range ownership.SlotCount {
		layout.Shards[0].Slots = append(layout.Shards[0].Slots, uint8(slot))
	}
	p.State.Apply(&ledger.Ledger{
		Layouts: map[string]*ownership.Layout{"a": layout},
		Pods:    map[string]*ledger.Pod{"pod": {Config: "op", Shard: "0", View: "a", Grant: []string{"a"}}},
	}, "pod")
}

// RoundTripper is a function that answers requests.
type RoundTripper func(*http.Request) (*http.Response, error)

// RoundTrip implements http.RoundTripper.
func (f RoundTripper) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }

// Send passes a request with a JSON body through the stage, and has next answer it.
func (p *Pod) Send(method, path, body string, next RoundTripper) *http.Response {
	r := httptest.NewRequest(method, path, strings.NewReader(body))
	info, err := request.Parse(r)
	require.NoError(p.t, err)
	r = r.WithContext(request.With(r.Context(), info))
	require.Nil(p.t, request.Receive(r))
	resp, err := p.stage(r, next)
	require.NoError(p.t, err)
	return resp
}

// Do is Send with a fixed answer, which it reads.
func (p *Pod) Do(method, path, body string, code int, answer string) {
	resp := p.Send(method, path, body, func(*http.Request) (*http.Response, error) {
		return request.Respond(code, "application/json", []byte(answer)), nil
	})
	read, err := request.ReadAll(resp)
	require.NoError(p.t, err)
	require.Equal(p.t, answer, string(read))
}

// Watch is an open watch.
type Watch struct {
	*request.Events
	t    testing.TB
	next []byte
}

// Watch opens a watch, whose events pass some later stages first.
func (p *Pod) Watch(path string, later ...request.Stage) *Watch {
	w := &Watch{t: p.t}
	source := RoundTripper(func(*http.Request) (*http.Response, error) {
		return &http.Response{StatusCode: http.StatusOK, Body: &request.Events{Closer: http.NoBody, Next: func() ([]byte, error) { return w.next, nil }}}, nil
	})
	w.Events = request.EventsOf(p.Send(http.MethodGet, path, "", request.Chain(source, later...).RoundTrip))
	return w
}

// Deliver sends an event whose object is JSON.
func (w *Watch) Deliver(kind watch.EventType, object string) {
	w.next = fmt.Appendf(nil, `{"type":%q,"object":%s}`, kind, object)
	event, err := w.Next()
	require.NoError(w.t, err)
	require.Equal(w.t, w.next, event)
}

package upstream

import (
	"context"
	"errors"
	"io"
	"net/http"
	"strconv"
	"time"

	"ctrlmesh.dev/ctrlmesh/proxy/internal/request"
	"ctrlmesh.dev/ctrlmesh/proxy/internal/wire"
)

const (
	// longestWatch is when the apiserver ends a watch that has no timeoutSeconds, at the latest.
	longestWatch = time.Hour
	// watchGrace is how long past its timeout a watch may last.
	watchGrace = 10 * time.Second
)

var errOverdue = errors.New("the apiserver did not end the watch at its timeout")

// watch sends a watch, and splits its response into events.
//
// A load balancer can keep a connection open after it has lost the apiserver, and no keep-alive finds that out. So a
// watch that lasts beyond the time at which the apiserver should have ended it is ended here.
func (t *Transport) watch(r *http.Request) (*http.Response, error) {
	ctx, cancel := context.WithCancelCause(r.Context())
	timeout := longestWatch
	if seconds, err := strconv.ParseInt(request.From(ctx).Query.Get("timeoutSeconds"), 10, 32); err == nil && seconds > 0 {
		timeout = time.Duration(seconds) * time.Second
	}
	overdue := time.AfterFunc(timeout+watchGrace, func() { cancel(errOverdue) })

	r = r.Clone(ctx)
	request.AskReadable(r)
	resp, err := t.send(r)
	if cause := context.Cause(ctx); err != nil && errors.Is(cause, request.ErrExpired) {
		resp, err = request.Expired(r, cause.Error()), nil
	} else if err == nil && resp.StatusCode == http.StatusOK {
		resp, err = splitEvents(ctx, resp)
	}
	request.OnClose(resp, func() {
		overdue.Stop()
		cancel(nil)
	})
	return resp, err
}

func splitEvents(ctx context.Context, resp *http.Response) (*http.Response, error) {
	format, body, err := request.Open(resp)
	if err != nil {
		_ = resp.Body.Close()
		return nil, err
	}
	events, ended := wire.NewEvents(format, body), false
	resp.Body = &request.Events{Closer: resp.Body, Format: format, Next: func() ([]byte, error) {
		event, err := events.Next()
		// Nothing that was read after a cancellation may pass.
		switch cause := context.Cause(ctx); {
		case cause == nil:
			return event, err
		case ended || errors.Is(cause, errOverdue):
			return nil, io.EOF
		case errors.Is(cause, request.ErrExpired):
			ended = true
			return request.ExpiredEvent(format, cause.Error())
		default:
			return nil, cause
		}
	}}
	return resp, nil
}

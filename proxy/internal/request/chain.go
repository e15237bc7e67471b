package request

import (
	"errors"
	"io"
	"net/http"
	"slices"
)

// Stage is one step on a request's way to the apiserver. It may answer the request itself, change it, send further
// requests to next, or change the response. As with any http.RoundTripper, an error means that there was no answer.
type Stage func(r *http.Request, next http.RoundTripper) (*http.Response, error)

// Chain returns a RoundTripper that passes each request through the stages, in order, and then to last.
func Chain(last http.RoundTripper, stages ...Stage) http.RoundTripper {
	for _, stage := range slices.Backward(stages) {
		last = link{stage, last}
	}
	return last
}

type link struct {
	stage Stage
	next  http.RoundTripper
}

func (l link) RoundTrip(r *http.Request) (*http.Response, error) { return l.stage(r, l.next) }

// Errors that stages tell each other about.
var (
	// ErrExpired, as the cause of a watch's cancelled context, ends that watch as the apiserver would: between two
	// events, with an ERROR event of code 410 in the stream's own encoding.
	ErrExpired = errors.New("the watch has expired")
	// ErrNotSent marks a failure after which the apiserver has seen nothing of the request.
	ErrNotSent = errors.New("the request was not sent")
	// ErrAbort asks for the client's connection to be broken, with no answer.
	ErrAbort = errors.New("the client gets no answer")
)

// OnClose has done called when a response is over: when its body is closed, or at once if there is none to close.
func OnClose(resp *http.Response, done func()) {
	if resp == nil || resp.StatusCode == http.StatusSwitchingProtocols {
		done()
	} else if watch, ok := resp.Body.(*Events); ok {
		watch.Closer = closeHook{watch.Closer, done}
	} else {
		resp.Body = Body{resp.Body, closeHook{resp.Body, done}}
	}
}

// Body puts a response's body together.
type Body struct {
	io.Reader
	io.Closer
}

type closeHook struct {
	io.Closer
	done func()
}

func (c closeHook) Close() error {
	defer c.done()
	return c.Closer.Close()
}

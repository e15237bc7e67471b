// Package observe is the one stage that sees every finished request and every delivered object, of any resource, and hands
// them to observers. Observers change nothing, and what the stage cannot read it passes on unread.
package observe

import (
	"bytes"
	"compress/gzip"
	"io"
	"net/http"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"ctrlmesh.dev/ctrlmesh/internal/state"
	"ctrlmesh.dev/ctrlmesh/proxy/internal/request"
	"ctrlmesh.dev/ctrlmesh/proxy/internal/wire"
)

// Observer is told of requests. It must not block.
type Observer interface {
	// Finished is called when a request's answer begins.
	Finished(*Request)
}

// StreamObserver is an Observer that also follows lists and watches.
type StreamObserver interface {
	// Opened is called before a stream's first object. It returns nil to leave that stream alone.
	Opened(*Stream) Follower
}

// Follower follows one list or watch.
type Follower interface {
	// Delivered is called for each object on its way to the operator.
	Delivered(*Object)
	Closed()
}

// Request is a request and its answer.
type Request struct {
	*request.Info
	Sent time.Time
	Took time.Duration
	// Code is 0 if the operator got no answer.
	Code int
	// RefusedBy names the part of the mesh that gave the answer, if that was a refusal.
	RefusedBy string
	// Result is the answer to a write that was stored. It has no name if it cannot be read.
	Result wire.Item
	// Unchanged means that the write has left its object as it was.
	Unchanged bool
	// Status is the answer to a request that failed, if that can be read.
	Status metav1.Status
}

// Changes reports whether the request is meant to change an object.
func (r *Request) Changes() bool { return r.IsWrite() && !r.DryRun && !r.IsConnect() }

// Succeeded reports whether the answer is no error.
func (r *Request) Succeeded() bool { return r.Code > 0 && r.Code < http.StatusBadRequest }

// Stored reports whether the request is a write that succeeded.
func (r *Request) Stored() bool { return r.Changes() && r.Succeeded() }

// Stage returns the first stage of the chain, which sees what the operator sees.
func Stage(pod *state.State, observers ...Observer) request.Stage {
	var versions versions
	return func(r *http.Request, next http.RoundTripper) (*http.Response, error) {
		seen := &Request{Info: request.From(r.Context()), Sent: time.Now()}
		latest := versions.of(seen.GroupResource())
		before := latest.Load()
		var stream *Stream
		if seen.IsList() || seen.IsWatch() {
			stream = newStream(seen.Info, pod, observers)
			stream.Request, stream.Next, stream.latest = r, next, latest
		}
		resp, err := next.RoundTrip(r)
		seen.Took = time.Since(seen.Sent)
		if err == nil {
			seen.read(resp)
		}
		if version := seen.Result.Version(); version != 0 {
			seen.Unchanged = version <= before && seen.Code != http.StatusCreated
			latest.raise(version)
		}
		for _, observer := range observers {
			observer.Finished(seen)
		}
		if stream != nil && seen.Code == http.StatusOK {
			stream.follow(resp)
		}
		return resp, err
	}
}

// maxAnswer is the most that is read of the answer to a write. The apiserver stores half as much.
const maxAnswer = 3 << 20

// read takes from an answer what observers need, and leaves it as it came.
func (r *Request) read(resp *http.Response) {
	r.Code, r.RefusedBy = resp.StatusCode, request.RefusedBy(resp)
	if !r.Changes() && (r.Succeeded() || !r.IsList() && !r.IsWatch()) || r.Code == http.StatusSwitchingProtocols || r.Subresource == "token" {
		return
	}
	var raw bytes.Buffer
	raw.Grow(int(min(max(resp.ContentLength, 0), maxAnswer)) + bytes.MinRead)
	_, err := raw.ReadFrom(io.LimitReader(resp.Body, maxAnswer))
	rest := io.Reader(resp.Body)
	if err != nil {
		rest = failedReader{err}
	}
	resp.Body = request.Body{Reader: io.MultiReader(bytes.NewReader(raw.Bytes()), rest), Closer: resp.Body}
	body, contentType := raw.Bytes(), resp.Header.Get("Content-Type")
	if resp.Header.Get("Content-Encoding") == "gzip" {
		unpacked, err := gzip.NewReader(bytes.NewReader(body))
		if err != nil {
			return
		}
		body, _ = io.ReadAll(io.LimitReader(unpacked, maxAnswer)) // The metadata comes first.
	}
	if r.Succeeded() {
		r.Result = wire.Peek(contentType, body)
	} else {
		_ = wire.Decode(contentType, body, &r.Status, r.Status.Unmarshal) // Not every error is a Status.
	}
}

// failedReader hands on the error with which an answer broke off.
type failedReader struct{ err error }

func (f failedReader) Read([]byte) (int, error) { return 0, f.err }

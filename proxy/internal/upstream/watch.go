package upstream

import (
	"compress/gzip"
	"context"
	"errors"
	"io"
	"net/http"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"ctrlmesh.dev/ctrlmesh/proxy/internal/request"
	"ctrlmesh.dev/ctrlmesh/proxy/internal/wire"
)

// Edit returns the event to send in place of the given one, or nil for none.
type Edit func(wire.Format, []byte) ([]byte, error)

// AskReadable changes a request so that the proxy can read its answer. That includes not asking for gzip,
// which would cost the apiserver and the proxy more time than it saves inside a cluster.
func AskReadable(r *http.Request) {
	r.Header.Set("Accept", wire.Negotiate(r.Header.Get("Accept")))
	r.Header.Del("Accept-Encoding")
}

// Open prepares a response for editing, and returns its format and its plain body.
func Open(resp *http.Response) (wire.Format, io.Reader, error) {
	format, err := wire.FormatOf(resp.Header.Get("Content-Type"))
	if err != nil {
		return 0, nil, err
	}
	resp.Header.Del("Content-Length")
	if resp.Header.Get("Content-Encoding") != "gzip" {
		return format, resp.Body, nil
	}
	resp.Header.Del("Content-Encoding")
	body, err := gzip.NewReader(resp.Body)
	return format, body, err
}

// Watch relays a watch with one Write for each whole event, through edit unless that is nil.
// It ends with a 410 event if the request's context is cancelled by request.ErrExpired.
func (c *Client) Watch(w http.ResponseWriter, r *http.Request, edit Edit) {
	AskReadable(r)
	resp, err := c.roundTrip(r)
	if err != nil {
		if cause := context.Cause(r.Context()); errors.Is(cause, request.ErrExpired) {
			Expire(w, r, cause.Error())
		} else {
			c.Fail(w, r, err)
		}
		return
	}
	if resp.StatusCode != http.StatusOK {
		c.Relay(w, r, resp)
		return
	}
	defer func() { _ = resp.Body.Close() }()
	format, body, err := Open(resp)
	if err != nil {
		c.Fail(w, r, err)
		return
	}
	writeHeader(w, resp)
	err = relayEvents(w, r, format, body, edit)
	if cause := context.Cause(r.Context()); errors.Is(cause, request.ErrExpired) {
		writeExpired(w, format, cause.Error())
	} else if err != nil {
		c.abort(r, err)
	}
}

func relayEvents(w http.ResponseWriter, r *http.Request, format wire.Format, body io.Reader, edit Edit) error {
	src := &flushingReader{src: body, flusher: http.NewResponseController(w), dirty: true}
	events, ctx := wire.NewEvents(format, src), r.Context()
	for {
		event, err := events.Next()
		if ctx.Err() != nil {
			return ctx.Err() // Nothing that was read after the cancellation may pass.
		}
		if err == nil && edit != nil {
			event, err = edit(format, event)
		}
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		if event == nil {
			continue
		}
		if _, err := w.Write(event); err != nil {
			return err
		}
		// Some HTTP/1.1 clients parse chunk by chunk, so there an event is a chunk of its own.
		if src.dirty = true; r.ProtoMajor == 1 {
			if err := src.flush(); err != nil {
				return err
			}
		}
	}
}

// flushingReader flushes the response before each read, since that may wait. Events that arrive together leave together.
type flushingReader struct {
	src     io.Reader
	flusher *http.ResponseController
	dirty   bool
}

func (f *flushingReader) Read(b []byte) (int, error) {
	if err := f.flush(); err != nil {
		return 0, err
	}
	return f.src.Read(b)
}

func (f *flushingReader) flush() error {
	if !f.dirty {
		return nil
	}
	f.dirty = false
	return f.flusher.Flush()
}

// Expire answers a watch as the apiserver does when its resourceVersion is too old: with HTTP 200 and one
// ERROR event. Several clients take an HTTP 410 as fatal.
func Expire(w http.ResponseWriter, r *http.Request, message string) {
	preferred, _, _ := strings.Cut(r.Header.Get("Accept"), ",")
	format, err := wire.FormatOf(preferred)
	if err != nil {
		format = wire.JSON
	}
	w.Header().Set("Content-Type", format.WatchContentType())
	w.WriteHeader(http.StatusOK)
	writeExpired(w, format, message)
}

func writeExpired(w http.ResponseWriter, format wire.Format, message string) {
	event, err := format.ErrorEvent(request.Status(http.StatusGone, metav1.StatusReasonExpired, "ctrlmesh: "+message))
	if err != nil {
		panic(http.ErrAbortHandler)
	}
	_, _ = w.Write(event) // A client that has gone needs no answer.
	_ = http.NewResponseController(w).Flush()
}

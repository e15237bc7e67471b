package request

import (
	"errors"
	"io"
	"net/http"
	"strings"
	"sync"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"ctrlmesh.dev/ctrlmesh/proxy/internal/wire"
)

// Events is the body of every successful watch, so that stages see whole events. Such a body is read with Next.
type Events struct {
	io.Closer
	Format wire.Format
	// Next returns one event with its framing, valid until the next call. The error is io.EOF only at an orderly end.
	Next func() ([]byte, error)

	// sending is held while an event is written to the client. send is nil unless Deliver is running.
	sending sync.Mutex
	send    func([]byte) error
}

// Deliver sends each event to the client, until the watch ends.
func (e *Events) Deliver(send func([]byte) error) error {
	setSend := func(send func([]byte) error) {
		e.sending.Lock()
		defer e.sending.Unlock()
		e.send = send
	}
	setSend(send)
	defer setSend(nil)
	for {
		event, err := e.Next()
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err == nil {
			e.sending.Lock()
			err = send(event)
			e.sending.Unlock()
		}
		if err != nil {
			return err
		}
	}
}

// Insert sends one more event, between two of the watch's own, if it is still wanted by then.
func (e *Events) Insert(event []byte, wanted func() bool) {
	e.sending.Lock()
	defer e.sending.Unlock()
	if e.send != nil && wanted() {
		_ = e.send(event) // Deliver meets the same error.
	}
}

// Read makes Events a body. It always fails, since a reader of bytes would cut events in two.
func (*Events) Read([]byte) (int, error) { return 0, errors.New("a watch is read with Next") }

// EventsOf returns a response's events, or nil if it is not a successful watch.
func EventsOf(resp *http.Response) *Events {
	if resp == nil {
		return nil
	}
	events, _ := resp.Body.(*Events)
	return events
}

// Edit passes each event through edit, which returns the event to send in its place, or nil for none.
func (e *Events) Edit(edit func(wire.Format, []byte) ([]byte, error)) {
	next := e.Next
	e.Next = func() ([]byte, error) {
		for {
			event, err := next()
			if err == nil {
				event, err = edit(e.Format, event)
			}
			if event != nil || err != nil {
				return event, err
			}
		}
	}
}

// ExpiredEvent tells a client to list again.
func ExpiredEvent(format wire.Format, message string) ([]byte, error) {
	return format.ErrorEvent(Status(http.StatusGone, metav1.StatusReasonExpired, "ctrlmesh: "+message))
}

// Expired answers a watch as the apiserver does when its resourceVersion is too old: with HTTP 200 and one
// ERROR event. Several clients take an HTTP 410 as fatal.
func Expired(r *http.Request, message string) *http.Response {
	preferred, _, _ := strings.Cut(r.Header.Get("Accept"), ",")
	format, err := wire.FormatOf(preferred)
	if err != nil {
		format = wire.JSON
	}
	sent := false
	next := func() ([]byte, error) {
		if sent {
			return nil, io.EOF
		}
		sent = true
		return ExpiredEvent(format, message)
	}
	return &http.Response{
		StatusCode: http.StatusOK, Header: http.Header{"Content-Type": {format.WatchContentType()}}, ContentLength: -1,
		Body: &Events{Closer: http.NoBody, Format: format, Next: next},
	}
}

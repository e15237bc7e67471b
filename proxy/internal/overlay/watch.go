package overlay

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strconv"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"

	"ctrlmesh.dev/ctrlmesh/proxy/internal/request"
	"ctrlmesh.dev/ctrlmesh/proxy/internal/wire"
)

func (c *call) watch() (*http.Response, error) {
	s, err := c.selection()
	if err != nil {
		return request.BadRequest("cannot read the selector", err), nil
	}
	// The apiserver says whether the operator may watch. From this version it has nothing else to send.
	probe := outgoing{path: c.path(), query: s.query()}
	probe.query["watch"], probe.query["resourceVersion"] = []string{"true"}, []string{"1"}
	resp, err := c.open(probe)
	if err != nil || resp.StatusCode != http.StatusOK && resp.StatusCode != http.StatusGone {
		return resp, err
	}
	_ = resp.Body.Close()

	var initial *listing
	since, resumes := c.info.StartingPoint()
	if !resumes {
		if initial, resp, err = c.beginList(s); initial == nil {
			return resp, err
		}
		since = initial.version
	}
	seconds, _ := strconv.Atoi(c.info.Query.Get("timeoutSeconds")) // Without one, it lasts as long as the copy.
	ctx, cancel := context.WithTimeout(c.r.Context(), cmp.Or(time.Duration(seconds)*time.Second, 24*time.Hour))
	events := make(chan []byte)
	go func() {
		defer close(events)
		send := func(kind watch.EventType, body []byte) {
			select {
			case events <- fmt.Appendf(nil, `{"type":%q,"object":%s}`+"\n", kind, body):
			case <-ctx.Done():
			}
		}
		if initial == nil || c.sendInitial(initial, send) {
			c.sendChanges(ctx, s, since, send)
		}
	}()
	resp = &http.Response{StatusCode: http.StatusOK, Header: http.Header{"Content-Type": {jsonType}}, ContentLength: -1}
	resp.Body = &request.Events{Closer: http.NoBody, Format: wire.JSON, Next: func() ([]byte, error) {
		if event, open := <-events; open {
			return event, nil
		}
		return nil, io.EOF
	}}
	request.OnClose(resp, cancel)
	return resp, nil
}

func (c *call) sendInitial(l *listing, send func(watch.EventType, []byte)) (whole bool) {
	for item, err := range l.objects {
		if err != nil {
			status, _ := json.Marshal(request.Status(http.StatusGone, metav1.StatusReasonExpired, err.Error())) // Strings always encode.
			send(watch.Error, status)
			return false
		}
		send(watch.Added, c.served(item))
	}
	if c.info.IsStreamingList() {
		send(watch.Bookmark, fmt.Appendf(nil, `{"kind":%q,"apiVersion":%q,"metadata":{"resourceVersion":"%d","annotations":{%q:"true"}}}`,
			l.kind, l.apiVersion, l.version, metav1.InitialEventsAnnotationKey))
	}
	return true
}

// sendChanges sends each object's latest state, so a watch that is slow skips those in between.
func (c *call) sendChanges(ctx context.Context, s selection, since uint64, send func(watch.EventType, []byte)) {
	for ctx.Err() == nil {
		c.mu.Lock()
		grown := c.grown
		c.mu.Unlock()
		changed, now := c.changesSince(c.resource(), since)
		for _, e := range changed {
			last := decode(e.last)
			// A client may be waiting to see the delete of an object that it has only just made.
			between := slices.ContainsFunc(e.history, func(r revision) bool { return r.version > since && s.has(last, r) })
			switch was, is := s.has(last, e.at(since)), s.has(last, e.at(now)); {
			case was && is:
				send(watch.Modified, c.served(last))
			case is:
				send(watch.Added, c.served(last))
			case between && !was:
				send(watch.Added, c.served(last))
				fallthrough
			case was:
				send(watch.Deleted, c.served(last))
			}
		}
		since = now
		select {
		case <-grown:
		case <-ctx.Done():
		}
	}
}

// Package labelled lets rules go by the labels of a request's object. One stage offers the labels to the rules. A later
// one makes a write conditional on the version that they were read from, so that no label can change in between.
package labelled

import (
	"fmt"
	"net/http"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"ctrlmesh.dev/ctrlmesh/proxy/internal/request"
	"ctrlmesh.dev/ctrlmesh/proxy/internal/wire"
)

const (
	// maxAttempts bounds how often a write is sent while its object keeps changing.
	maxAttempts = 10
	// noVersion is one that no object has, so a write that names it can only create.
	noVersion = "1"
)

// object is what is known of one request's object.
type object struct {
	r    *http.Request
	next http.RoundTripper
	// asked are the selectors that rules have tried.
	asked []labels.Selector
	look
}

// look is one reading of an object.
type look struct {
	known   bool
	labels  labels.Set
	version string
}

// Offer is the stage before the rules. It reads nothing until a rule asks.
func Offer(r *http.Request, next http.RoundTripper) (*http.Response, error) {
	if info := request.From(r.Context()); info.Name != "" || info.Verb == request.Create {
		info.Labels = &object{r: r, next: next}
	}
	return next.RoundTrip(r)
}

// Match implements request.Labels.
func (o *object) Match(selector labels.Selector) (matches, known bool) {
	if o.asked == nil {
		o.look = o.read()
	}
	o.asked = append(o.asked, selector)
	return selector.Matches(o.labels), o.known
}

func (o *object) read() look {
	info := request.From(o.r.Context())
	if info.Name == "" {
		return inBody(info)
	}
	switch stored, readable, err := request.ReadMetadata(o.r, o.next); {
	case err != nil || !readable:
		return look{}
	case stored != nil:
		return look{known: true, labels: stored.Labels, version: stored.ResourceVersion}
	case info.MayCreate():
		created := inBody(info)
		created.version = noVersion
		return created
	}
	return look{known: true, version: noVersion}
}

func inBody(info *request.Info) look {
	var body metav1.PartialObjectMetadata
	err := wire.Decode(info.ContentType, info.Body, &body, body.Unmarshal)
	return look{known: err == nil, labels: body.Labels}
}

// Hold is the stage after the rules. If the object has changed in a way that none of them minds, it sends the write again.
func Hold(r *http.Request, next http.RoundTripper) (*http.Response, error) {
	info := request.From(r.Context())
	o, _ := info.Labels.(*object)
	if o == nil || o.version == "" || !info.IsWrite() || info.DryRun || info.IsConnect() || info.Verb == request.Create && !info.IsEviction() {
		return next.RoundTrip(r)
	}
	for attempt, judged := 1, o.look; ; attempt++ {
		contentType, body, err := withVersion(info, judged.version)
		if err != nil {
			return request.BadRequest("cannot make the write conditional on its object's labels", err), nil
		}
		if body == nil {
			return next.RoundTrip(r)
		}
		resp, err := next.RoundTrip(request.WithBody(r, contentType, body))
		if err != nil || resp.StatusCode != http.StatusConflict || attempt == maxAttempts {
			return resp, err
		}
		if _, err := request.ReadAll(resp); err != nil {
			return nil, fmt.Errorf("read a conflict: %w", err)
		}
		now := o.read()
		if !now.known || now.version == judged.version || !o.judgedAlike(now) {
			return resp, nil
		}
		judged = now
	}
}

func (o *object) judgedAlike(now look) bool {
	for _, selector := range o.asked {
		if selector.Matches(now.labels) != selector.Matches(o.labels) {
			return false
		}
	}
	return true
}

// Package dryrun is the sidecar's part of a preview. Its guard is the last stage before the apiserver, and sends on
// nothing but reads, reviews and dry runs. It notes what the operator tried.
package dryrun

import (
	"cmp"
	"fmt"
	"net/http"
	"path"
	"slices"
	"sync"

	"golang.org/x/time/rate"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"ctrlmesh.dev/ctrlmesh/internal/preview"
	"ctrlmesh.dev/ctrlmesh/proxy/internal/findings"
	"ctrlmesh.dev/ctrlmesh/proxy/internal/overlay"
	"ctrlmesh.dev/ctrlmesh/proxy/internal/request"
	"ctrlmesh.dev/ctrlmesh/proxy/internal/wire"
)

// requestsPerSecond bounds a copy that loops.
const requestsPerSecond = 300

const jsonType = "application/json"

// Copy is the state of one preview copy.
type Copy struct {
	// Overlay has its writes. Ready is closed once the command has prepared that.
	Overlay *overlay.Overlay
	Ready   chan struct{}

	start   sync.Once
	spec    *preview.Spec
	limiter *rate.Limiter
	journal *journal
	locks   locks
}

// New returns the state of a copy that has done nothing yet.
func New(spec *preview.Spec, namespace, pod string) *Copy {
	c := &Copy{Ready: make(chan struct{}), spec: spec, limiter: rate.NewLimiter(requestsPerSecond, requestsPerSecond), journal: newJournal()}
	c.Overlay = overlay.New(spec, namespace, pod, c.journal.noteActivity)
	return c
}

// Notice is the stage that notices new requests, and drops Events.
func (c *Copy) Notice(r *http.Request, next http.RoundTripper) (*http.Response, error) {
	info := request.From(r.Context())
	if info.IsWrite() && info.IsEvent() {
		return request.Respond(http.StatusOK, jsonType, fmt.Appendf(nil, `{"kind":"Event","apiVersion":%q}`, path.Join(info.APIGroup, info.APIVersion))), nil
	}
	_, held := c.locks.names()
	first := c.journal.noteRequest(info, len(held) > 0)
	resp, err := next.RoundTrip(r)
	if err == nil && (info.IsList() || info.IsWatch()) {
		c.journal.noteRead(info, resp)
	}
	if first && !info.IsWatch() {
		request.OnClose(resp, c.journal.noteActivity) // a long list is work until its end
	}
	if events := request.EventsOf(resp); events != nil && first && info.IsStreamingList() {
		events.Edit(c.journal.noteInitialEvents())
	}
	return resp, err
}

// Guard is the last stage. What it does not know to be harmless, it does not send, and the rest no faster than requestsPerSecond.
func (c *Copy) Guard(r *http.Request, next http.RoundTripper) (*http.Response, error) {
	if err := c.limiter.Wait(r.Context()); err != nil {
		return nil, request.ErrAbort
	}
	info := request.From(r.Context())
	switch {
	case info.IsConnect() || info.Verb == "proxy" || r.Header.Get("Upgrade") != "" && !info.IsWatch():
		return c.untried(info, "a preview opens no connection to a pod, node or Service"), nil
	case r.Method == http.MethodGet || r.Method == http.MethodHead || info.IsQuestion():
		return next.RoundTrip(r)
	case !info.IsWrite():
		return c.untried(info, "a preview sends no "+r.Method+" to "+info.Path), nil
	case !slices.Contains(c.spec.DryRunGroups, info.APIGroup):
		return c.untried(info, "an aggregated API may ignore a dry run, so the "+info.Verb+" was not sent"), nil
	case !info.HonoursDryRun(c.spec.DryRunGroups):
		return c.untried(info, "a "+info.Verb+" of this kind may ignore a dry run, so it was not sent"), nil
	}
	return next.RoundTrip(request.AsDryRun(r))
}

func objectOf(info *request.Info) preview.Object {
	object := preview.Object{Resource: info.GroupResource().String(), Namespace: info.ObjectNamespace(), Name: info.Name}
	if info.Verb == request.Create && info.Name == "" {
		meta, _ := wire.ObjectMeta(info.ContentType, info.Body) // The apiserver will say what is wrong with it.
		object.Name = cmp.Or(meta.Name, meta.GenerateName+"*")
	}
	return object
}

func (c *Copy) untried(info *request.Info, why string) *http.Response {
	c.journal.add(preview.Finding{Action: preview.Untried, Object: objectOf(info), Message: why})
	return request.Refuse(http.StatusForbidden, metav1.StatusReasonForbidden, "ctrlmesh: "+why)
}

// NoteRefusal records a write that the fence has refused.
func (c *Copy) NoteRefusal(info *request.Info, refusal findings.Refusal) {
	c.journal.add(preview.Finding{Action: preview.Refuse, Object: objectOf(info), Message: refusal.Why})
}

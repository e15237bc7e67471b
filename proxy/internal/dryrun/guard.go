// Package dryrun is the sidecar's part of a preview. Its guard is the last stage before the apiserver, and sends on
// nothing but reads, reviews and dry runs. It notes what the operator tried.
package dryrun

import (
	"maps"
	"net/http"
	"net/url"
	"slices"

	"golang.org/x/time/rate"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"ctrlmesh.dev/ctrlmesh/internal/preview"
	"ctrlmesh.dev/ctrlmesh/proxy/internal/findings"
	"ctrlmesh.dev/ctrlmesh/proxy/internal/request"
)

// requestsPerSecond bounds a copy that loops, as one does whose writes never take effect.
const requestsPerSecond = 200

// dryRunSubresources are known to honour a dry run. Eviction is not among them: like a delete, it may take its options
// from its body and ignore those in the URL.
var dryRunSubresources = []string{"", "status", "scale", "finalize", "approval", "ephemeralcontainers", "resize"}

// Copy is the state of one preview copy.
type Copy struct {
	spec    *preview.Spec
	pod     string
	limiter *rate.Limiter
	journal *journal
	locks   locks
}

// New returns the state of a copy that has done nothing yet.
func New(spec *preview.Spec, pod string) *Copy {
	return &Copy{spec: spec, pod: pod, limiter: rate.NewLimiter(requestsPerSecond, requestsPerSecond), journal: newJournal()}
}

// Pace is the stage that bounds the rate of requests, notices new ones, and drops Events.
func (c *Copy) Pace(r *http.Request, next http.RoundTripper) (*http.Response, error) {
	if err := c.limiter.Wait(r.Context()); err != nil {
		return nil, request.ErrAbort
	}
	info := request.From(r.Context())
	if info.IsWrite() && info.IsEvent() {
		return dropEvent(info), nil
	}
	first := c.journal.noteRequest(info)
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

// Guard is the last stage. What it does not know to be harmless, it does not send.
func (c *Copy) Guard(r *http.Request, next http.RoundTripper) (*http.Response, error) {
	info := request.From(r.Context())
	switch {
	case info.IsConnect() || info.Verb == "proxy" || r.Header.Get("Upgrade") != "" && !info.IsWatch():
		return c.untried(info, "a preview opens no connection to a pod, node or Service"), nil
	case r.Method == http.MethodGet || r.Method == http.MethodHead || asksOnly(info):
		return next.RoundTrip(r)
	case !info.IsWrite():
		return c.untried(info, "a preview sends no "+r.Method+" to "+info.Path), nil
	case info.Verb == request.Delete || info.Verb == request.DeleteCollection || info.IsEviction():
		return c.pretendDelete(r, next)
	case !slices.Contains(c.spec.DryRunGroups, info.APIGroup):
		return c.untried(info, "an aggregated API may ignore a dry run, so the "+info.Verb+" was not sent"), nil
	case !slices.Contains(dryRunSubresources, info.Subresource) || info.APIGroup == "" && info.Resource == "bindings":
		return c.untried(info, "a "+info.Verb+" of this kind may ignore a dry run, so it was not sent"), nil
	}
	return c.tryWrite(asDryRun(r), next)
}

// asksOnly is true of reviews and token requests, which are creates that store nothing.
func asksOnly(info *request.Info) bool {
	review := info.APIGroup == "authentication.k8s.io" || info.APIGroup == "authorization.k8s.io"
	token := info.APIGroup == "" && info.Resource == "serviceaccounts" && info.Subresource == "token"
	return info.IsResourceRequest && info.Verb == request.Create && (review || token)
}

// asDryRun also asks for the answer in JSON, which the proxy can compare and every client can read.
func asDryRun(r *http.Request) *http.Request {
	query := url.Values{}
	maps.Copy(query, request.From(r.Context()).Query)
	query.Set("dryRun", metav1.DryRunAll)
	r = r.Clone(r.Context())
	r.URL.RawQuery = query.Encode()
	r.Header.Set("Accept", jsonType)
	r.Header.Del("Accept-Encoding")
	return r
}

func (c *Copy) untried(info *request.Info, why string) *http.Response {
	c.journal.add(preview.Finding{Action: preview.Untried, Object: objectOf(info), Message: why})
	return request.Refuse(http.StatusForbidden, metav1.StatusReasonForbidden, "ctrlmesh: "+why)
}

// NoteRefusal records a write that the fence has refused.
func (c *Copy) NoteRefusal(info *request.Info, refusal findings.Refusal) {
	c.journal.add(preview.Finding{Action: preview.Refuse, Object: objectOf(info), Message: refusal.Why})
}

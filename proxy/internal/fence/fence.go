// Package fence refuses writes to objects that the pod does not own, and keeps count of the writes that it lets
// through. It comes after every stage that can delay a request, so its verdict is fresh when the write is sent.
package fence

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"net/http"
	"time"

	"ctrlmesh.dev/ctrlmesh/internal/ledger"
	"ctrlmesh.dev/ctrlmesh/internal/ownership"
	"ctrlmesh.dev/ctrlmesh/internal/state"
	"ctrlmesh.dev/ctrlmesh/proxy/internal/findings"
	"ctrlmesh.dev/ctrlmesh/proxy/internal/request"
)

// answerTimeout is how long a write waits for its answer: a little more than the apiserver takes to give up.
const answerTimeout = ledger.WriteTimeout + 5*time.Second

// Fence guards the writes of one pod.
type Fence struct {
	State *state.State
	// Refused is told of each write that is fenced off. Its Cause is "" if a handover explains it.
	Refused func(*request.Info, findings.Refusal)
}

// write is a request that has yet to be judged.
type write struct {
	r      *http.Request
	target state.Target
}

// Stage is the fence's place in the chain.
func (f *Fence) Stage(r *http.Request, next http.RoundTripper) (*http.Response, error) {
	if info := request.From(r.Context()); !info.IsWrite() || info.DryRun || info.IsConnect() {
		return next.RoundTrip(r)
	}
	w, refusal, err := f.prepare(r)
	if refusal != nil || err != nil {
		return refusal, err
	}
	if r.Context().Err() != nil {
		return nil, request.ErrAbort // The client gave up while it was delayed, and nothing has been sent.
	}
	begun, verdict := f.State.BeginWrite(w.target)
	if verdict != state.Allowed {
		return f.refuse(w, verdict), nil
	}
	// A cancelled write may land all the same, and nobody would know when. So it runs to its end.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(w.r.Context()), answerTimeout)
	resp, err := next.RoundTrip(w.r.WithContext(ctx))
	begun.End(mayStillLand(resp, err))
	request.OnClose(resp, cancel)
	return resp, err
}

// Screen returns the answer to a request that Stage would not send on now, or nil. It lets a breaker spend nothing on it.
func (f *Fence) Screen(r *http.Request) *http.Response {
	if info := request.From(r.Context()); info == nil || !info.IsWrite() || info.DryRun || info.IsConnect() {
		return nil
	}
	w, refusal, err := f.prepare(r)
	if refusal != nil || err != nil {
		return refusal // Stage will meet the same error.
	}
	if verdict := f.State.Judge(w.target); verdict != state.Allowed {
		return f.refuse(w, verdict)
	}
	return nil
}

// prepare finds out what a write is for. With a response, it is not to be sent.
func (f *Fence) prepare(r *http.Request) (w write, refusal *http.Response, err error) {
	info, access := request.From(r.Context()), f.State.Snapshot().Access
	w = write{r, state.Target{
		Resource: info.GroupResource(), Object: ownership.Object{Namespace: info.ObjectNamespace(), Name: info.Name},
		Lock: info.Lock, Incidental: info.IsIncidental(),
	}}
	if access == nil || info.Lock {
		return w, nil, nil
	}
	if !access.Fenced(w.target.Resource) {
		refusal, err = f.guardUnlisted(w, access.View)
		return w, refusal, err
	}
	resource := cmp.Or(access.View.Layout.Resource(w.target.Resource), access.Current.Resource(w.target.Resource))
	if resource != nil && resource.HasKeys() && !access.MayWrite(w.target.Resource, w.target.Object) {
		if w.target.Key, refusal, err = findKey(info, resource); refusal != nil || err != nil {
			return w, refusal, err
		}
	}
	if info.Verb == request.Create && w.target.Name == "" {
		if w.r, err = nameCreate(r, access, &w.target); err != nil {
			return w, request.BadRequest("cannot find the object's name in the request's body", err), nil
		}
	}
	return w, nil, nil
}

// mayStillLand reports whether a write may be stored later, for all that its answer says. A 5xx can mean that the
// apiserver, or a load balancer before it, has stopped waiting for etcd rather than that etcd has stopped working.
func mayStillLand(resp *http.Response, err error) bool {
	if err != nil {
		return !errors.Is(err, request.ErrNotSent)
	}
	if resp.StatusCode < http.StatusInternalServerError {
		return false
	}
	// The commonest 500 comes from admission, before etcd is asked. It must not hold a handover up.
	body, err := request.ReadAll(resp)
	return err != nil || !bytes.Contains(body, []byte("Internal error occurred: failed calling webhook"))
}

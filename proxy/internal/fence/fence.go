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
	"ctrlmesh.dev/ctrlmesh/proxy/internal/keys"
	"ctrlmesh.dev/ctrlmesh/proxy/internal/load"
	"ctrlmesh.dev/ctrlmesh/proxy/internal/request"
)

// answerTimeout is how long a write waits for its answer: a little more than the apiserver takes to give up.
const answerTimeout = ledger.WriteTimeout + 5*time.Second

// Fence guards the writes of one pod.
type Fence struct {
	State *state.State
	Keys  *keys.Store
	Load  *load.Meter
	// Refused is told of each write that is fenced off, and why.
	Refused func(info *request.Info, why string)
}

// Stage is the fence's place in the chain.
func (f *Fence) Stage(r *http.Request, next http.RoundTripper) (*http.Response, error) {
	info := request.From(r.Context())
	if !info.IsWrite() || info.DryRun || info.IsConnect() {
		return next.RoundTrip(r)
	}
	target, access := targetOf(info), f.State.Snapshot().Access
	fenced := access != nil && !info.Lock && access.Fenced(target.Resource)
	var resource *ownership.Resource
	if fenced {
		resource = cmp.Or(access.View.Layout.Resource(target.Resource), access.Current.Resource(target.Resource))
	}
	if resource != nil && resource.HasKeys() && !access.MayWrite(target.Resource, target.Object) {
		key, refusal, err := f.findKey(r, resource, next)
		if refusal != nil || err != nil {
			return refusal, err
		}
		target.Key = key
	}
	if fenced && info.Verb == request.Create && target.Name == "" {
		var err error
		if r, err = nameCreate(r, access, &target); err != nil {
			return request.BadRequest("cannot find the object's name in the request's body", err), nil
		}
	}
	if r.Context().Err() != nil {
		return nil, request.ErrAbort // The client gave up while it was delayed, and nothing has been sent.
	}
	write, verdict := f.State.BeginWrite(target)
	if verdict != state.Allowed {
		return f.refuse(info, target, verdict), nil
	}

	if resource != nil && !resource.ReadAll {
		f.Load.CountWrite(resource.UnitOf(target.Object))
	}

	// A cancelled write may land all the same, and nobody would know when. So it runs to its end.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(r.Context()), answerTimeout)
	resp, err := next.RoundTrip(r.WithContext(ctx))
	write.End(mayStillLand(resp, err))
	request.OnClose(resp, cancel)

	if access != nil && !fenced && !target.Incidental && !info.OtherLock && err == nil && resp.StatusCode < http.StatusBadRequest {
		f.State.NoteUnlistedWrite(target.Resource.String())
	}
	return resp, err
}

func targetOf(info *request.Info) state.Target {
	object := ownership.Object{Namespace: info.ObjectNamespace(), Name: info.Name}
	return state.Target{Resource: info.GroupResource(), Object: object, Lock: info.Lock, Incidental: info.IsIncidental()}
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

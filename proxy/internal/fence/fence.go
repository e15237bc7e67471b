// Package fence refuses writes to objects that the pod does not own, and keeps count of the writes that it lets
// through. It comes after every stage that can delay a request, so its verdict is fresh when the write is sent.
package fence

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"ctrlmesh.dev/ctrlmesh/internal/rules"
	"ctrlmesh.dev/ctrlmesh/proxy/internal/request"
	"ctrlmesh.dev/ctrlmesh/proxy/internal/state"
)

// patience is how long a write waits for its answer: a little more than the apiserver takes to give up.
const patience = rules.WriteTimeout + 5*time.Second

// Stage is the fence.
type Stage struct {
	State *state.State
	// Refused is told of each write that is fenced off.
	Refused func(*request.Info)
}

// Wrap guards next.
func (s *Stage) Wrap(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		info := request.From(r.Context())
		if !info.IsWrite() || info.DryRun || info.IsConnect() {
			next.ServeHTTP(w, r)
			return
		}
		body, ok := request.Body(w, r)
		if !ok {
			return
		}
		target, access := targetOf(info), s.State.Snapshot().Access
		fenced := access != nil && !info.Lock && access.Fenced(target.Group, target.Resource)
		if fenced && info.Verb == request.Create && target.Name == "" && !nameCreate(w, r, body, access, &target) {
			return
		}
		if r.Context().Err() != nil {
			panic(http.ErrAbortHandler) // The client gave up while it was delayed, and nothing has been sent.
		}
		write, verdict := s.State.BeginWrite(target)
		if verdict != state.Allowed {
			s.refuse(w, info, target, verdict)
			return
		}
		answer := &answer{ResponseWriter: w, write: write, info: info}
		defer answer.end(0)

		// A cancelled write may land all the same, and nobody would know when. So it runs to its end.
		ctx, cancel := context.WithTimeout(context.WithoutCancel(r.Context()), patience)
		defer cancel()
		next.ServeHTTP(answer, r.WithContext(ctx))

		if access != nil && !fenced && !target.Incidental && !info.OtherLock && answer.code < http.StatusBadRequest {
			s.State.NoteUnlistedWrite(schema.GroupResource{Group: target.Group, Resource: target.Resource}.String())
		}
	})
}

func targetOf(info *request.Info) state.Target {
	target := state.Target{Group: info.APIGroup, Resource: info.Resource, Namespace: info.Namespace, Name: info.Name, Lock: info.Lock}
	switch info.APIGroup {
	case "":
		target.Incidental = info.Lock || info.Resource == "events" || info.Subresource == "token"
		if info.Resource == "namespaces" {
			target.Namespace = "" // RBAC counts a Namespace as inside itself; ownership does not.
		}
	case "events.k8s.io", "coordination.k8s.io", "authentication.k8s.io", "authorization.k8s.io":
		target.Incidental = true
	}
	return target
}

// answer ends a write as soon as its outcome is known, however slowly the client reads it.
type answer struct {
	http.ResponseWriter
	write *state.Write
	info  *request.Info
	code  int
}

func (a *answer) WriteHeader(code int) {
	if code >= http.StatusOK {
		a.end(code)
	}
	a.ResponseWriter.WriteHeader(code)
}

func (a *answer) end(code int) {
	if a.code == 0 {
		a.code = code
		// With 504 the apiserver says that it has stopped waiting, not that it has stopped working.
		a.write.End(code == 0 || code == http.StatusGatewayTimeout || a.info.InDoubt)
	}
}

func (a *answer) Unwrap() http.ResponseWriter { return a.ResponseWriter }

func (s *Stage) refuse(w http.ResponseWriter, info *request.Info, target state.Target, verdict state.Verdict) {
	if verdict == state.Closed {
		request.Fail(w, http.StatusServiceUnavailable, metav1.StatusReasonServiceUnavailable, "ctrlmesh: this pod is shutting down and writes no more")
		return
	}
	s.Refused(info)
	request.Fail(w, http.StatusForbidden, metav1.StatusReasonForbidden,
		fmt.Sprintf("ctrlmesh: cannot %s %s: %s", info.Verb, describe(target), explain(s.State.Snapshot().Access, target, verdict)))
}

func describe(t state.Target) string {
	var text strings.Builder
	text.WriteString(schema.GroupResource{Group: t.Group, Resource: t.Resource}.String())
	if t.Name != "" {
		fmt.Fprintf(&text, " %q", t.Name)
	}
	if t.Namespace != "" {
		fmt.Fprintf(&text, " in namespace %q", t.Namespace)
	}
	return text.String()
}

func explain(access *rules.Access, t state.Target, verdict state.Verdict) string {
	shard := access.View.Shard
	if verdict == state.Standby {
		return fmt.Sprintf("this pod is a standby of shard %q, and only the holder of the %s may write", shard, access.View.Layout.Lock)
	}
	if r := access.Current.Resource(t.Group, t.Resource); r != nil {
		if t.Name == "" && verdict == state.NotOwner && r.Write != rules.WritePrimary && (r.ByName || t.Namespace == "") {
			return fmt.Sprintf("that could touch objects of other shards than this pod's, %q; name each object", shard)
		}
		if owner := access.Current.Owner(r, t.Namespace, t.Name); owner != shard {
			return fmt.Sprintf("it belongs to shard %q, and this pod serves shard %q", owner, shard)
		}
	}
	return fmt.Sprintf("a handover is under way, and this pod of shard %q may not write it now", shard)
}

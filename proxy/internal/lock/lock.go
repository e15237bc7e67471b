// Package lock maps the operator's leader-election lock to its shard's, both ways, and learns from that traffic
// whether the operator leads.
//
// The manager creates each shard's lock blank, since RBAC cannot grant a create by name. Electors differ in what they
// make of a blank lock, but all know what to do about a missing one. So a blank lock reads as missing, and the
// create that follows becomes an update.
package lock

import (
	"fmt"
	"io"
	"net/http"
	"net/url"
	"path"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	selectors "k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/types"

	"ctrlmesh.dev/ctrlmesh/internal/rules"
	"ctrlmesh.dev/ctrlmesh/proxy/internal/request"
	"ctrlmesh.dev/ctrlmesh/proxy/internal/state"
	"ctrlmesh.dev/ctrlmesh/proxy/internal/upstream"
	"ctrlmesh.dev/ctrlmesh/proxy/internal/wire"
)

// maxAnswer bounds a response about one lock.
const maxAnswer = 16 << 20

// Stage is the lock's mapping.
type Stage struct {
	State    *state.State
	Upstream *upstream.Client
	// Namespace is the pod's, where the shards' locks are.
	Namespace string
}

// Wrap serves the requests that Mark has marked, and leaves the rest to next.
func (s *Stage) Wrap(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		info := request.From(r.Context())
		if !info.Lock {
			next.ServeHTTP(w, r)
			return
		}
		snapshot := s.State.Snapshot()
		lock, _ := snapshot.Lock()
		if kind, _ := kindOf(info); kind != lock.Kind || info.Name != "" && info.Name != lock.Name {
			request.FailRetry(w, http.StatusServiceUnavailable, metav1.StatusReasonServiceUnavailable, "ctrlmesh: the configured lock has just changed", 1)
			return
		}
		e := &exchange{Stage: s, w: w, r: r.Clone(r.Context()), info: info, snapshot: snapshot, kind: lock.Kind, rename: wire.Rename{
			From: types.NamespacedName{Namespace: lock.Namespace, Name: lock.Name},
			To:   types.NamespacedName{Namespace: s.Namespace, Name: snapshot.ShardLock},
		}}
		upstream.AskReadable(e.r)
		e.r.URL.Path, e.r.URL.RawPath = path.Join(e.collection(), snapshot.ShardLock), ""
		switch {
		case info.IsList() || info.IsWatch():
			e.follow()
		case info.Verb == request.Delete:
			e.clear()
		case info.IsWrite():
			e.write()
		default:
			e.get()
		}
	})
}

// exchange is one request on the lock.
type exchange struct {
	*Stage
	w        http.ResponseWriter
	r        *http.Request
	info     *request.Info
	snapshot state.Snapshot
	kind     rules.LockKind
	rename   wire.Rename
}

func (e *exchange) collection() string {
	return path.Join("/", e.info.APIPrefix, e.info.APIGroup, e.info.APIVersion, "namespaces", e.Namespace, e.info.Resource)
}

// answer is a whole response of the apiserver.
type answer struct {
	*http.Response
	body []byte
}

func (a answer) ok() bool { return a.StatusCode == http.StatusOK || a.StatusCode == http.StatusCreated }

// record fails for an answer that does not show the whole lock.
func (e *exchange) record(a answer) (record, bool) {
	if !a.ok() || strings.Contains(a.Request.Header.Get("Accept"), "as=") {
		return record{}, false
	}
	found, err := readRecord(e.kind, a.Header.Get("Content-Type"), a.body)
	return found, err == nil
}

// send forwards r. If that fails it answers the request and returns false.
func (e *exchange) send(r *http.Request) (answer, bool) {
	resp, ok := e.Upstream.Send(e.w, r)
	if !ok {
		return answer{}, false
	}
	defer func() { _ = resp.Body.Close() }()
	body, err := io.ReadAll(io.LimitReader(resp.Body, maxAnswer))
	if err != nil {
		e.Upstream.Fail(e.w, r, err)
	}
	return answer{resp, body}, err == nil
}

// reply passes an answer on under the operator's name for the lock.
func (e *exchange) reply(a answer) {
	a.Header.Del("Content-Length")
	e.Upstream.Rewrite(e.w, e.r, a.Response, func(dst io.Writer) error {
		body, err := e.rename.Reverse().Body(a.Header.Get("Content-Type"), a.body)
		if err != nil && a.ok() {
			return err
		} else if err != nil {
			body = a.body // Not every error is a Status.
		}
		_, err = dst.Write(body)
		return err
	})
}

func (e *exchange) fail(code int, reason metav1.StatusReason, what string) {
	request.Fail(e.w, code, reason, fmt.Sprintf("%s %q %s", resources[e.kind].GroupResource(), e.rename.From.Name, what))
}

func (e *exchange) get() {
	election := e.State.Election(e.snapshot)
	a, ok := e.send(e.r)
	if !ok {
		return
	}
	if found, ok := e.record(a); ok {
		if election.Saw(found.holder()); found.blank() {
			e.fail(http.StatusNotFound, metav1.StatusReasonNotFound, "not found")
			return
		}
	}
	e.reply(a)
}

// follow serves a list or watch that selects the lock by name.
func (e *exchange) follow() {
	query, _ := url.ParseQuery(e.r.URL.RawQuery) // The apiserver too drops what it cannot parse.
	query.Set("fieldSelector", selectors.OneTermEqualSelector("metadata.name", e.rename.To.Name).String())
	if e.info.IsWatch() {
		query.Set("watch", "true")
	}
	e.r.URL.Path, e.r.URL.RawQuery = e.collection(), query.Encode()
	if e.info.IsWatch() {
		e.Upstream.Watch(e.w, e.r, e.rename.Reverse().Event)
	} else if a, ok := e.send(e.r); ok {
		e.reply(a)
	}
}

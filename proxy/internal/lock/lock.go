// Package lock maps the operator's leader-election lock to its shard's, both ways, and learns from that traffic
// whether the operator leads.
//
// The manager creates each shard's lock blank, since RBAC cannot grant a create by name. Electors differ in what they
// make of a blank or released lock, but all know what to do about a missing one. So a blank lock reads as missing, and the
// create that follows becomes an update.
package lock

import (
	"fmt"
	"net/http"
	"net/url"
	"path"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/types"

	"ctrlmesh.dev/ctrlmesh/internal/election"
	"ctrlmesh.dev/ctrlmesh/internal/state"
	"ctrlmesh.dev/ctrlmesh/proxy/internal/request"
	"ctrlmesh.dev/ctrlmesh/proxy/internal/wire"
)

// Mapper maps the lock of one pod.
type Mapper struct {
	State *state.State
	// Namespace is the pod's, where the shards' locks are.
	Namespace string
	// Unlisted is told of each other lock that the operator writes.
	Unlisted func(election.Lock)
}

// Stage serves the requests that Mark has marked.
func (m *Mapper) Stage(r *http.Request, next http.RoundTripper) (*http.Response, error) {
	info := request.From(r.Context())
	if !info.Lock {
		return next.RoundTrip(r)
	}
	snapshot := m.State.Snapshot()
	lock, _ := snapshot.Lock()
	if kind, _ := kindOf(info); kind != lock.Kind || info.Name != "" && info.Name != lock.Name {
		return request.RefuseForNow(http.StatusServiceUnavailable, metav1.StatusReasonServiceUnavailable, "ctrlmesh: the configured lock has just changed", 1), nil
	}
	// A serving pod reads the original lock, which the manager holds, and so waits as quietly as any standby.
	if snapshot.Access.View.Serving && info.IsWrite() {
		return request.Refuse(http.StatusConflict, metav1.StatusReasonConflict, "ctrlmesh: this is a serving pod, which never leads"), nil
	} else if snapshot.Access.View.Serving {
		return next.RoundTrip(r)
	}
	e := &exchange{Mapper: m, next: next, r: r.Clone(r.Context()), info: info, snapshot: snapshot, kind: lock.Kind, rename: wire.Rename{
		From: types.NamespacedName{Namespace: lock.Namespace, Name: lock.Name},
		To:   types.NamespacedName{Namespace: m.Namespace, Name: snapshot.ShardLock},
	}}
	request.AskReadable(e.r)
	e.r.URL.Path, e.r.URL.RawPath = path.Join(info.CollectionPath(m.Namespace), snapshot.ShardLock), ""
	switch {
	case info.IsList() || info.IsWatch():
		return e.listOrWatch()
	case info.Verb == request.Delete:
		return e.clear()
	case info.IsWrite():
		return e.write()
	}
	return e.get()
}

// exchange is one request on the lock.
type exchange struct {
	*Mapper
	next http.RoundTripper
	// r is addressed to the shard's lock.
	r        *http.Request
	info     *request.Info
	snapshot state.Snapshot
	kind     election.Kind
	rename   wire.Rename
}

// answer is a whole response of the apiserver.
type answer struct {
	*http.Response
	body []byte
	// record is nil unless the answer shows the whole lock.
	record *election.Record
}

func (a answer) ok() bool { return a.StatusCode == http.StatusOK || a.StatusCode == http.StatusCreated }

func (e *exchange) send(r *http.Request) (answer, error) {
	resp, err := e.next.RoundTrip(r)
	if err != nil {
		return answer{}, err
	}
	a := answer{Response: resp}
	if a.body, err = request.ReadAll(resp); err != nil {
		return answer{}, err
	}
	if a.ok() && !strings.Contains(r.Header.Get("Accept"), "as=") {
		if record, err := readRecord(e.kind, a.Header.Get("Content-Type"), a.body); err == nil {
			a.record = &record
		}
	}
	return a, nil
}

// reply passes an answer on under the operator's name for the lock.
func (e *exchange) reply(a answer, err error) (*http.Response, error) {
	if err != nil {
		return nil, err
	}
	body, err := e.rename.Reverse().Body(a.Header.Get("Content-Type"), a.body)
	if err == nil {
		request.Replace(a.Response, body)
	} else if a.ok() { // Not every error is a Status.
		return nil, err
	}
	return a.Response, nil
}

func (e *exchange) refuse(code int, reason metav1.StatusReason, what string) (*http.Response, error) {
	return request.Refuse(code, reason, fmt.Sprintf("%s %q %s", e.kind.Resource().GroupResource(), e.rename.From.Name, what)), nil
}

func (e *exchange) get() (*http.Response, error) {
	attempt := e.State.Election(e.snapshot)
	a, err := e.send(e.r)
	if a.record != nil {
		if attempt.Saw(a.record.Holder()); a.record.Blank() {
			return e.refuse(http.StatusNotFound, metav1.StatusReasonNotFound, "not found")
		}
	}
	return e.reply(a, err)
}

// listOrWatch serves a request that selects the lock by name.
func (e *exchange) listOrWatch() (*http.Response, error) {
	query, _ := url.ParseQuery(e.r.URL.RawQuery) // The apiserver too drops what it cannot parse.
	query.Set("fieldSelector", fields.OneTermEqualSelector(metav1.ObjectNameField, e.rename.To.Name).String())
	if e.info.IsWatch() {
		query.Set("watch", "true")
	}
	e.r.URL.Path, e.r.URL.RawQuery = e.info.CollectionPath(e.Namespace), query.Encode()
	if e.info.IsList() {
		return e.reply(e.send(e.r))
	}
	resp, err := e.next.RoundTrip(e.r)
	if events := request.EventsOf(resp); events != nil {
		events.Edit(e.rename.Reverse().Event)
	}
	return resp, err
}

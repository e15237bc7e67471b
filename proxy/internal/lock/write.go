package lock

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"ctrlmesh.dev/ctrlmesh/internal/rules"
	"ctrlmesh.dev/ctrlmesh/proxy/internal/request"
	"ctrlmesh.dev/ctrlmesh/proxy/internal/state"
	"ctrlmesh.dev/ctrlmesh/proxy/internal/wire"
)

// write serves a create, update, patch or apply.
func (e *exchange) write() {
	body, ok := request.Body(e.w, e.r)
	if !ok {
		return
	}
	contentType, body, err := wire.Normalize(e.r.Header.Get("Content-Type"), body)
	var asked record
	if err == nil {
		asked, err = readRecord(e.kind, contentType, body)
	}
	if err == nil {
		body, err = e.rename.Body(contentType, body)
	}
	if err != nil {
		e.fail(http.StatusBadRequest, metav1.StatusReasonBadRequest, "cannot be written: ctrlmesh cannot read the request's body: "+err.Error())
		return
	}
	// A patch that does not mention the holder leaves it in place.
	releases := asked.holder() == "" && (asked.Holder != nil || e.info.Verb != request.Patch)
	if !releases && !e.info.DryRun && !e.snapshot.Access.Granted() {
		// To an elector a conflict is everyday news, and it tries again.
		e.fail(http.StatusConflict, metav1.StatusReasonConflict,
			fmt.Sprintf("cannot be taken now: ctrlmesh has not granted shard %q to this pod, as happens during a handover", e.snapshot.Access.View.Shard))
		return
	}
	if e.info.Verb == request.Create {
		if body, ok = e.createAsUpdate(contentType, body); !ok {
			return
		}
	}
	e.r.Header.Set("Content-Type", contentType)
	request.SetBody(e.r, body)

	election := e.State.Election(e.snapshot)
	if releases && !e.info.DryRun {
		election.Resigns()
	}
	a, ok := e.send(e.r)
	if !e.info.DryRun {
		e.learn(election, asked, a, ok)
	}
	switch {
	case !ok:
	case e.info.Verb == request.Create && a.StatusCode == http.StatusConflict:
		e.fail(http.StatusConflict, metav1.StatusReasonAlreadyExists, "already exists")
	case e.info.Verb == request.Create && a.ok():
		a.StatusCode = http.StatusCreated
		fallthrough
	default:
		e.reply(a)
	}
}

// learn tells the state what a write of the record asked has done.
func (e *exchange) learn(election state.Election, asked record, a answer, answered bool) {
	if !answered || a.StatusCode >= http.StatusInternalServerError {
		if asked.holder() != "" {
			election.MayHaveWon(asked.holder())
		}
		return
	}
	if !a.ok() {
		return
	}
	stored, ok := e.record(a)
	if !ok {
		stored = asked
	}
	// A patch of something else, such as a label, wins nothing.
	if claims := asked.holder() != "" || asked.Renews; claims && stored.holder() != "" {
		election.Won(stored.holder(), cmp.Or(stored.Duration, usualDuration))
	} else if ok {
		election.Saw(stored.holder())
	}
}

// current reads the shard's lock with the operator's credentials. If that fails it answers the request and returns false.
func (e *exchange) current() (meta metav1.ObjectMeta, found record, ok bool) {
	get := e.r.Clone(e.r.Context())
	get.Method, get.URL.RawQuery, get.ContentLength = http.MethodGet, "", 0
	get.Header.Set("Accept", "application/json")
	a, ok := e.send(get)
	if !ok {
		return meta, found, false
	}
	var object metav1.PartialObjectMetadata
	if found, ok = e.record(a); !ok || json.Unmarshal(a.body, &object) != nil {
		e.reply(a)
		return meta, found, false
	}
	return object.ObjectMeta, found, true
}

// createAsUpdate turns the request into an update that succeeds only while the lock is blank.
func (e *exchange) createAsUpdate(contentType string, body []byte) ([]byte, bool) {
	current, found, ok := e.current()
	if !ok {
		return nil, false
	}
	if !found.blank() {
		e.fail(http.StatusConflict, metav1.StatusReasonAlreadyExists, "already exists")
		return nil, false
	}
	body, err := wire.EditMeta(contentType, body, func(meta *metav1.ObjectMeta) {
		meta.ResourceVersion, meta.OwnerReferences = current.ResourceVersion, current.OwnerReferences
		if meta.Labels == nil {
			meta.Labels = map[string]string{}
		}
		maps.Copy(meta.Labels, current.Labels)
	})
	if err != nil {
		e.fail(http.StatusBadRequest, metav1.StatusReasonBadRequest, "cannot be created: ctrlmesh cannot read its metadata: "+err.Error())
		return nil, false
	}
	e.r.Method = http.MethodPut
	return body, true
}

// clear serves a delete, by which some electors resign, by making the lock blank again.
func (e *exchange) clear() {
	current, found, ok := e.current()
	switch {
	case !ok:
		return
	case found.blank():
		e.fail(http.StatusNotFound, metav1.StatusReasonNotFound, "not found")
		return
	case found.holder() != "" && found.holder() != e.State.Identity():
		e.fail(http.StatusConflict, metav1.StatusReasonConflict, fmt.Sprintf("cannot be deleted: %q holds it", found.holder()))
		return
	}
	e.r.Method, e.r.URL.RawQuery = http.MethodPatch, ""
	if e.info.DryRun {
		e.r.URL.RawQuery = "dryRun=" + metav1.DryRunAll
	} else {
		e.State.Election(e.snapshot).Resigns()
	}
	e.r.Header.Set("Content-Type", string(types.MergePatchType))
	request.SetBody(e.r, blankingPatch(e.kind, current.ResourceVersion))
	if a, ok := e.send(e.r); ok {
		e.reply(a)
	}
}

// blankingPatch removes the record, provided that the lock is still at resourceVersion.
func blankingPatch(kind rules.LockKind, resourceVersion string) []byte {
	if kind == rules.LeaseLock {
		return fmt.Appendf(nil, `{"metadata":{"resourceVersion":%q},"spec":null}`, resourceVersion)
	}
	return fmt.Appendf(nil, `{"metadata":{"resourceVersion":%q,"annotations":{%q:null}}}`, resourceVersion, recordAnnotation)
}

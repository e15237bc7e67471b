package lock

import (
	"encoding/json"
	"fmt"
	"maps"
	"net/http"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"ctrlmesh.dev/ctrlmesh/internal/election"
	"ctrlmesh.dev/ctrlmesh/internal/state"
	"ctrlmesh.dev/ctrlmesh/proxy/internal/request"
	"ctrlmesh.dev/ctrlmesh/proxy/internal/wire"
)

// write serves a create, update, patch or apply.
func (e *exchange) write() (*http.Response, error) {
	contentType, body, err := wire.Normalize(e.info.ContentType, e.info.Body)
	var asked election.Record
	if err == nil {
		asked, err = readRecord(e.kind, contentType, body)
	}
	if err == nil {
		body, err = e.rename.Body(contentType, body)
	}
	if err != nil {
		return e.refuse(http.StatusBadRequest, metav1.StatusReasonBadRequest, "cannot be written: ctrlmesh cannot read the request's body: "+err.Error())
	}
	// A patch that does not mention the holder leaves it in place.
	releases := asked.Holder() == "" && (asked.HolderIdentity != nil || e.info.Verb != request.Patch)
	if !releases && !e.info.DryRun && !e.snapshot.Access.Granted() {
		// To an elector a conflict is everyday news, and it tries again.
		return e.refuse(http.StatusConflict, metav1.StatusReasonConflict,
			fmt.Sprintf("cannot be taken now: ctrlmesh has not granted shard %q to this pod, as happens during a handover", e.snapshot.Access.View.Shard))
	}
	if e.info.Verb == request.Create {
		return e.createAsUpdate(contentType, body, asked)
	}
	return e.reply(e.store(contentType, body, asked, releases))
}

// store sends a write of the record asked, and tells the state what it has done.
func (e *exchange) store(contentType string, body []byte, asked election.Record, releases bool) (answer, error) {
	r := request.WithBody(e.r, contentType, body)
	if e.info.DryRun {
		return e.send(r)
	}
	attempt := e.State.Election(e.snapshot)
	if releases {
		attempt.Resigns()
	}
	a, err := e.send(r)
	switch {
	case err != nil || a.StatusCode >= http.StatusInternalServerError:
		if asked.Holder() != "" {
			attempt.MayHaveWon(asked.Holder())
		}
	case a.ok():
		learn(attempt, asked, a.record)
	}
	return a, err
}

// learn takes the outcome of a successful write. stored is nil if the answer does not show it.
func learn(attempt state.Election, asked election.Record, stored *election.Record) {
	result := asked
	if stored != nil {
		result = *stored
	}
	// A patch of something else, such as a label, wins nothing.
	if (asked.Holder() != "" || asked.Renews) && result.Holder() != "" {
		attempt.Won(result.Holder(), result.Duration())
	} else if stored != nil {
		attempt.Saw(stored.Holder())
	}
}

// current reads the shard's lock with the operator's credentials. If the answer has no record, it is the one to pass on.
func (e *exchange) current() (metav1.ObjectMeta, answer, error) {
	get := request.NewLookup(e.r, e.rename.To.Name, nil, "application/json")
	get.URL.Path = e.r.URL.Path
	a, err := e.send(get)
	var object metav1.PartialObjectMetadata
	if a.record != nil {
		err = json.Unmarshal(a.body, &object)
	}
	return object.ObjectMeta, a, err
}

// createAsUpdate serves a create by an update that succeeds only while the lock is blank.
func (e *exchange) createAsUpdate(contentType string, body []byte, asked election.Record) (*http.Response, error) {
	current, a, err := e.current()
	if err != nil || a.record == nil {
		return e.reply(a, err)
	}
	if !a.record.Blank() {
		return e.refuse(http.StatusConflict, metav1.StatusReasonAlreadyExists, "already exists")
	}
	body, err = wire.EditMeta(contentType, body, func(meta *metav1.ObjectMeta) {
		meta.ResourceVersion, meta.OwnerReferences = current.ResourceVersion, current.OwnerReferences
		if meta.Labels == nil {
			meta.Labels = map[string]string{}
		}
		maps.Copy(meta.Labels, current.Labels)
	})
	if err != nil {
		return e.refuse(http.StatusBadRequest, metav1.StatusReasonBadRequest, "cannot be created: ctrlmesh cannot read its metadata: "+err.Error())
	}
	e.r.Method = http.MethodPut
	switch a, err = e.store(contentType, body, asked, asked.Holder() == ""); {
	case err != nil:
	case a.StatusCode == http.StatusConflict:
		return e.refuse(http.StatusConflict, metav1.StatusReasonAlreadyExists, "already exists")
	case a.ok():
		a.StatusCode = http.StatusCreated
	}
	return e.reply(a, err)
}

// clear serves a delete, by which some electors resign, by making the lock blank again.
func (e *exchange) clear() (*http.Response, error) {
	current, a, err := e.current()
	switch {
	case err != nil || a.record == nil:
		return e.reply(a, err)
	case a.record.Blank():
		return e.refuse(http.StatusNotFound, metav1.StatusReasonNotFound, "not found")
	case a.record.Holder() != "" && a.record.Holder() != e.State.Identity():
		return e.refuse(http.StatusConflict, metav1.StatusReasonConflict, fmt.Sprintf("cannot be deleted: %q holds it", a.record.Holder()))
	}
	e.r.Method, e.r.URL.RawQuery = http.MethodPatch, ""
	if e.info.DryRun {
		e.r.URL.RawQuery = "dryRun=" + metav1.DryRunAll
	}
	return e.reply(e.store(string(types.MergePatchType), election.BlankingPatch(e.kind, current.ResourceVersion), election.Record{}, true))
}

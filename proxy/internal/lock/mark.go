package lock

import (
	"bytes"
	"net/http"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"

	"ctrlmesh.dev/ctrlmesh/internal/election"
	"ctrlmesh.dev/ctrlmesh/proxy/internal/request"
	"ctrlmesh.dev/ctrlmesh/proxy/internal/wire"
)

func kindOf(info *request.Info) (election.Kind, bool) {
	for _, kind := range []election.Kind{election.Lease, election.ConfigMap} {
		if info.Subresource == "" && info.GroupResource() == kind.Resource().GroupResource() {
			return kind, true
		}
	}
	return "", false
}

// Mark is the stage that sets Info.Lock and Info.OtherLock, ahead of those that spare lock traffic.
func (m *Mapper) Mark(r *http.Request, next http.RoundTripper) (*http.Response, error) {
	info := request.From(r.Context())
	kind, ok := kindOf(info)
	access := m.State.Snapshot().Access
	if !ok || access == nil {
		return next.RoundTrip(r)
	}
	named := election.Lock{Kind: kind, Namespace: info.Namespace, Name: info.Name}
	if info.Verb == request.Create {
		meta, _ := wire.ObjectMeta(info.ContentType, info.Body) // The apiserver will say what is wrong with it.
		named.Name = meta.Name
	}
	if named.Namespace == "" {
		if selector, err := fields.ParseSelector(info.Query.Get("fieldSelector")); err == nil {
			named.Namespace, _ = selector.RequiresExactMatch("metadata.namespace")
		}
	}
	info.Lock = named == access.View.Layout.Lock
	stores := info.Verb == request.Create || info.Verb == request.Update || info.Verb == request.Patch
	fencedLease := kind == election.Lease && access.Fenced(info.GroupResource())
	if info.OtherLock = stores && !info.Lock && named.Name != "" && !fencedLease && IsElection(kind, info.ContentType, info.Body); info.OtherLock {
		m.Unlisted(named)
	}
	return next.RoundTrip(r)
}

// IsElection reports whether an object or a patch is that of an operator's own election: it names a holder, and no owner but
// perhaps a pod. Some operators also make a Lease for each thing that they manage, which is a child like any other.
func IsElection(kind election.Kind, contentType string, body []byte) bool {
	if kind == election.ConfigMap {
		return bytes.Contains(body, []byte(election.RecordAnnotation))
	}
	var object metav1.PartialObjectMetadata
	_ = wire.Decode(contentType, body, &object, object.Unmarshal) // A JSON patch names no owner.
	record, _ := readRecord(kind, contentType, body)              // What cannot be read has no holder.
	return record.Holder() != "" && !slices.ContainsFunc(object.OwnerReferences, func(owner metav1.OwnerReference) bool { return owner.Kind != "Pod" })
}

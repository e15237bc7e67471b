package lock

import (
	"bytes"
	"net/http"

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
	if stores && !info.Lock && named.Name != "" {
		info.OtherLock = kind == election.Lease && !access.Fenced(info.GroupResource()) ||
			kind == election.ConfigMap && bytes.Contains(info.Body, []byte(election.RecordAnnotation))
	}
	if info.OtherLock {
		m.State.NoteUnlistedLock(named)
	}
	return next.RoundTrip(r)
}

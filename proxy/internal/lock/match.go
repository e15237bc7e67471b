package lock

import (
	"bytes"
	"net/http"

	selectors "k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"ctrlmesh.dev/ctrlmesh/internal/rules"
	"ctrlmesh.dev/ctrlmesh/proxy/internal/request"
	"ctrlmesh.dev/ctrlmesh/proxy/internal/wire"
)

var resources = map[rules.LockKind]schema.GroupVersionResource{
	rules.LeaseLock:     {Group: "coordination.k8s.io", Version: "v1", Resource: "leases"},
	rules.ConfigMapLock: {Version: "v1", Resource: "configmaps"},
}

func kindOf(info *request.Info) (rules.LockKind, bool) {
	switch {
	case info.Subresource != "":
	case info.Resource == "leases" && info.APIGroup == resources[rules.LeaseLock].Group:
		return rules.LeaseLock, true
	case info.Resource == "configmaps" && info.APIGroup == "":
		return rules.ConfigMapLock, true
	}
	return "", false
}

// Mark sets Info.Lock and Info.OtherLock, ahead of the stages that spare lock traffic. If the request's body cannot
// be read it answers the request and returns false.
func (s *Stage) Mark(w http.ResponseWriter, r *http.Request) bool {
	info := request.From(r.Context())
	kind, ok := kindOf(info)
	if !ok {
		return true
	}
	access := s.State.Snapshot().Access
	if access == nil {
		return true
	}
	named := rules.Lock{Kind: kind, Namespace: info.Namespace, Name: info.Name}
	stores := info.Verb == request.Create || info.Verb == request.Update || info.Verb == request.Patch
	var body []byte
	if stores {
		if body, ok = request.Body(w, r); !ok {
			return false
		}
	}
	if info.Verb == request.Create {
		meta, _ := wire.ObjectMeta(r.Header.Get("Content-Type"), body) // The apiserver will say what is wrong with it.
		named.Name = meta.Name
	}
	if named.Namespace == "" {
		if selector, err := selectors.ParseSelector(info.Query.Get("fieldSelector")); err == nil {
			named.Namespace, _ = selector.RequiresExactMatch("metadata.namespace")
		}
	}
	info.Lock = named == access.View.Layout.Lock
	if stores && !info.Lock && named.Name != "" {
		info.OtherLock = kind == rules.LeaseLock && !access.Fenced(info.APIGroup, info.Resource) ||
			kind == rules.ConfigMapLock && bytes.Contains(body, []byte(recordAnnotation))
	}
	if info.OtherLock {
		s.State.NoteUnlistedLock(named)
	}
	return true
}

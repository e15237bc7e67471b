package ledger

import (
	"k8s.io/apimachinery/pkg/runtime/schema"

	"ctrlmesh.dev/ctrlmesh/internal/ownership"
)

// Access is a sharded pod's entry, with the layouts that it refers to.
type Access struct {
	// View is what the pod reads; View.Layout has the lock and the sharded resources.
	View *ownership.View
	// Current is the config's layout in force, for naming an object's owner in errors.
	Current *ownership.Layout

	next  *ownership.Layout
	grant []*ownership.View
}

// Access resolves an entry of a decoded ledger. It returns nil if the entry has no view.
func (l *Ledger) Access(pod *Pod) *Access {
	if pod.View == "" {
		return nil
	}
	a := &Access{View: l.Layouts[pod.View].View(pod.Shard), Current: l.Layouts[pod.View]}
	if config := l.Configs[pod.Config]; config != nil {
		a.Current, a.next = l.Layouts[config.Layout], l.Layouts[config.Next]
	}
	for _, id := range pod.Grant {
		a.grant = append(a.grant, l.Layouts[id].View(pod.Shard))
	}
	return a
}

// Revoked returns the same view with no grant.
func (a *Access) Revoked() *Access { return &Access{View: a.View, Current: a.Current, next: a.next} }

// Granted reports whether the pod may take its shard's lock.
func (a *Access) Granted() bool { return len(a.grant) > 0 }

// Fenced reports whether writes to a resource must pass MayWrite. During a handover that can be so for a resource
// that the view does not list yet.
func (a *Access) Fenced(resource schema.GroupResource) bool {
	for _, v := range a.grant {
		if v.Layout.Resource(resource) != nil {
			return true
		}
	}
	return a.View.Layout.Resource(resource) != nil || a.Current.Resource(resource) != nil || a.next != nil && a.next.Resource(resource) != nil
}

// MayWrite reports whether the grant covers a write. The caller also checks that the pod leads.
func (a *Access) MayWrite(resource schema.GroupResource, object ownership.Object) bool {
	for _, v := range a.grant {
		if r := v.Layout.Resource(resource); r != nil && !v.Writes(r, object) {
			return false
		}
	}
	return a.Granted()
}

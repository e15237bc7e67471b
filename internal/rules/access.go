package rules

// Access is a sharded pod's entry, resolved.
type Access struct {
	// View is what the pod reads; View.Layout has the lock and the sharded resources.
	View *View
	// Current is the config's layout in force, for naming an object's owner in errors.
	Current *Layout

	next  *Layout
	grant []*View
}

// Access resolves an entry of decoded rules. It returns nil if the entry has no view.
func (r *Rules) Access(pod *Pod) *Access {
	if pod.View == "" {
		return nil
	}
	a := &Access{View: r.Layouts[pod.View].View(pod.Shard), Current: r.Layouts[pod.View]}
	if config := r.Configs[pod.Config]; config != nil {
		a.Current, a.next = r.Layouts[config.Layout], r.Layouts[config.Next]
	}
	for _, id := range pod.Grant {
		a.grant = append(a.grant, r.Layouts[id].View(pod.Shard))
	}
	return a
}

// Revoked returns the same view with no grant.
func (a *Access) Revoked() *Access { return &Access{View: a.View, Current: a.Current, next: a.next} }

// Granted reports whether the pod may take its shard's lock.
func (a *Access) Granted() bool { return len(a.grant) > 0 }

// Fenced reports whether writes to a resource must pass MayWrite. During a handover that can be so for a resource
// that the view does not list yet.
func (a *Access) Fenced(group, resource string) bool {
	for _, v := range a.grant {
		if v.Layout.Resource(group, resource) != nil {
			return true
		}
	}
	return a.View.Layout.Resource(group, resource) != nil || a.Current.Resource(group, resource) != nil ||
		a.next != nil && a.next.Resource(group, resource) != nil
}

// MayWrite reports whether the grant covers a write; see View.Writes for an empty name. The caller also checks that the pod leads.
func (a *Access) MayWrite(group, resource, namespace, name string) bool {
	for _, v := range a.grant {
		if r := v.Layout.Resource(group, resource); r != nil && !v.Writes(r, namespace, name) {
			return false
		}
	}
	return a.Granted()
}

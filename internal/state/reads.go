package state

import (
	"slices"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"ctrlmesh.dev/ctrlmesh/internal/ownership"
)

// lockResource stands for the operator's lock among the resources.
var lockResource = schema.GroupResource{}

type reads struct {
	open map[*Read]struct{}
	// viewed holds each resource that any view has sharded. The operator's caches of others are whole.
	viewed map[schema.GroupResource]bool
	// views counts those that this proxy has had.
	views int
}

func newReads() reads {
	return reads{open: map[*Read]struct{}{}, viewed: map[schema.GroupResource]bool{lockResource: true}}
}

// viewedNames is ledger.Ack.Viewed.
func (r *reads) viewedNames() (names []string) {
	for resource := range r.viewed {
		if resource != lockResource {
			names = append(names, resource.String())
		}
	}
	slices.Sort(names)
	return names
}

func (r *reads) resume(viewed []string) {
	for _, name := range viewed {
		r.viewed[schema.ParseGroupResource(name)] = true
	}
}

// changeView ends the old view's responses.
func (r *reads) changeView(layout *ownership.Layout) {
	r.views++
	for i := range layout.Resources {
		r.viewed[layout.Resources[i].GroupResource()] = true
	}
	for read := range r.open {
		if r.viewed[read.resource] {
			read.expire()
		}
	}
}

// Read is a list or watch that belongs to one view.
type Read struct {
	// View is nil unless the pod is sharded.
	View *ownership.View
	// ViewChange is 0 if the operator can hold nothing of this resource from another view. Otherwise it grows with each view.
	ViewChange int

	state    *State
	resource schema.GroupResource
	expire   func()
}

// BeginRead binds a list or watch, of a resource or of the operator's lock, to the view in force. If that view changes before
// End, expire is called. It must not block.
func (s *State) BeginRead(resource schema.GroupResource, lock bool, expire func()) *Read {
	read := &Read{state: s, resource: resource, expire: expire}
	if lock {
		read.resource = lockResource
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.reads.open[read] = struct{}{}
	if s.snapshot.Access != nil {
		read.View = s.snapshot.Access.View
	}
	if operatorHasRun := s.previous.Config != ""; s.reads.viewed[read.resource] && (operatorHasRun || s.reads.views > 1) {
		read.ViewChange = s.reads.views
	}
	return read
}

// End releases the read.
func (r *Read) End() {
	r.state.mu.Lock()
	defer r.state.mu.Unlock()
	delete(r.state.reads.open, r)
}

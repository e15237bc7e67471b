package state

import (
	"context"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"ctrlmesh.dev/ctrlmesh/internal/rules"
	"ctrlmesh.dev/ctrlmesh/proxy/internal/request"
)

var errViewChanged = fmt.Errorf("%w: this pod's shard has changed, so it must list again", request.ErrExpired)

// theLock stands for the operator's lock among the resources.
var theLock = schema.GroupResource{}

// A floor is a resourceVersion above all that earlier views delivered. A client that resumes from below it has a
// cache of another view.
type floor struct {
	known chan struct{}
	value uint64
	// first marks the view that this proxy started with.
	first bool
}

type reads struct {
	open map[*Read]struct{}
	// affected holds each resource that any view has sharded. Others need no floor, and may be in another etcd.
	affected map[schema.GroupResource]bool
	floor    *floor
	pending  []*floor
}

func newReads() reads {
	return reads{open: map[*Read]struct{}{}, affected: map[schema.GroupResource]bool{theLock: true}}
}

// viewed is rules.Ack.Viewed.
func (r *reads) viewed() (names []string) {
	for resource := range r.affected {
		if resource != theLock {
			names = append(names, resource.String())
		}
	}
	slices.Sort(names)
	return names
}

func (r *reads) resume(viewed []string) {
	for _, name := range viewed {
		r.affected[schema.ParseGroupResource(name)] = true
	}
}

// changeView ends the old view's responses, and holds new ones back until the floor is known.
func (r *reads) changeView(layout *rules.Layout, first bool) {
	for _, resource := range layout.Resources {
		r.affected[schema.GroupResource{Group: resource.Group, Resource: resource.Resource}] = true
	}
	for read := range r.open {
		if r.affected[read.resource] {
			read.cancel(errViewChanged)
		}
	}
	r.floor = &floor{known: make(chan struct{}), first: first}
	r.pending = append(r.pending, r.floor)
}

// settler returns what sets the pending floors. An operator that has not run before holds no resourceVersion,
// so its first view needs none. The caller of the result must be the only one, as the writer of the Lease is.
func (r *reads) settler(operatorHasRun bool) func(uint64) {
	for len(r.pending) > 0 && settled(r.pending[0]) {
		r.pending = r.pending[1:]
	}
	pending := r.pending
	if len(pending) == 0 {
		return nil
	}
	return func(resourceVersion uint64) {
		for _, f := range pending {
			if operatorHasRun || !f.first {
				f.value = resourceVersion
			}
			close(f.known)
		}
	}
}

func settled(f *floor) bool {
	select {
	case <-f.known:
		return true
	default:
		return false
	}
}

// Read is a list or watch that belongs to one view.
type Read struct {
	// Context is cancelled, with request.ErrExpired, when the view changes.
	Context context.Context
	// View is nil unless the pod is sharded.
	View *rules.View
	// Floor is 0 if any resourceVersion will do.
	Floor uint64

	state    *State
	resource schema.GroupResource
	cancel   context.CancelCauseFunc
}

// BeginRead binds a list or watch to the view in force. It returns early if the context ends.
func (s *State) BeginRead(ctx context.Context, info *request.Info) *Read {
	read := &Read{state: s, resource: schema.GroupResource{Group: info.APIGroup, Resource: info.Resource}}
	if info.Lock {
		read.resource = theLock
	}
	read.Context, read.cancel = context.WithCancelCause(ctx)

	s.mu.Lock()
	s.reads.open[read] = struct{}{}
	if s.snapshot.Access != nil {
		read.View = s.snapshot.Access.View
	}
	floor, affected := s.reads.floor, s.reads.affected[read.resource]
	s.mu.Unlock()

	if affected && floor != nil {
		select {
		case <-floor.known:
			read.Floor = floor.value
		case <-read.Context.Done():
		}
	}
	return read
}

// End releases the read.
func (r *Read) End() {
	r.cancel(nil)
	r.state.mu.Lock()
	defer r.state.mu.Unlock()
	delete(r.state.reads.open, r)
}

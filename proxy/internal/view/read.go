package view

import (
	"context"
	"fmt"
	"time"

	"ctrlmesh.dev/ctrlmesh/internal/state"
	"ctrlmesh.dev/ctrlmesh/proxy/internal/request"
)

// maxHold is less than any client's timeout for a response's headers.
const maxHold = 10 * time.Second

var errViewChanged = fmt.Errorf("%w: this pod's shard has changed, so it must list again", request.ErrExpired)

// read is a list or watch under one view. Its context ends when that view does.
type read struct {
	*state.Read
	ctx    context.Context
	cancel context.CancelCauseFunc
}

func (f *Filter) bind(ctx context.Context, info *request.Info) read {
	ctx, cancel := context.WithCancelCause(ctx)
	return read{f.State.BeginRead(info.GroupResource(), info.Lock, func() { cancel(errViewChanged) }), ctx, cancel}
}

func (r read) end() {
	r.cancel(nil)
	r.End()
}

// begin binds a read to a view. The leader of a shard that is being added starts its informers just before it gets
// its first objects. Its reads wait for that view, since after a 410 it would sit out its client's backoff.
func (f *Filter) begin(ctx context.Context, info *request.Info) read {
	bound := f.bind(ctx, info)
	view := bound.View
	if _, resumes := info.StartingPoint(); resumes || view == nil || view.Layout.Shard(view.Shard) != nil || info.Lock ||
		view.Layout.Resource(info.GroupResource()) == nil || !f.State.Leading() {
		return bound
	}
	select {
	case <-time.After(maxHold):
		return bound
	case <-bound.ctx.Done():
		bound.end()
		return f.bind(ctx, info)
	}
}

package view

import (
	"context"
	"time"

	"ctrlmesh.dev/ctrlmesh/proxy/internal/request"
	"ctrlmesh.dev/ctrlmesh/proxy/internal/state"
)

// maxHold is less than any client's timeout for a response's headers.
const maxHold = 10 * time.Second

// begin binds a read to a view. The leader of a shard that is being added starts its informers just before it gets
// its first objects. Its reads wait for that view, since after a 410 it would sit out its client's backoff.
func (s *Stage) begin(ctx context.Context, info *request.Info) *state.Read {
	read := s.State.BeginRead(ctx, info)
	view := read.View
	if view == nil || view.Layout.Shard(view.Shard) != nil || info.Lock ||
		view.Layout.Resource(info.APIGroup, info.Resource) == nil || !startsAfresh(info) || !s.State.Leading() {
		return read
	}
	select {
	case <-time.After(maxHold):
		return read
	case <-read.Context.Done():
		read.End()
		return s.State.BeginRead(ctx, info)
	}
}

func startsAfresh(info *request.Info) bool {
	if info.IsList() {
		return info.Query.Get("continue") == ""
	}
	version := info.Query.Get("resourceVersion")
	return version == "" || version == "0" || isTrue(info.Query["sendInitialEvents"])
}

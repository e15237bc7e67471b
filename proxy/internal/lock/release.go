package lock

import (
	"context"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"ctrlmesh.dev/ctrlmesh/internal/election"
	"ctrlmesh.dev/ctrlmesh/proxy/internal/own"
)

// Release gives up the shard's lock for an operator that has exited, if it still holds it, so that a standby need
// not wait for it to expire. It uses the pod's own account.
//
// It leaves the lock blank, which reads as missing. An empty holder would be free to client-go, but not to the official
// Java client; no holder at all would be free to that, but never to the .NET one.
func (m *Mapper) Release(ctx context.Context, client own.Client) error {
	snapshot, identity := m.State.Snapshot(), m.State.Identity()
	lock, ok := snapshot.Lock()
	if !ok || identity == "" {
		return nil
	}
	m.State.Election(snapshot).Resigns()
	locks := client.Of(lock.Kind)
	object, err := locks.Get(ctx, snapshot.ShardLock)
	if apierrors.IsNotFound(err) {
		return nil
	} else if err != nil {
		return err
	}
	if record, err := election.Read(lock.Kind, object); err != nil || record.Holder() != identity {
		return err
	}
	return locks.Patch(ctx, snapshot.ShardLock, election.BlankingPatch(lock.Kind, object.GetResourceVersion()))
}

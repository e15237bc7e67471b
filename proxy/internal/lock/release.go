package lock

import (
	"context"
	"fmt"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"

	"ctrlmesh.dev/ctrlmesh/internal/rules"
)

// Release gives up the shard's lock for an operator that has exited, if it still holds it, so that a standby need
// not wait for it to expire. It uses the pod's own account.
func (s *Stage) Release(ctx context.Context, client dynamic.Interface) error {
	snapshot, identity := s.State.Snapshot(), s.State.Identity()
	lock, ok := snapshot.Lock()
	if !ok || identity == "" {
		return nil
	}
	s.State.Election(snapshot).Resigns()
	locks := client.Resource(resources[lock.Kind]).Namespace(s.Namespace)
	object, err := locks.Get(ctx, snapshot.ShardLock, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return nil
	} else if err != nil {
		return err
	}
	text, err := object.MarshalJSON()
	if err != nil {
		return err
	}
	if found, err := readRecord(lock.Kind, "application/json", text); err != nil || found.holder() != identity {
		return err
	}
	patch := blankingPatch(lock.Kind, object.GetResourceVersion())
	if lock.Kind == rules.LeaseLock {
		// This is how client-go resigns. It keeps the count of transitions.
		patch = fmt.Appendf(nil, `{"metadata":{"resourceVersion":%q},"spec":{"holderIdentity":"","leaseDurationSeconds":1}}`, object.GetResourceVersion())
	}
	_, err = locks.Patch(ctx, snapshot.ShardLock, types.MergePatchType, patch, metav1.PatchOptions{})
	return err
}

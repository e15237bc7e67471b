package uninstall

import (
	"context"
	"fmt"

	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"ctrlmesh.dev/ctrlmesh/cli/internal/session"
	"ctrlmesh.dev/ctrlmesh/internal/ledger"
	"ctrlmesh.dev/ctrlmesh/internal/podspec"
)

// deleteShardLocks goes by name, since an operator that replaces its lock may drop the label and the owner reference.
func (u *uninstaller) deleteShardLocks(ctx context.Context) error {
	for i := range u.sharded {
		config := &u.sharded[i]
		for _, shard := range session.ShardOrder(config) {
			for _, kind := range []schema.GroupVersionKind{session.LeaseKind, session.ConfigMapKind} {
				lock := &metav1.PartialObjectMetadata{ObjectMeta: metav1.ObjectMeta{Namespace: config.Namespace, Name: ledger.ShardLockName(config.Name, shard)}}
				lock.SetGroupVersionKind(kind)
				if err := client.IgnoreNotFound(u.Delete(ctx, lock)); err != nil {
					return fmt.Errorf("delete %s: %w", describe(lock), err)
				}
			}
		}
	}
	return nil
}

func (u *uninstaller) deleteManaged(ctx context.Context) error {
	for _, kind := range []schema.GroupVersionKind{
		session.ConfigMapKind, session.LeaseKind, rbacv1.SchemeGroupVersion.WithKind("RoleBinding"), rbacv1.SchemeGroupVersion.WithKind("Role"),
	} {
		list, err := u.ListMetadata(ctx, kind, client.HasLabels{podspec.ManagedLabel})
		if err != nil {
			return err
		}
		for i := range list.Items {
			if err := client.IgnoreNotFound(u.Delete(ctx, &list.Items[i])); err != nil {
				return fmt.Errorf("delete %s: %w", describe(&list.Items[i]), err)
			}
		}
	}
	return nil
}

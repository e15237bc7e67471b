package sharding

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"ctrlmesh.dev/ctrlmesh/api/v1alpha1"
	"ctrlmesh.dev/ctrlmesh/internal/election"
	"ctrlmesh.dev/ctrlmesh/internal/ledger"
	"ctrlmesh.dev/ctrlmesh/internal/podspec"
	"ctrlmesh.dev/ctrlmesh/manager/internal/originallock"
)

// This file makes what pods need beside the ledger, and deletes it again: a Lease each to acknowledge in, the shards'
// locks, and the right to use them. RBAC cannot limit create to a name, so the manager creates all of it.

// readMade lists what the manager has made. Whatever it later changes or deletes is as it was read here, before the
// ledger's compare-and-swap, so a manager that wakes from a pause cannot touch what a newer one has written.
func (r *reconciler) readMade(ctx context.Context, seen *observation) error {
	seen.made = map[string][]client.Object{}
	for _, list := range []client.ObjectList{&coordinationv1.LeaseList{}, &corev1.ConfigMapList{}, &rbacv1.RoleBindingList{}, &rbacv1.RoleList{}} {
		if err := r.client.List(ctx, list, client.InNamespace(seen.Namespace)); err != nil {
			return fmt.Errorf("list what the manager has made: %w", err)
		}
		if err := meta.EachListItem(list, func(item runtime.Object) error {
			object := item.(client.Object)
			kind := object.GetLabels()[podspec.ManagedLabel]
			seen.made[kind] = append(seen.made[kind], object)
			return nil
		}); err != nil {
			return err
		}
	}
	return nil
}

// provide goes on after an error, so that one pod's lack, such as a full quota, holds up no other.
func (r *reconciler) provide(ctx context.Context, seen *observation, stored *ledger.Ledger, byAccount map[string]*permissions) error {
	errs := []error{r.publishNamespaces(ctx, seen)}
	locks := shardLocks(seen.Namespace, stored)
	for _, config := range seen.Configs {
		for lock := range locks[config.Name] {
			object := originallock.Blank(lock)
			object.SetLabels(map[string]string{podspec.ManagedLabel: managedLock})
			object.SetOwnerReferences([]metav1.OwnerReference{{APIVersion: v1alpha1.GroupVersion.String(), Kind: "ShardingConfig", Name: config.Name, UID: config.UID}})
			if config.DeletionTimestamp == nil {
				errs = append(errs, r.ensure(ctx, object))
			}
		}
	}
	errs = append(errs, r.applyRoles(ctx, seen, byAccount))
	for _, p := range byAccount {
		for _, name := range p.acks {
			errs = append(errs, r.ensure(ctx, &coordinationv1.Lease{ObjectMeta: managedMeta(seen.Namespace, name, managedAck)}))
		}
	}
	return errors.Join(slices.DeleteFunc(errs, namespaceIsGoing)...)
}

func namespaceIsGoing(err error) bool {
	return apierrors.HasStatusCause(err, corev1.NamespaceTerminatingCause)
}

// ensure creates an object unless it exists; if the cache has it, object becomes that.
func (r *reconciler) ensure(ctx context.Context, object client.Object) error {
	err := r.client.Get(ctx, client.ObjectKeyFromObject(object), object)
	if apierrors.IsNotFound(err) {
		err = client.IgnoreAlreadyExists(r.client.Create(ctx, object))
	}
	return wrap(err, "create %s", object.GetName())
}

// collect deletes what the stored ledger no longer needs.
func (r *reconciler) collect(ctx context.Context, seen *observation, stored *ledger.Ledger, byAccount map[string]*permissions) error {
	locks, roles := map[election.Lock]bool{}, map[string]bool{}
	for _, ofConfig := range shardLocks(seen.Namespace, stored) {
		maps.Copy(locks, ofConfig)
	}
	for account := range byAccount {
		roles[roleName(account)] = true
	}
	var errs []error
	for i := range seen.acks {
		if uid, _ := ledger.PodOfAckLease(seen.acks[i].Name); stored.Pods[uid] == nil {
			errs = append(errs, r.remove(ctx, &seen.acks[i]))
		}
	}
	for kind, needed := range map[string]func(client.Object) bool{
		managedLock:       func(object client.Object) bool { return locks[lockName(object)] },
		managedAccess:     func(object client.Object) bool { return roles[object.GetName()] },
		managedNamespaces: func(client.Object) bool { return len(seen.Configs) > 0 },
	} {
		for _, object := range seen.made[kind] {
			if !needed(object) {
				errs = append(errs, r.remove(ctx, object))
			}
		}
	}
	return errors.Join(errs...)
}

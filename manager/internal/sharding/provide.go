package sharding

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"ctrlmesh.dev/ctrlmesh/api/v1alpha1"
	"ctrlmesh.dev/ctrlmesh/internal/election"
	"ctrlmesh.dev/ctrlmesh/internal/ledger"
	"ctrlmesh.dev/ctrlmesh/internal/ownership"
	"ctrlmesh.dev/ctrlmesh/internal/podspec"
)

// This file makes what pods need beside the ledger: a Lease each to acknowledge in, the shards' locks, and the right to
// use them. RBAC cannot limit create to a name, so the manager creates all of it.

// shardLocks returns, by config, the locks of every shard that a pod is in or may move to.
func shardLocks(namespace string, stored *ledger.Ledger) map[string]map[election.Lock]bool {
	locks := map[string]map[election.Lock]bool{}
	add := func(config string, layout *ownership.Layout, shard string) {
		if locks[config] == nil {
			locks[config] = map[election.Lock]bool{}
		}
		if kind := layout.Lock.Kind; kind != election.None {
			locks[config][election.Lock{Kind: kind, Namespace: namespace, Name: ledger.ShardLockName(config, shard)}] = true
		}
	}
	for name, config := range stored.Configs {
		for _, id := range []string{config.Layout, cmp.Or(config.Next, config.Layout)} {
			for _, shard := range stored.Layouts[id].Shards {
				add(name, stored.Layouts[id], shard.Name)
			}
		}
	}
	for _, entry := range stored.Pods {
		if entry.View != "" {
			add(entry.Config, stored.Layouts[entry.View], entry.Shard)
		}
	}
	return locks
}

// permissions lists what one service account's pods use.
type permissions struct{ acks, leases, configMaps []string }

func roleName(serviceAccount string) string { return "ctrlmesh:" + serviceAccount }

func accounts(seen *observation, stored *ledger.Ledger) map[string]*permissions {
	locks, byAccount, granted := shardLocks(seen.Namespace, stored), map[string]*permissions{}, map[[2]string]bool{}
	for _, pod := range seen.pods {
		entry, account := stored.Pods[string(pod.UID)], cmp.Or(pod.Spec.ServiceAccountName, "default")
		if entry == nil {
			continue
		}
		if byAccount[account] == nil {
			byAccount[account] = &permissions{}
		}
		p := byAccount[account]
		p.acks = append(p.acks, ledger.AckLeaseName(string(pod.UID)))
		if key := [2]string{account, entry.Config}; !granted[key] {
			granted[key] = true
			for lock := range locks[entry.Config] {
				if lock.Kind == election.Lease {
					p.leases = append(p.leases, lock.Name)
				} else {
					p.configMaps = append(p.configMaps, lock.Name)
				}
			}
		}
	}
	return byAccount
}

func (p *permissions) policy() []rbacv1.PolicyRule {
	var policy []rbacv1.PolicyRule
	allow := func(group, resource string, names []string, verbs ...string) {
		// A rule without names would cover them all.
		if len(names) > 0 {
			policy = append(policy, rbacv1.PolicyRule{APIGroups: []string{group}, Resources: []string{resource}, ResourceNames: slices.Sorted(slices.Values(names)), Verbs: verbs})
		}
	}
	allow(corev1.GroupName, "configmaps", []string{ledger.ConfigMapName}, "get", "list", "watch")
	allow(coordinationv1.GroupName, "leases", p.acks, "get", "update", "patch")
	allow(coordinationv1.GroupName, "leases", p.leases, "get", "list", "watch", "update", "patch")
	allow(corev1.GroupName, "configmaps", p.configMaps, "get", "list", "watch", "update", "patch")
	return policy
}

func (r *reconciler) provide(ctx context.Context, seen *observation, stored *ledger.Ledger, budgets []rbacv1.PolicyRule) error {
	var errs []error
	byAccount := accounts(seen, stored)
	for _, account := range slices.Sorted(maps.Keys(byAccount)) {
		p := byAccount[account]
		errs = append(errs, r.ensureRole(ctx, seen.Namespace, account, append(p.policy(), budgets...)))
		for _, name := range p.acks {
			errs = append(errs, r.ensure(ctx, &coordinationv1.Lease{ObjectMeta: managedMeta(seen.Namespace, name, managedAck)}))
		}
	}
	locks := shardLocks(seen.Namespace, stored)
	for _, config := range seen.Configs {
		for lock := range locks[config.Name] {
			object := blankLock(lock)
			object.SetLabels(map[string]string{podspec.ManagedLabel: managedLock})
			object.SetOwnerReferences([]metav1.OwnerReference{{APIVersion: v1alpha1.GroupVersion.String(), Kind: "ShardingConfig", Name: config.Name, UID: config.UID}})
			if config.DeletionTimestamp == nil {
				errs = append(errs, r.ensure(ctx, object))
			}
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

func (r *reconciler) ensureRole(ctx context.Context, namespace, account string, policy []rbacv1.PolicyRule) error {
	objectMeta := managedMeta(namespace, roleName(account), managedAccess)
	role := &rbacv1.Role{ObjectMeta: *objectMeta.DeepCopy(), Rules: slices.Clone(policy)}
	if err := r.ensure(ctx, role); err != nil {
		return err
	}
	if !equality.Semantic.DeepEqual(role.Rules, policy) {
		role.Rules = policy
		if err := r.client.Update(ctx, role); err != nil {
			return wrap(err, "update Role %s", role.Name)
		}
	}
	return r.ensure(ctx, &rbacv1.RoleBinding{
		ObjectMeta: objectMeta,
		RoleRef:    rbacv1.RoleRef{APIGroup: rbacv1.GroupName, Kind: "Role", Name: role.Name},
		Subjects:   []rbacv1.Subject{{Kind: rbacv1.ServiceAccountKind, Namespace: namespace, Name: account}},
	})
}

// collect deletes what the stored ledger no longer needs.
func (r *reconciler) collect(ctx context.Context, seen *observation, stored *ledger.Ledger) error {
	var errs []error
	for i := range seen.acks {
		if stored.Pods[podOfAck(&seen.acks[i])] == nil {
			errs = append(errs, r.remove(ctx, &seen.acks[i]))
		}
	}
	sweep := func(list client.ObjectList, kind string, needed func(name string) bool) {
		if err := r.client.List(ctx, list, client.InNamespace(seen.Namespace), client.MatchingLabels{podspec.ManagedLabel: kind}); err != nil {
			errs = append(errs, fmt.Errorf("list what the manager made: %w", err))
			return
		}
		errs = append(errs, meta.EachListItem(list, func(item runtime.Object) error {
			if object, ok := item.(client.Object); ok && !needed(object.GetName()) {
				return r.remove(ctx, object)
			}
			return nil
		}))
	}
	locks, roles := map[election.Lock]bool{}, map[string]bool{}
	for _, ofConfig := range shardLocks(seen.Namespace, stored) {
		maps.Copy(locks, ofConfig)
	}
	for account := range accounts(seen, stored) {
		roles[roleName(account)] = true
	}
	isLock := func(kind election.Kind) func(string) bool {
		return func(name string) bool { return locks[election.Lock{Kind: kind, Namespace: seen.Namespace, Name: name}] }
	}
	sweep(&coordinationv1.LeaseList{}, managedLock, isLock(election.Lease))
	sweep(&corev1.ConfigMapList{}, managedLock, isLock(election.ConfigMap))
	sweep(&rbacv1.RoleBindingList{}, managedAccess, func(name string) bool { return roles[name] })
	sweep(&rbacv1.RoleList{}, managedAccess, func(name string) bool { return roles[name] })
	return errors.Join(errs...)
}

package sharding

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"ctrlmesh.dev/ctrlmesh/internal/election"
	"ctrlmesh.dev/ctrlmesh/internal/ledger"
	"ctrlmesh.dev/ctrlmesh/internal/rules"
)

// permissions has the names of the objects that one service account's pods use.
type permissions struct {
	acks, leases, configMaps, breakerBudgets []string
	sharded                                  bool
}

func roleName(serviceAccount string) string { return "ctrlmesh:" + serviceAccount }

// permissionsByAccount works out what the ledger's pods need.
func permissionsByAccount(seen *observation, stored *ledger.Ledger) map[string]*permissions {
	locks, byAccount, granted := shardLocks(seen.Namespace, stored), map[string]*permissions{}, map[[2]string]bool{}
	for _, pod := range seen.pods {
		entry, account := stored.Pods[string(pod.UID)], cmp.Or(pod.Spec.ServiceAccountName, "default")
		if entry == nil || !hasProxy(&pod) {
			continue
		}
		if byAccount[account] == nil {
			byAccount[account] = &permissions{}
		}
		p := byAccount[account]
		p.acks, p.sharded = append(p.acks, ledger.AckLeaseName(string(pod.UID))), p.sharded || entry.Config != ""
		breakers, _ := stored.Traffic.For(string(pod.UID))
		for _, breaker := range breakers {
			if slices.ContainsFunc(breaker.Rules, func(rule rules.BreakerRule) bool { return rule.Shared }) || breaker.Holds() {
				p.breakerBudgets = append(p.breakerBudgets, rules.BudgetLeaseName(breaker.UID))
			}
		}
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

// allow returns no rule for no names, since a rule without names would cover them all.
func allow(group, resource string, names []string, verbs ...string) []rbacv1.PolicyRule {
	if len(names) == 0 {
		return nil
	}
	names = slices.Compact(slices.Sorted(slices.Values(names)))
	return []rbacv1.PolicyRule{{APIGroups: []string{group}, Resources: []string{resource}, ResourceNames: names, Verbs: verbs}}
}

func (p *permissions) breakerPolicy() []rbacv1.PolicyRule {
	return allow(coordinationv1.GroupName, "leases", p.breakerBudgets, "get", "watch", "update")
}

func (p *permissions) policy() []rbacv1.PolicyRule {
	var namespaces []string
	if p.sharded {
		namespaces = []string{ledger.NamespacesConfigMapName}
	}
	return slices.Concat(
		allow(corev1.GroupName, "configmaps", []string{ledger.ConfigMapName}, "get", "list", "watch"),
		allow(corev1.GroupName, "configmaps", namespaces, "get"),
		allow(coordinationv1.GroupName, "leases", p.acks, "get", "update", "patch"),
		allow(coordinationv1.GroupName, "leases", p.leases, "get", "list", "watch", "update", "patch"),
		allow(corev1.GroupName, "configmaps", p.configMaps, "get", "list", "watch", "update", "patch"),
		p.breakerPolicy())
}

// role returns an account's Role as it was observed, or nil.
func (seen *observation) role(account string) *rbacv1.Role {
	for _, object := range seen.made[managedAccess] {
		if role, ok := object.(*rbacv1.Role); ok && role.Name == roleName(account) {
			return role
		}
	}
	return nil
}

// allowBreakerBudgets is the one write that comes before the ledger's: a running proxy that learns of a breaker and
// cannot reach its budget refuses requests. It only adds a rule, so a stale manager takes nothing away by it.
func (r *reconciler) allowBreakerBudgets(ctx context.Context, seen *observation, byAccount map[string]*permissions) error {
	var errs []error
	for account, p := range byAccount {
		role, wanted := seen.role(account), p.breakerPolicy()
		if role != nil && wanted != nil && !slices.ContainsFunc(role.Rules, func(rule rbacv1.PolicyRule) bool { return equality.Semantic.DeepEqual(rule, wanted[0]) }) {
			role.Rules = append(role.Rules, wanted...)
			errs = append(errs, wrap(r.client.Update(ctx, role), "update Role %s", role.Name))
		}
	}
	return errors.Join(errs...)
}

func (r *reconciler) applyRoles(ctx context.Context, seen *observation, byAccount map[string]*permissions) error {
	var errs []error
	for _, account := range slices.Sorted(maps.Keys(byAccount)) {
		objectMeta, policy := managedMeta(seen.Namespace, roleName(account), managedAccess), byAccount[account].policy()
		var err error
		if role := seen.role(account); role == nil {
			err = client.IgnoreAlreadyExists(r.client.Create(ctx, &rbacv1.Role{ObjectMeta: *objectMeta.DeepCopy(), Rules: policy}))
		} else if !equality.Semantic.DeepEqual(role.Rules, policy) {
			role.Rules = policy
			err = r.client.Update(ctx, role)
		}
		errs = append(errs, wrap(err, "write Role %s", objectMeta.Name), r.ensure(ctx, &rbacv1.RoleBinding{
			ObjectMeta: objectMeta,
			RoleRef:    rbacv1.RoleRef{APIGroup: rbacv1.GroupName, Kind: "Role", Name: objectMeta.Name},
			Subjects:   []rbacv1.Subject{{Kind: rbacv1.ServiceAccountKind, Namespace: seen.Namespace, Name: account}},
		}))
	}
	return errors.Join(slices.DeleteFunc(errs, namespaceIsGoing)...)
}

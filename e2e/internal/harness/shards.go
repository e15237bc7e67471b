package harness

import (
	"fmt"
	"maps"
	"slices"

	"github.com/stretchr/testify/require"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"ctrlmesh.dev/ctrlmesh/e2e/internal/audit"
	"ctrlmesh.dev/ctrlmesh/internal/podspec"
)

// ShardOfPod maps the names of a namespace's pods to their shards.
func (c *Cluster) ShardOfPod(namespace string) map[string]string {
	shards := map[string]string{}
	for _, pod := range c.Pods(namespace, podspec.ShardLabel) {
		shards[pod.Name] = pod.Labels[podspec.ShardLabel]
	}
	return shards
}

// SoleWriters waits until the audit log has writes to n units, and returns each unit's one writer.
func (c *Cluster) SoleWriters(n int, writes func() []audit.Request, key audit.Key) map[string]string {
	c.t.Helper()
	var units map[string][]audit.Term
	c.Await("the audit log", func() error {
		if units = audit.Terms(writes(), key); len(units) != n {
			return fmt.Errorf("%d units were written, not %d", len(units), n)
		}
		return nil
	})
	writers := map[string]string{}
	for unit, terms := range units {
		require.Len(c.t, terms, 1, "writers of %s", unit)
		writers[unit] = terms[0].Pod
	}
	return writers
}

// DistinctValues returns a map's values, sorted and each once.
func DistinctValues(m map[string]string) []string {
	return slices.Compact(slices.Sorted(maps.Values(m)))
}

// AllowSlotLabels does what labelPolicy: Managed asks of an administrator, until the test ends.
func (c *Cluster) AllowSlotLabels(namespace string, groups ...string) {
	c.t.Helper()
	name := metav1.ObjectMeta{Name: namespace + "-backfill"}
	c.Create(&rbacv1.ClusterRole{ObjectMeta: name, Rules: []rbacv1.PolicyRule{{APIGroups: groups, Resources: []string{"*"}, Verbs: []string{"list", "watch", "patch"}}}})
	c.Create(&rbacv1.ClusterRoleBinding{
		ObjectMeta: name, RoleRef: rbacv1.RoleRef{Kind: "ClusterRole", Name: name.Name},
		Subjects: []rbacv1.Subject{{Kind: "ServiceAccount", Namespace: MeshNamespace, Name: ManagerName}},
	})
}

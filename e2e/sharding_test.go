//go:build e2e

package e2e

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"ctrlmesh.dev/ctrlmesh/api/v1alpha1"
	"ctrlmesh.dev/ctrlmesh/e2e/internal/audit"
	"ctrlmesh.dev/ctrlmesh/e2e/internal/harness"
	widgetv1 "ctrlmesh.dev/ctrlmesh/examples/widget/api/v1"
	"ctrlmesh.dev/ctrlmesh/internal/ownership"
	"ctrlmesh.dev/ctrlmesh/internal/podspec"
)

func TestShardsSplitTheWorkAndFailOver(t *testing.T) {
	t.Parallel()
	c := harness.New(t)
	op := c.NewOperator("split")
	tenants := c.Tenants(30)
	op.CreateWidgets(tenants[:15]...)
	op.Shard(harness.Shards(3))
	op.Deploy(harness.Workload{Replicas: 6, Sharded: true})
	status := op.AwaitSharded(6)
	op.CreateWidgets(tenants[15:]...)

	before := op.Owners()
	require.Equal(t, before, c.SoleWriters(len(tenants), op.WidgetWrites, audit.ByNamespace))
	var leaders []string
	for _, shard := range status.Shards {
		require.Len(t, shard.Pods, 2, "pods of shard %s", shard.Name)
		leaders = append(leaders, shard.Leader)
	}
	require.ElementsMatch(t, leaders, harness.DistinctValues(before))
	for _, tenant := range tenants {
		require.NoError(t, op.Client.Get(t.Context(), client.ObjectKey{Namespace: tenant, Name: op.Namespace}, &appsv1.Deployment{}))
	}

	// A frozen leader can neither release its lock nor come back before its standby.
	victim := status.Shards[1]
	standby := victim.Pods[1-slices.Index(victim.Pods, victim.Leader)]
	require.NoError(t, c.Signal(op.Namespace, victim.Leader, harness.OperatorContainer, "STOP"))
	after := op.Owners()
	require.NoError(t, c.Signal(op.Namespace, victim.Leader, harness.OperatorContainer, "KILL"))
	for tenant, owner := range before {
		if owner == victim.Leader {
			owner = standby
		}
		require.Equal(t, owner, after[tenant], "owner of %s", tenant)
	}

	// A deleted leader's shard stays with that shard's pods.
	victim = status.Shards[2]
	c.DeletePod(op.Namespace, victim.Leader)
	c.Await("the deleted leader to go", func() error {
		if _, there := c.ShardOfPod(op.Namespace)[victim.Leader]; there {
			return fmt.Errorf("%s is still there", victim.Leader)
		}
		return nil
	})
	for tenant, owner := range op.Owners() {
		if before[tenant] == victim.Leader {
			require.Equal(t, victim.Name, c.ShardOfPod(op.Namespace)[owner], "shard of %s", tenant)
		} else {
			require.Equal(t, after[tenant], owner, "owner of %s", tenant)
		}
	}
	op.RequireOneWriter()
	require.Empty(t, op.SeenDeleted())
	require.False(t, slices.ContainsFunc(c.Writes(harness.MeshNamespace, "widgets", "deployments"), func(w audit.Request) bool { return w.Name == op.Namespace }),
		"the mesh wrote to one of the operator's objects")
	require.False(t, slices.ContainsFunc(op.Widgets(), func(w widgetv1.Widget) bool { return len(w.Labels) > 0 }), "the mesh labelled a Widget")
	require.True(t, slices.ContainsFunc(c.Audit(op.Namespace), func(r audit.Request) bool { return strings.Contains(r.URI, "metadata.namespace!=tenant-") }),
		"the apiserver was not asked to leave other shards' namespaces out")
}

// This one also has a StatefulSet, a lock in another namespace, and slot labels.
func TestCanaryAndDedicatedShards(t *testing.T) {
	t.Parallel()
	c := harness.New(t)
	op := c.NewOperator("canary")
	op.CreateWidgets(c.Tenants(22)...)
	c.Apply("tenant-0", fmt.Sprintf(`
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: %[1]s}
rules:
- {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [%[1]s], verbs: [get, update]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: %[1]s}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: %[1]s}
subjects: [{kind: ServiceAccount, name: widget-operator, namespace: %[1]s}]
`, op.Namespace))
	large := map[string]string{"size": "large"}
	op.AllowSlotLabels(op.Namespace, op.Group, "apps")
	op.Shard(func(spec *v1alpha1.ShardingConfigSpec) {
		spec.LeaderElection.Namespace, spec.LeaderElection.Name = "tenant-0", op.Namespace
		spec.LabelPolicy = v1alpha1.LabelsManaged
		spec.Root = v1alpha1.Root{Shards: 1, Canary: &v1alpha1.Canary{Namespaces: []v1alpha1.NamespacePattern{"tenant-2*"}}}
		spec.Limits = []v1alpha1.DedicatedShard{{
			Name: "big", Namespaces: []v1alpha1.NamespacePattern{"tenant-7", "tenant-21"}, PodSelector: &metav1.LabelSelector{MatchLabels: large},
		}}
	})
	args := []string{"--lock-namespace=tenant-0", "--lock=" + op.Namespace}
	op.Deploy(harness.Workload{Name: "large", Labels: large, Replicas: 1, Sharded: true, Args: args})
	op.Deploy(harness.Workload{StatefulSet: true, Replicas: 2, Sharded: true, Args: args})
	op.AwaitSharded(3)

	served := func() map[string][]string {
		owners, shards := op.Owners(), c.ShardOfPod(op.Namespace)
		namespaces := map[string][]string{}
		for tenant, pod := range owners {
			namespaces[shards[pod]] = append(namespaces[shards[pod]], tenant)
		}
		return namespaces
	}
	before := served()
	require.ElementsMatch(t, []string{"tenant-7", "tenant-21"}, before["big"], "a dedicated shard comes before the canary")
	require.ElementsMatch(t, []string{"tenant-2", "tenant-20"}, before["canary"])
	require.Len(t, before["0"], 18)
	require.Equal(t, "big", c.Pods(op.Namespace, "size=large")[0].Labels[podspec.ShardLabel])

	raised := time.Now()
	op.Shard(func(spec *v1alpha1.ShardingConfigSpec) { spec.Root.Canary.Percent = 50 })
	op.AwaitSharded(3)
	after := served()
	require.ElementsMatch(t, before["big"], after["big"])
	require.Subset(t, after["canary"], before["canary"])
	require.Greater(t, len(after["canary"]), len(before["canary"]))
	require.NotEmpty(t, after["0"])

	op.RequireOneWriter(raised)
	require.Empty(t, op.SeenDeleted())
	for _, widget := range op.Widgets() {
		require.Contains(t, widget.Labels, ownership.NamespaceSlotLabel)
	}
}

//go:build e2e

package e2e

import (
	"fmt"
	"maps"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"ctrlmesh.dev/ctrlmesh/e2e/internal/audit"
	"ctrlmesh.dev/ctrlmesh/e2e/internal/harness"
	"ctrlmesh.dev/ctrlmesh/internal/podspec"
)

// shardOfPod maps the names of a namespace's pods to their shards.
func shardOfPod(c *harness.Cluster, namespace string) map[string]string {
	shards := map[string]string{}
	for _, pod := range c.Pods(namespace, podspec.ShardLabel) {
		shards[pod.Name] = pod.Labels[podspec.ShardLabel]
	}
	return shards
}

// soleWriters waits until the audit log has writes to n units, and returns each unit's one writer.
func soleWriters(t *testing.T, c *harness.Cluster, n int, writes func() []audit.Request, key audit.Key) map[string]string {
	t.Helper()
	var units map[string][]audit.Term
	c.Await("the audit log", func() error {
		if units = audit.Terms(writes(), key); len(units) != n {
			return fmt.Errorf("%d units were written, not %d", len(units), n)
		}
		return nil
	})
	writers := map[string]string{}
	for unit, terms := range units {
		require.Len(t, terms, 1, "writers of %s", unit)
		writers[unit] = terms[0].Pod
	}
	return writers
}

func distinctValues(m map[string]string) []string {
	return slices.Compact(slices.Sorted(maps.Values(m)))
}

func TestShardsSplitTheWorkAndFailOver(t *testing.T) {
	t.Parallel()
	c := harness.New(t)
	op := c.NewOperator("split")
	tenants := c.Tenants(30)
	op.CreateWidgets(tenants[:15]...) // these get their slot label by backfill, the rest by webhook
	op.Shard(harness.Shards(3))
	op.Deploy(harness.Workload{Replicas: 6, Sharded: true})
	status := op.AwaitSharded(6)
	op.CreateWidgets(tenants[15:]...)

	before := op.Owners()
	require.Equal(t, before, soleWriters(t, c, len(tenants), op.WidgetWrites, audit.ByNamespace))
	var leaders []string
	for _, shard := range status.Shards {
		require.Len(t, shard.Pods, 2, "pods of shard %s", shard.Name)
		leaders = append(leaders, shard.Leader)
	}
	require.ElementsMatch(t, leaders, distinctValues(before))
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
		if _, there := shardOfPod(c, op.Namespace)[victim.Leader]; there {
			return fmt.Errorf("%s is still there", victim.Leader)
		}
		return nil
	})
	for tenant, owner := range op.Owners() {
		if before[tenant] == victim.Leader {
			require.Equal(t, victim.Name, shardOfPod(c, op.Namespace)[owner], "shard of %s", tenant)
		} else {
			require.Equal(t, after[tenant], owner, "owner of %s", tenant)
		}
	}
	op.RequireOneWriter()
	require.Empty(t, op.SeenDeleted())
}

//go:build e2e

package e2e

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"ctrlmesh.dev/ctrlmesh/api/v1alpha1"
	"ctrlmesh.dev/ctrlmesh/e2e/internal/audit"
	"ctrlmesh.dev/ctrlmesh/e2e/internal/harness"
	"ctrlmesh.dev/ctrlmesh/internal/podspec"
)

// startUnmeshed runs one ordinary replica under churn, meshes it with a merge patch of its Deployment, and shards it.
func startUnmeshed(t *testing.T, prefix, patch string) *harness.Operator {
	c := harness.New(t)
	op := c.NewOperator(prefix)
	op.CreateWidgets(c.Tenants(8)...)
	op.Deploy(harness.Workload{Replicas: 1, Unmeshed: true})
	unmeshed := harness.DistinctValues(op.Owners())
	op.Churn(200 * time.Millisecond)

	_, err := c.Kubectl("patch", "deployment", harness.OperatorName, "--namespace", op.Namespace, "--type=merge", "--patch", patch)
	require.NoError(t, err)
	op.Shard(harness.Shards(1))
	op.AwaitSharded(1)
	require.NotEqual(t, unmeshed, harness.DistinctValues(op.Owners()))
	return op
}

// awaitUnsharded waits until n pods are left, none of them in a shard, and one of them does all the work.
func awaitUnsharded(t *testing.T, op *harness.Operator, n int) {
	op.Await("the sharded pods to go", func() error {
		if left := op.ShardOfPod(op.Namespace); len(left) > 0 {
			return fmt.Errorf("still there: %v", left)
		}
		return nil
	})
	op.AwaitPods(op.Namespace, "", n)
	require.Len(t, harness.DistinctValues(op.Owners()), 1)
}

func deleteShardingConfig(t *testing.T, op *harness.Operator) {
	_, err := op.Kubectl("delete", "shardingconfig", harness.ConfigName, "--namespace", op.Namespace)
	require.NoError(t, err)
}

func TestShardingGoesOnAndOffWithOneWriter(t *testing.T) {
	t.Parallel()
	op := startUnmeshed(t, "switch", `{"metadata":{"annotations":{"ctrlmesh.dev/inject":"true"}}}`)
	op.Scale(2)
	op.Shard(harness.Shards(2))
	op.AwaitSharded(2)
	require.Len(t, harness.DistinctValues(op.Owners()), 2)

	deleteShardingConfig(t, op)
	awaitUnsharded(t, op, 2)
	op.RequireOneWriter()
	require.Empty(t, op.SeenDeleted())
}

func TestUndoToAnUnmeshedTemplateKeepsOneWriter(t *testing.T) {
	t.Parallel()
	// The mark is on the template: with it on the Deployment, the manager would mesh the old template again.
	op := startUnmeshed(t, "undo", `{"spec":{"template":{"metadata":{"annotations":{"ctrlmesh.dev/inject":"true"}}}}}`)
	_, err := op.Kubectl("rollout", "undo", "deployment", harness.OperatorName, "--namespace", op.Namespace)
	require.NoError(t, err)
	op.AwaitConfig(op.Namespace, harness.ConfigName, "status to name the unmeshed pod", func(config *v1alpha1.ShardingConfig) error {
		return harness.HasCondition(config, v1alpha1.ConditionReady, metav1.ConditionFalse, "PodNotMeshed", podspec.Inject)
	})

	deleteShardingConfig(t, op)
	awaitUnsharded(t, op, 1)
	op.RequireOneWriter()
}

// Two replicas with neither fence nor election are what the judge exists to catch, even with the excuses of a chaos step.
func TestJudgeCatchesARunWithoutTheFence(t *testing.T) {
	t.Parallel()
	c := harness.New(t)
	op := c.NewOperator("unfenced")
	op.CreateWidgets(c.Tenants(2)...)
	op.Deploy(harness.Workload{Replicas: 2, Unmeshed: true, Args: []string{"--leader-elect=false"}})
	op.Converge()
	op.Churn(200 * time.Millisecond)
	excuses := []time.Time{time.Now(), time.Now()}
	c.Await("the judge to find a breach", func() error {
		writes := op.WidgetWrites()
		breaches := audit.Judge(writes, audit.ByNamespace, excuses...)
		if len(breaches) == 0 {
			return fmt.Errorf("none in %d writes", len(writes))
		}
		t.Logf("%d breaches in %d writes, such as %s", len(breaches), len(writes), breaches[0])
		return nil
	})
}

//go:build e2e

package e2e

import (
	"testing"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"ctrlmesh.dev/ctrlmesh/api/v1alpha1"
	"ctrlmesh.dev/ctrlmesh/e2e/internal/harness"
)

// A person makes one mistake after another, and mends each as the status says.
func TestStatusExplainsTrouble(t *testing.T) {
	t.Parallel()
	c := harness.New(t)
	op := c.NewOperator("trouble")
	op.CreateWidgets(c.Tenants(4)...)
	says := func(condition string, words ...string) {
		t.Helper()
		c.AwaitConfig(op.Namespace, harness.ConfigName, words[0], func(config *v1alpha1.ShardingConfig) error {
			return harness.HasCondition(config, condition, metav1.ConditionFalse, words...)
		})
	}

	op.Shard(func(spec *v1alpha1.ShardingConfigSpec) {
		spec.Root.Shards = 2
		spec.Resources[0].Resources = []string{"gadgets"}
	})
	says(v1alpha1.ConditionReady, "ResourceNotFound", "spec.resources[0]", "gadgets")

	op.Shard(func(spec *v1alpha1.ShardingConfigSpec) {
		spec.Resources[0].Resources = []string{"widgets"}
		spec.LeaderElection.Name = "widget-lock"
	})
	says(v1alpha1.ConditionReady, "NoPods", "app=widget-operator")

	op.Deploy(harness.Workload{Replicas: 1, Sharded: true})
	says(v1alpha1.ConditionReady, "WrongLock", "widget-leader", "widget-lock")
	require.Empty(t, op.WidgetWrites())

	op.Shard(func(spec *v1alpha1.ShardingConfigSpec) { spec.LeaderElection.Name = "widget-leader" })
	says(v1alpha1.ConditionReady, "TooFewPods", "Scale the operator up by 1")

	op.Scale(2)
	status := op.AwaitSharded(2)
	require.Equal(t, "2/2", status.Served)
	op.Converge()
	op.RequireOneWriter()

	op.Shard(func(spec *v1alpha1.ShardingConfigSpec) {
		spec.LeaderElection = v1alpha1.LeaderElection{Type: v1alpha1.LockNone}
	})
	says(v1alpha1.ConditionWorkloadSupported, "WouldDeadlock", "Recreate")
}

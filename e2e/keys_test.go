//go:build e2e

package e2e

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"ctrlmesh.dev/ctrlmesh/api/v1alpha1"
	"ctrlmesh.dev/ctrlmesh/e2e/internal/audit"
	"ctrlmesh.dev/ctrlmesh/e2e/internal/harness"
)

// widgetsByName has each Widget's Deployment follow it.
func widgetsByName(op *harness.Operator, spec *v1alpha1.ShardingConfigSpec) {
	spec.Resources = []v1alpha1.ShardedResources{
		{APIGroups: []string{op.Group}, Resources: []string{"widgets"}, ShardBy: v1alpha1.ShardByName},
		{APIGroups: []string{"apps"}, Resources: []string{"deployments"}, ShardBy: v1alpha1.ShardByKey, Key: &v1alpha1.ShardKey{Owner: "Widget", Missing: v1alpha1.MissingByName}},
	}
}

func awaitShards(op *harness.Operator, shards, pods int) v1alpha1.ShardingConfigStatus {
	op.AwaitConfig(op.Namespace, harness.ConfigName, fmt.Sprint(shards, " shards"), func(config *v1alpha1.ShardingConfig) error {
		if len(config.Status.Shards) != shards {
			return fmt.Errorf("there are %d", len(config.Status.Shards))
		}
		return nil
	})
	return op.AwaitSharded(pods)
}

func TestShardsFollowTheReplicas(t *testing.T) {
	t.Parallel()
	op := harness.New(t).NewOperator("replicas")
	for i := range 18 {
		op.CreateWidget(op.Namespace, fmt.Sprint("widget-", i))
	}
	op.Shard(func(spec *v1alpha1.ShardingConfigSpec) {
		widgetsByName(op, spec)
		spec.Root = v1alpha1.Root{PodsPerShard: 2}
	})
	op.Deploy(harness.Workload{Replicas: 2, Sharded: true})
	awaitShards(op, 1, 2)
	op.Churn(100 * time.Millisecond)
	var causes []time.Time
	for _, step := range []struct{ replicas, shards int }{{6, 3}, {1, 1}} {
		causes = append(causes, time.Now())
		op.Scale(int32(step.replicas))
		awaitShards(op, step.shards, step.replicas)
		writers := map[string]bool{}
		for _, widget := range op.Converge() {
			writers[widget.Status.ReconciledBy] = true
		}
		require.Len(t, writers, step.shards)
	}
	require.Empty(t, audit.Judge(op.WidgetWrites(), audit.ByName, causes...))
	require.Empty(t, op.SeenDeleted())
}

func TestCanaryByKeyAndByNamespaceLabel(t *testing.T) {
	t.Parallel()
	c := harness.New(t)
	op := c.NewOperator("bykey")
	other := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: c.Namespace("bykey")}}
	op.CreateWidget(other.Name, "elsewhere")
	for _, name := range []string{"test-a", "test-b", "orders", "plain"} {
		op.CreateWidget(op.Namespace, name)
	}
	op.Shard(func(spec *v1alpha1.ShardingConfigSpec) {
		widgetsByName(op, spec)
		spec.HandoverPolicy = v1alpha1.HandoverLive
		spec.Root = v1alpha1.Root{Shards: 1, Canary: &v1alpha1.Canary{
			Keys: []v1alpha1.KeyPattern{"test-*"}, NamespaceSelector: &metav1.LabelSelector{MatchLabels: map[string]string{"canary-of": op.Namespace}},
		}}
		spec.Limits = []v1alpha1.DedicatedShard{{Name: "big", Keys: []v1alpha1.KeyPattern{"orders"}}}
	})
	op.Deploy(harness.Workload{Replicas: 3, Sharded: true})
	op.AwaitSharded(3)
	served := func() map[string]string {
		widgets, shardOf, shards := op.Converge(), c.ShardOfPod(op.Namespace), map[string]string{}
		for _, widget := range widgets {
			shards[widget.Name] = shardOf[widget.Status.ReconciledBy]
		}
		return shards
	}
	require.Equal(t, map[string]string{"test-a": "canary", "test-b": "canary", "orders": "big", "plain": "0", "elsewhere": "0"}, served())

	c.Update(other, func() { other.Labels["canary-of"] = op.Namespace })
	c.Await("the namespace to move", func() error {
		if shard := served()["elsewhere"]; shard != "canary" {
			return fmt.Errorf("it is in shard %s", shard)
		}
		return nil
	})
	require.Empty(t, audit.Judge(op.WidgetWrites(), audit.ByName))
	require.Regexp(t, `deployments.*canary.*listed as test-\*`, cliRun(t, "owner", "--namespace", op.Namespace, op.Namespace, "test-a"))
	c.Await("the status to show the load", func() error {
		if text := cliRun(t, "status", "--namespace", op.Namespace); !strings.Contains(text, "orders 100%") {
			return fmt.Errorf("it says:\n%s", text)
		}
		return nil
	})
}

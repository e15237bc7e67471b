//go:build e2e

package e2e

import (
	"context"
	"fmt"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"

	"ctrlmesh.dev/ctrlmesh/api/v1alpha1"
	"ctrlmesh.dev/ctrlmesh/e2e/internal/harness"
)

// fewestReady follows every change of the operator's pods, and returns the function that says how few were ever ready.
func fewestReady(t *testing.T, op *harness.Operator) func() int {
	ctx, stop := context.WithCancel(t.Context())
	pods := op.Clientset.CoreV1().Pods(op.Namespace)
	list, err := pods.List(ctx, metav1.ListOptions{})
	require.NoError(t, err)
	changes, err := pods.Watch(ctx, metav1.ListOptions{ResourceVersion: list.ResourceVersion})
	require.NoError(t, err)
	ready := map[string]bool{}
	note := func(pod *corev1.Pod, gone bool) {
		delete(ready, pod.Name)
		if !gone && pod.DeletionTimestamp == nil && slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
			return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue
		}) {
			ready[pod.Name] = true
		}
	}
	for i := range list.Items {
		note(&list.Items[i], false)
	}
	result := make(chan int, 1)
	go func() {
		fewest := len(ready)
		for event := range changes.ResultChan() {
			if pod, ok := event.Object.(*corev1.Pod); ok {
				note(pod, event.Type == watch.Deleted)
				fewest = min(fewest, len(ready))
			}
		}
		result <- fewest
	}()
	return func() int { stop(); return <-result }
}

func TestReplacementsHonourAPodDisruptionBudget(t *testing.T) {
	t.Parallel()
	c := harness.New(t)
	op := c.NewOperator("pdb")
	op.CreateWidgets(c.Tenants(12)...)
	minAvailable := func(n int) {
		c.Apply(op.Namespace, fmt.Sprintf(`{apiVersion: policy/v1, kind: PodDisruptionBudget, metadata: {name: budget},
			spec: {minAvailable: %d, selector: {matchLabels: {app: %s}}}}`, n, harness.OperatorName))
	}
	minAvailable(2)
	op.Deploy(harness.Workload{Replicas: 4})
	op.AwaitPods(op.Namespace, "", 4)
	fewest := fewestReady(t, op)

	op.Shard(harness.Shards(3))
	op.AwaitSharded(4)
	before := op.Owners()

	minAvailable(4)
	op.Shard(harness.Shards(4))
	c.AwaitConfig(op.Namespace, harness.ConfigName, "the budget to block", func(config *v1alpha1.ShardingConfig) error {
		return harness.HasCondition(config, v1alpha1.ConditionReady, metav1.ConditionFalse, "DisruptionBlocked", "PodDisruptionBudget budget needs 4 ready")
	})
	require.Equal(t, before, op.Owners())

	minAvailable(2)
	require.Len(t, op.AwaitSharded(4).Shards, 4)
	op.Converge()
	deleteShardingConfig(t, op)
	awaitUnsharded(t, op, 4)
	require.Equal(t, 2, fewest())
	op.RequireOneWriter()
	require.Empty(t, op.SeenDeleted())
}

func TestAServiceKeepsAReadyPod(t *testing.T) {
	t.Parallel()
	op, _ := twoShards(t, "service", 2, v1alpha1.HandoverRestart)
	op.Apply(op.Namespace, `{apiVersion: v1, kind: Service, metadata: {name: webhook}, spec: {selector: {app: widget-operator}, ports: [{port: 443}]}}`)
	fewest := fewestReady(t, op)
	op.Shard(func(spec *v1alpha1.ShardingConfigSpec) { spec.Resources[1].Read = v1alpha1.ReadAll })
	op.AwaitSharded(2)
	op.Converge()
	require.Equal(t, 1, fewest())
	op.RequireOneWriter()
}

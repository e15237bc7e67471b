//go:build e2e

package e2e

import (
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"ctrlmesh.dev/ctrlmesh/api/v1alpha1"
	"ctrlmesh.dev/ctrlmesh/e2e/internal/harness"
)

// BenchmarkRollout updates nine pods of an operator that does not release its lock on exit, and times from deleting a leader's pod until
// another holds the lock. They run unmeshed with one lock, in 3 shards that update at once, and in 3 that spec.rollout paces.
func BenchmarkRollout(b *testing.B) {
	const pods = 9
	for _, mode := range []string{"paced", "sharded", "unmeshed"} {
		b.Run(mode, func(b *testing.B) {
			op := harness.New(b).NewOperator("rollbench")
			if mode != "unmeshed" {
				op.Shard(func(spec *v1alpha1.ShardingConfigSpec) {
					if spec.Root.Shards = 3; mode == "paced" {
						spec.Rollout = &v1alpha1.Rollout{Shards: []string{"*"}}
					}
				})
			}
			op.Deploy(harness.Workload{Replicas: pods, Sharded: mode != "unmeshed", Unmeshed: mode == "unmeshed"})
			op.CreateWidgets(op.Tenants(12)...)
			op.AwaitPods(op.Namespace, "", pods)
			op.Converge()

			changes, longest := 0, time.Duration(0)
			for b.Loop() {
				stop := watchLeaders(b, op)
				version := time.Now().Format("v150405")
				op.SetArgs("--version=" + version)
				_, err := op.Kubectl("rollout", "status", "deployment/"+harness.OperatorName, "--namespace", op.Namespace)
				require.NoError(b, err)
				op.Await("the new version to lead everywhere", func() error {
					for _, widget := range op.Converge() {
						if widget.Status.OperatorVersion != version {
							return errors.New(widget.Status.ReconciledBy + " still leads")
						}
					}
					return nil
				})
				for _, gap := range stop() {
					changes, longest = changes+1, max(longest, gap)
				}
			}
			b.ReportMetric(float64(changes)/float64(b.N), "leader-changes")
			b.ReportMetric(longest.Seconds(), "s-longest-leaderless")
		})
	}
}

// watchLeaders times each change of leader, from when the old one's pod is deleted until another pod holds its lock.
func watchLeaders(b *testing.B, op *harness.Operator) (stop func() []time.Duration) {
	ctx, cancel := context.WithCancel(b.Context())
	pods, err := op.Clientset.CoreV1().Pods(op.Namespace).Watch(ctx, metav1.ListOptions{})
	require.NoError(b, err)
	leases, err := op.Clientset.CoordinationV1().Leases(op.Namespace).Watch(ctx, metav1.ListOptions{})
	require.NoError(b, err)
	result := make(chan []time.Duration)
	go func() {
		var gaps []time.Duration
		deleted, leaders := map[string]time.Time{}, map[string]string{}
		for ctx.Err() == nil {
			select {
			case event := <-pods.ResultChan():
				if pod, ok := event.Object.(*corev1.Pod); ok && pod.DeletionTimestamp != nil && deleted[pod.Name].IsZero() {
					deleted[pod.Name] = time.Now()
				}
			case event := <-leases.ResultChan():
				if lease, ok := event.Object.(*coordinationv1.Lease); ok {
					// controller-runtime's identity is the pod's name, an underscore, and a UUID.
					pod, _, held := strings.Cut(ptr.Deref(lease.Spec.HolderIdentity, ""), "_")
					if previous := leaders[lease.Name]; held && previous != pod {
						if leaders[lease.Name] = pod; previous != "" {
							gaps = append(gaps, time.Since(deleted[previous]))
						}
					}
				}
			}
		}
		result <- gaps
	}()
	return func() []time.Duration { cancel(); return <-result }
}

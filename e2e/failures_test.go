//go:build e2e

package e2e

import (
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"ctrlmesh.dev/ctrlmesh/api/v1alpha1"
	"ctrlmesh.dev/ctrlmesh/e2e/internal/harness"
	"ctrlmesh.dev/ctrlmesh/internal/ledger"
	"ctrlmesh.dev/ctrlmesh/internal/podspec"
)

// twoShards runs an operator whose shard "1" has one pod, and returns that pod's name.
func twoShards(t testing.TB, prefix string, replicas int, policy v1alpha1.HandoverPolicy) (op *harness.Operator, only string) {
	c := harness.New(t)
	op = c.NewOperator(prefix)
	op.CreateWidgets(c.Tenants(8)...)
	op.Shard(func(spec *v1alpha1.ShardingConfigSpec) { spec.Root.Shards, spec.HandoverPolicy = 2, policy })
	op.Deploy(harness.Workload{Replicas: int32(replicas), Sharded: true})
	shard := op.AwaitSharded(replicas).Shards[1]
	require.Len(t, shard.Pods, 1)
	op.Converge()
	return op, shard.Leader
}

// freeze stops a pod's processes until thaw is called or the test ends.
func freeze(t testing.TB, op *harness.Operator, pod string) (thaw func()) {
	thaw = op.Freeze(op.Namespace, pod, harness.OperatorContainer, podspec.ProxyContainer)
	t.Cleanup(thaw)
	return thaw
}

// crashLoop kills a pod's operator whenever it runs, until the test ends.
func crashLoop(t testing.TB, op *harness.Operator, pod string) {
	require.NoError(t, op.Signal(op.Namespace, pod, harness.OperatorContainer, "KILL"))
	go func() {
		for ; t.Context().Err() == nil; time.Sleep(500 * time.Millisecond) {
			_ = op.Signal(op.Namespace, pod, harness.OperatorContainer, "KILL") // mostly it is down already
		}
	}()
}

func awaitTakeover(op *harness.Operator, failed string) {
	op.AwaitConfig(op.Namespace, harness.ConfigName, "another pod to lead", func(config *v1alpha1.ShardingConfig) error {
		if leader := config.Status.Shards[1].Leader; leader == "" || leader == failed {
			return fmt.Errorf("the leader is %q", leader)
		}
		return nil
	})
}

func awaitNoLeader(op *harness.Operator, frozen string) {
	op.AwaitConfig(op.Namespace, harness.ConfigName, "the status to tell", func(config *v1alpha1.ShardingConfig) error {
		if config.Status.Shards[1].Leader != "" {
			return errors.New("the shard has a leader")
		}
		return harness.HasCondition(config, v1alpha1.ConditionReady, metav1.ConditionFalse, "NoLeader", frozen+" has stopped renewing")
	})
}

func TestAFailedShardGetsAnotherShardsStandby(t *testing.T) {
	t.Parallel()
	t.Run("frozen", func(t *testing.T) {
		t.Parallel()
		op, only := twoShards(t, "frozen", 2, v1alpha1.HandoverRestart)
		thaw := freeze(t, op, only)
		awaitNoLeader(op, only)
		op.Scale(3)
		awaitTakeover(op, only)
		op.Converge()
		thaw()
		op.Converge()
		op.RequireOneWriter()
	})
	t.Run("crash-looping", func(t *testing.T) {
		t.Parallel()
		op, only := twoShards(t, "crashing", 3, v1alpha1.HandoverRestart)
		crashLoop(t, op, only)
		awaitTakeover(op, only)
		require.NotContains(t, harness.DistinctValues(op.Owners()), only)
		op.RequireOneWriter()
	})
}

// BenchmarkTakeover times a shard whose only pod fails, until the status names another leader, or says that it has none.
// The operator's lock lasts 15 s, and the other shard has a standby except in the last case.
func BenchmarkTakeover(b *testing.B) {
	stop := func(t testing.TB, op *harness.Operator, pod string) { freeze(t, op, pod) }
	for _, scenario := range []struct {
		name     string
		replicas int
		fail     func(testing.TB, *harness.Operator, string)
		await    func(*harness.Operator, string)
	}{{"crash", 3, crashLoop, awaitTakeover}, {"frozen", 3, stop, awaitTakeover}, {"told", 2, stop, awaitNoLeader}} {
		b.Run(scenario.name, func(b *testing.B) {
			op, only := twoShards(b, "takeover", scenario.replicas, v1alpha1.HandoverRestart)
			start := time.Now()
			scenario.fail(b, op, only)
			scenario.await(op, only)
			b.ReportMetric(time.Since(start).Seconds(), "s")
		})
	}
}

// The pod wakes while its token is still good, with its old rules and a backlog of changes.
func TestAPausedPodThatIsDeletedByForceIsFenced(t *testing.T) {
	t.Parallel()
	op, only := twoShards(t, "forced", 2, v1alpha1.HandoverLive)
	op.Churn(200 * time.Millisecond)
	thaw := freeze(t, op, only)
	op.Shard(harness.Shards(1))
	deleted := time.Now()
	require.NoError(t, op.Clientset.CoreV1().Pods(op.Namespace).Delete(t.Context(), only, *metav1.NewDeleteOptions(0)))
	op.AwaitConfig(op.Namespace, harness.ConfigName, "the wait for the pod's token", func(config *v1alpha1.ShardingConfig) error {
		return harness.HasCondition(config, v1alpha1.ConditionReady, metav1.ConditionFalse, "Waiting for pod "+only+" to stop writing")
	})
	thaw()
	op.AwaitSharded(2)
	require.Len(t, harness.DistinctValues(op.Owners()), 1)
	op.RequireOneWriter(deleted)
}

// loseConnections makes a meshed operator's open connections drop their packets, and returns how long it was blind.
// It elects no leader, so nothing but the sidecar can end the silence.
func loseConnections(t testing.TB) time.Duration {
	c := harness.New(t)
	op := c.NewOperator("silent")
	op.CreateWidgets(c.Tenants(2)...)
	op.Deploy(harness.Workload{Replicas: 1, Args: []string{"--leader-elect=false"}})
	op.Converge()
	pod := op.AwaitPods(op.Namespace, "", 1)[0]
	c.IPTables(op.Namespace, pod.Name, "-A OUTPUT -p tcp --syn -j CONNMARK --set-mark 1")
	c.IPTables(op.Namespace, pod.Name, "-A INPUT ! -i lo -p tcp -m connmark ! --mark 1 -j DROP")
	start := time.Now()
	op.Converge()
	require.Zero(t, op.OperatorPods()[0].Status.ContainerStatuses[0].RestartCount)
	return time.Since(start)
}

func TestAnOperatorOutlivesConnectionsThatLoseTheirPackets(t *testing.T) {
	t.Parallel()
	loseConnections(t)
}

// BenchmarkLostConnections times from dropping the packets of a pod's established connections until its operator reconciles again.
func BenchmarkLostConnections(b *testing.B) { b.ReportMetric(loseConnections(b).Seconds(), "s") }

// Not parallel: it stops the manager. What it puts back is what a restore of etcd would, apart from resource versions.
func TestOneLayoutAgainAfterARestore(t *testing.T) {
	op, _ := twoShards(t, "restore", 3, v1alpha1.HandoverLive)
	var leases coordinationv1.LeaseList
	var backup corev1.ConfigMap
	require.NoError(t, op.Client.List(t.Context(), &leases, client.InNamespace(op.Namespace), client.MatchingLabels{podspec.ManagedLabel: "ack"}))
	require.NoError(t, op.Client.Get(t.Context(), client.ObjectKey{Namespace: op.Namespace, Name: ledger.ConfigMapName}, &backup))
	op.Shard(harness.Shards(3))
	op.AwaitSharded(3)

	// The webhook has to admit the old spec, so only the manager's leadership is taken away.
	resume := op.SuspendManager()
	op.Shard(harness.Shards(2))
	for _, lease := range leases.Items {
		stored := lease.DeepCopy()
		op.Update(stored, func() { stored.Annotations = lease.Annotations })
	}
	stored := backup.DeepCopy()
	op.Update(stored, func() { stored.Data = backup.Data })
	resume()
	require.Len(t, op.AwaitSharded(3).Shards, 2)
	require.Len(t, harness.DistinctValues(op.Owners()), 2)
	op.RequireOneWriter()
}

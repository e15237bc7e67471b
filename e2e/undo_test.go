//go:build e2e

package e2e

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"ctrlmesh.dev/ctrlmesh/api/v1alpha1"
	"ctrlmesh.dev/ctrlmesh/e2e/internal/harness"
)

const maxLag = 5 * time.Second

// guarded is an operator of two shards, whose rollouts are checked and undone.
type guarded struct {
	*harness.Operator
	t testing.TB
}

func newGuarded(t testing.TB, statefulSet bool, change func(*v1alpha1.Rollout)) guarded {
	c := harness.New(t)
	op := c.NewOperator("undo")
	op.CreateWidgets(c.Tenants(6)...)
	op.Shard(func(spec *v1alpha1.ShardingConfigSpec) {
		spec.Root.Shards = 2
		spec.Rollout = &v1alpha1.Rollout{Shards: []string{"*"}, Soak: &metav1.Duration{Duration: time.Hour}, OnFailure: v1alpha1.FailureUndo, Checks: &v1alpha1.RolloutChecks{
			MaxFailedPercent: new(int32(5)), Lag: &v1alpha1.LagCheck{APIGroups: []string{op.Group}, Resources: []string{"widgets"}, Max: metav1.Duration{Duration: maxLag}},
		}}
		change(spec.Rollout)
	})
	op.Deploy(harness.Workload{Replicas: 2, Sharded: true, StatefulSet: statefulSet})
	op.AwaitSharded(2)
	op.Converge()
	return guarded{op, t}
}

func (g guarded) await(what string, done func(v1alpha1.RolloutStatus) bool) v1alpha1.RolloutStatus {
	g.t.Helper()
	return *g.AwaitConfig(g.Namespace, harness.ConfigName, what, func(config *v1alpha1.ShardingConfig) error {
		if config.Status.Rollout == nil || !done(*config.Status.Rollout) {
			return fmt.Errorf("the rollout is %+v", config.Status.Rollout)
		}
		return nil
	}).Rollout
}

// awaitUndone returns once the first version is all that runs.
func (g guarded) awaitUndone(cause v1alpha1.FailureCause) *v1alpha1.RolloutFailure {
	g.t.Helper()
	failure := g.await("the undo for "+string(cause), func(r v1alpha1.RolloutStatus) bool {
		return r.Phase == v1alpha1.RolloutComplete && r.Failure != nil && r.Failure.Undone && r.Failure.Cause == cause
	}).Failure
	g.AwaitSharded(2)
	for _, pod := range g.OperatorPods() {
		require.Len(g.t, pod.Spec.Containers[0].Args, 1, "the flags of %s", pod.Name)
	}
	return failure
}

func (g guarded) awaitSoak() {
	g.await("the soak", func(r v1alpha1.RolloutStatus) bool { return strings.HasSuffix(r.Message, "soaking.") })
}

func TestBadRevisionsAreUndone(t *testing.T) {
	t.Parallel()
	for kind, statefulSet := range map[string]bool{"Deployment": false, "StatefulSet": true} {
		t.Run(kind, func(t *testing.T) {
			t.Parallel()
			g := newGuarded(t, statefulSet, func(*v1alpha1.Rollout) {})
			g.Churn(300 * time.Millisecond)
			g.SetArgs("--call-time=1h")
			failure := g.awaitUndone(v1alpha1.CauseLag)
			require.Equal(t, []string{"0", "widgets." + g.Group, "5s"}, []string{failure.Shard, failure.Subject, failure.Limit})
			lag, err := time.ParseDuration(failure.Value)
			require.NoError(t, err)
			require.Greater(t, lag, maxLag)

			_, err = cliTry("rollout", "status", "--namespace", g.Namespace, "--watch")
			require.ErrorContains(t, err, "failed and was undone", "a pipeline must not take that for success")

			t.Log("the same revision comes back")
			leaders := g.Owners()
			g.SetArgs("--call-time=1h")
			g.await("the hold", func(r v1alpha1.RolloutStatus) bool {
				return r.Phase == v1alpha1.RolloutHalted && strings.Contains(r.Message, "has come back")
			})
			time.Sleep(5 * time.Second)
			require.Equal(t, leaders, g.Owners())
			_, err = cliTry("rollout", "resume", "--namespace", g.Namespace)
			require.NoError(t, err)
			g.awaitSoak()
			g.awaitUndone(v1alpha1.CauseLag)

			g.SetArgs("--unknown-flag")
			g.awaitUndone(v1alpha1.CauseRestarted)
			g.SetArgs("--image=") // which the apiserver refuses in a Deployment
			g.Shard(func(spec *v1alpha1.ShardingConfigSpec) { spec.Rollout.Checks.Lag = nil })
			require.Equal(t, "5%", g.awaitUndone(v1alpha1.CauseFailedWrites).Limit)
			require.Contains(t, cliRun(t, "status", "--namespace", g.Namespace), "writes fail, and 5% may")
		})
	}
}

func TestARevisionThatNeverLeadsIsUndone(t *testing.T) {
	t.Parallel()
	g := newGuarded(t, false, func(*v1alpha1.Rollout) {})
	g.SetArgs("--lock=other")
	g.awaitUndone(v1alpha1.CauseNoLeader)
	g.Converge()
}

func TestARevisionIsUndoneWhenAnOldPodFindsTheBudgetEmpty(t *testing.T) {
	t.Parallel()
	g := newGuarded(t, false, func(rollout *v1alpha1.Rollout) { rollout.Checks = nil })
	owners, shards := g.Owners(), g.ShardOfPod(g.Namespace)
	tenantOf := map[string]string{}
	for tenant, pod := range owners {
		tenantOf[shards[pod]] = tenant
	}
	g.Apply(g.Namespace, `{apiVersion: ctrlmesh.dev/v1alpha1, kind: CircuitBreaker, metadata: {name: guard}, spec: {selector: {}, rules: [
		{name: creates, action: Trip, rate: {requests: 1, interval: 24h}, match: {resources: [{resources: [deployments], verbs: [create]}]}}]}}`)
	g.SetArgs("--version=v2")
	g.awaitSoak()
	g.CreateWidget(tenantOf["0"], g.Namespace+"-first")
	g.Await("the new pod to spend the budget", func() error {
		if text := cliRun(t, "status", "--namespace", g.Namespace); !strings.Contains(text, tenantOf["0"]+"/"+g.Namespace+"-first") {
			return errors.New(text)
		}
		return nil
	})
	g.CreateWidget(tenantOf["1"], g.Namespace+"-second")
	failure := g.awaitUndone(v1alpha1.CauseBreakerTripped)
	require.Equal(t, []string{"guard/creates", "1"}, []string{failure.Subject, failure.Value})
}

// BenchmarkUndo times from the moment at which a change has waited longer than the check allows, until a pod of the old
// revision leads the shard. The slowest of three counts.
func BenchmarkUndo(b *testing.B) {
	for kind, statefulSet := range map[string]bool{"Deployment": false, "StatefulSet": true} {
		b.Run(kind, func(b *testing.B) {
			g := newGuarded(b, statefulSet, func(*v1alpha1.Rollout) {})
			var slowest time.Duration
			for round := range 3 {
				g.SetArgs("--call-time=1h", fmt.Sprint("--version=", round))
				g.awaitSoak()
				time.Sleep(2 * time.Second) // for the new leader's first list
				bad, err := g.ShardingConfig(g.Namespace, harness.ConfigName)
				require.NoError(b, err)
				breach := time.Now().Add(maxLag)
				for _, tenant := range g.Tenants(6) {
					g.CreateWidget(tenant, fmt.Sprint(g.Namespace, "-", round))
				}
				g.AwaitConfig(g.Namespace, harness.ConfigName, "the old revision to lead", func(config *v1alpha1.ShardingConfig) error {
					if shard := config.Status.Shards[0]; shard.Leader == "" || shard.Revision == bad.Status.Rollout.Revision {
						return fmt.Errorf("the shard is %+v", shard)
					}
					return nil
				})
				slowest = max(slowest, time.Since(breach))
				g.awaitUndone(v1alpha1.CauseLag)
			}
			b.ReportMetric(slowest.Seconds(), "s")
		})
	}
}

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
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/intstr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"ctrlmesh.dev/ctrlmesh/api/v1alpha1"
	"ctrlmesh.dev/ctrlmesh/e2e/internal/audit"
	"ctrlmesh.dev/ctrlmesh/e2e/internal/harness"
	"ctrlmesh.dev/ctrlmesh/internal/podspec"
)

// rolling is an operator with a canary shard that serves one namespace, and a rollout.
type rolling struct {
	*harness.Operator
	t        *testing.T
	workload string
	// revision is the one that the pods started with.
	revision string
}

const rollingCanary = "tenant-0"

func newRolling(t *testing.T, rootShards int32, workload harness.Workload, shards ...string) *rolling {
	t.Helper()
	r := &rolling{Operator: harness.New(t).NewOperator("rollout"), t: t, workload: "deployment/" + harness.OperatorName}
	if workload.Sharded = true; workload.StatefulSet {
		r.workload = "statefulset/" + harness.OperatorName
	}
	r.CreateWidgets(r.Tenants(8)...)
	r.Shard(func(spec *v1alpha1.ShardingConfigSpec) {
		spec.Root = v1alpha1.Root{Shards: rootShards, Canary: &v1alpha1.Canary{Namespaces: []v1alpha1.NamespacePattern{rollingCanary}}}
		spec.Rollout = &v1alpha1.Rollout{Shards: shards, Soak: &metav1.Duration{Duration: 3 * time.Second}}
	})
	r.Deploy(workload)
	r.revision = r.AwaitSharded(int(workload.Replicas)).Shards[0].Revision
	r.Converge()
	return r
}

// awaitPhase waits for a phase of the rollout of any revision but the given one.
func (r *rolling) awaitPhase(phase v1alpha1.RolloutPhase, notOf string) v1alpha1.ShardingConfigStatus {
	r.t.Helper()
	return r.AwaitConfig(r.Namespace, harness.ConfigName, "the rollout to be "+string(phase), func(config *v1alpha1.ShardingConfig) error {
		if got := config.Status.Rollout; got == nil || got.Phase != phase || got.Revision == notOf {
			return fmt.Errorf("it is %+v", got)
		}
		return nil
	})
}

// versions returns the operator's version that reconciles the canary's namespace, and those that reconcile the rest.
func (r *rolling) versions() (canary, rest string) {
	r.t.Helper()
	others := map[string]string{}
	for _, widget := range r.Converge() {
		if widget.Namespace == rollingCanary {
			canary = widget.Status.OperatorVersion
		} else {
			others[widget.Namespace] = widget.Status.OperatorVersion
		}
	}
	return canary, strings.Join(harness.DistinctValues(others), "+")
}

func (r *rolling) requireVersions(canary, rest string) {
	r.t.Helper()
	gotCanary, gotRest := r.versions()
	require.Equal(r.t, [2]string{canary, rest}, [2]string{gotCanary, gotRest})
}

func (r *rolling) podsOutsideCanary() (uids []types.UID) {
	for _, pod := range r.Pods(r.Namespace, podspec.ShardLabel+","+podspec.ShardLabel+"!=canary") {
		require.Nil(r.t, pod.DeletionTimestamp, pod.Name)
		uids = append(uids, pod.UID)
	}
	return uids
}

func (r *rolling) kubectl(args ...string) {
	r.t.Helper()
	_, err := r.Kubectl(append(args, "--namespace", r.Namespace)...)
	require.NoError(r.t, err)
}

func (r *rolling) list(shards ...string) {
	r.Shard(func(spec *v1alpha1.ShardingConfigSpec) { spec.Rollout.Shards = shards })
}

// leaders returns, in order, each pod that has held a shard's lock, as "SHARD POD".
func (r *rolling) leaders() (terms []string) {
	last := map[string]string{}
	for _, write := range r.Writes(r.Namespace, "leases") {
		shard, isLock := strings.CutPrefix(write.Name, "ctrlmesh."+harness.ConfigName+".")
		if isLock && write.Code < 300 && last[shard] != write.Pod {
			last[shard] = write.Pod
			terms = append(terms, shard+" "+write.Pod)
		}
	}
	return terms
}

func TestRolloutGoesShardByShard(t *testing.T) {
	t.Parallel()
	for name, workload := range map[string]harness.Workload{"Deployment": {Replicas: 6}, "StatefulSet": {Replicas: 4, StatefulSet: true}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := newRolling(t, 2, workload, "canary")
			held := r.podsOutsideCanary()
			r.Churn(500 * time.Millisecond)
			r.SetArgs("--version=v2")
			status := r.awaitPhase(v1alpha1.RolloutHeld, r.revision)
			r.requireVersions("v2", "v1")
			require.Equal(t, held, r.podsOutsideCanary())

			// A pod lost in a held shard comes back at the old revision.
			lost := status.Shards[1]
			r.kubectl("delete", "pod", lost.Leader)
			r.AwaitConfig(r.Namespace, harness.ConfigName, "the lost pod's successor", func(config *v1alpha1.ShardingConfig) error {
				if got := config.Status.Shards[1]; len(got.Pods) != len(lost.Pods) || len(r.Pods(r.Namespace, podspec.ShardLabel+"="+lost.Name)) != len(lost.Pods) {
					return fmt.Errorf("shard: %+v", got)
				}
				return harness.HasCondition(config, v1alpha1.ConditionReady, metav1.ConditionTrue)
			})
			r.requireVersions("v2", "v1")
			var updated []string
			for _, pod := range r.OperatorPods() {
				if slices.Contains(pod.Spec.Containers[0].Args, "--version=v2") {
					updated = append(updated, pod.Name)
					require.Contains(t, []string{"", "canary"}, pod.Labels[podspec.ShardLabel], pod.Name)
				}
			}
			fromUpdated := slices.DeleteFunc(r.WidgetWrites(), func(w audit.Request) bool { return !slices.Contains(updated, w.Pod) })
			require.NotEmpty(t, fromUpdated)
			for _, write := range fromUpdated {
				require.Equal(t, rollingCanary, write.Namespace, write)
			}

			held = r.podsOutsideCanary()
			r.Shard(func(spec *v1alpha1.ShardingConfigSpec) {
				spec.Rollout.Shards, spec.Rollout.Paused = []string{"canary", "1", "*"}, true
			})
			r.awaitPhase(v1alpha1.RolloutPaused, r.revision)
			r.requireVersions("v2", "v1")
			require.Equal(t, held, r.podsOutsideCanary())

			before := len(r.leaders())
			r.Shard(func(spec *v1alpha1.ShardingConfigSpec) { spec.Rollout.Paused = false })
			r.awaitPhase(v1alpha1.RolloutComplete, r.revision)
			r.AwaitSharded(int(workload.Replicas))
			r.requireVersions("v2", "v2")
			r.RequireOneWriter()
			if workload.StatefulSet {
				return // its pods keep their names, so the audit log cannot count its leaders
			}
			var changed []string
			for _, term := range r.leaders()[before:] {
				changed = append(changed, strings.Fields(term)[0])
			}
			require.Equal(t, []string{"1", "0"}, changed, "one leader change a shard, in the listed order: %v", r.leaders())
			r.kubectl("rollout", "status", r.workload, "--timeout=2m")
		})
	}
}

func TestBadRevisionHaltsAtTheFirstShard(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]struct {
		statefulSet, undo bool
		flag, reason      string
	}{
		"crashes, undone":                 {undo: true, flag: "--no-such-flag", reason: "restarted"},
		"crashes, StatefulSet, undone":    {statefulSet: true, undo: true, flag: "--no-such-flag", reason: "restarted"},
		"never leads, pushed over":        {flag: "--lock-namespace=nowhere", reason: "no new pod took the lead"},
		"trips a breaker, then is undone": {undo: true, flag: "--version=greedy", reason: "tripped circuit breaker guard/writes"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := newRolling(t, 1, harness.Workload{Replicas: 2, StatefulSet: test.statefulSet}, "*")
			if strings.Contains(test.reason, "breaker") {
				r.guardAgainstNewRevisions()
			}
			others := r.podsOutsideCanary()
			r.SetArgs(test.flag)
			halted := r.awaitPhase(v1alpha1.RolloutHalted, r.revision).Rollout
			require.Contains(t, halted.Message, `shard "canary"`)
			require.Contains(t, halted.Message, test.reason)
			r.Await("an Event", func() error {
				var events corev1.EventList
				err := r.Client.List(t.Context(), &events, client.InNamespace(r.Namespace), client.MatchingFields{"reason": "RolloutHalted"})
				if err != nil || len(events.Items) == 0 {
					return fmt.Errorf("there is none (%w)", err)
				}
				return nil
			})

			r.list("canary")
			cure, phase := "v3", v1alpha1.RolloutHeld
			if test.undo {
				cure, phase = "v1", v1alpha1.RolloutComplete
				r.kubectl("rollout", "undo", r.workload)
			} else {
				r.SetArgs("--version=v3")
			}
			r.awaitPhase(phase, halted.Revision)
			r.requireVersions(cure, "v1")
			require.Equal(t, others, r.podsOutsideCanary())
		})
	}
}

// guardAgainstNewRevisions gives every revision but the first a budget that the churn soon spends.
func (r *rolling) guardAgainstNewRevisions() {
	r.Apply(r.Namespace, fmt.Sprintf(`
apiVersion: ctrlmesh.dev/v1alpha1
kind: CircuitBreaker
metadata: {name: guard}
spec:
  selector: {matchExpressions: [{key: pod-template-hash, operator: NotIn, values: [%q]}]}
  rules:
  - {name: writes, action: Trip, rate: {requests: 1, interval: 1h}, match: {resources: [{resources: [widgets/status]}]}}
`, r.revision))
	r.Shard(func(spec *v1alpha1.ShardingConfigSpec) { spec.Rollout.Soak.Duration = 15 * time.Second })
	r.Churn(200 * time.Millisecond)
}

// Not parallel: it deletes the manager's pods.
func TestRolloutSurvivesRestartsScalingAndResharding(t *testing.T) {
	r := newRolling(t, 1, harness.Workload{Replicas: 3}, "*")
	deployment := &appsv1.Deployment{ObjectMeta: metav1.ObjectMeta{Namespace: r.Namespace, Name: harness.OperatorName}}
	strategy := func(maxUnavailable int32, supported metav1.ConditionStatus, words ...string) {
		r.Update(deployment, func() { deployment.Spec.Strategy.RollingUpdate.MaxUnavailable = new(intstr.FromInt32(maxUnavailable)) })
		r.AwaitConfig(r.Namespace, harness.ConfigName, "RolloutSupported", func(config *v1alpha1.ShardingConfig) error {
			return harness.HasCondition(config, v1alpha1.ConditionRolloutSupported, supported, words...)
		})
	}
	r.Shard(func(spec *v1alpha1.ShardingConfigSpec) { spec.Rollout = nil })
	r.Update(deployment, func() { deployment.Spec.Strategy.RollingUpdate.MaxUnavailable = new(intstr.FromInt32(1)) })
	r.Shard(func(spec *v1alpha1.ShardingConfigSpec) {
		spec.Rollout = &v1alpha1.Rollout{Shards: []string{"*"}, Soak: &metav1.Duration{Duration: 3 * time.Second}}
	})
	strategy(1, metav1.ConditionFalse, "set spec.strategy.rollingUpdate.maxUnavailable to 0")
	_, err := r.Kubectl("set", "env", "--namespace", r.Namespace, r.workload, "A=b")
	require.ErrorContains(t, err, "a new revision would reach all shards at once")
	strategy(0, metav1.ConditionTrue)

	r.Churn(500 * time.Millisecond)
	r.SetArgs("--version=v2")
	r.awaitPhase(v1alpha1.RolloutProgressing, r.revision)
	r.StopManager()()
	r.Scale(4)
	r.Shard(harness.Shards(2))
	r.StopManager()()
	r.awaitPhase(v1alpha1.RolloutComplete, r.revision)
	require.Len(t, r.AwaitSharded(4).Shards, 3)
	r.requireVersions("v2", "v2")
	r.RequireOneWriter()
	require.Empty(t, r.SeenDeleted())
}

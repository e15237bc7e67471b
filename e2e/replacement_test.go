//go:build e2e

package e2e

import (
	"errors"
	"testing"

	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"ctrlmesh.dev/ctrlmesh/api/v1alpha1"
	"ctrlmesh.dev/ctrlmesh/e2e/internal/harness"
	"ctrlmesh.dev/ctrlmesh/internal/podspec"
)

// revisionAge tells the revision that the pods started with from any later one.
type revisionAge bool

const firstRevision, laterRevision revisionAge = true, false

// awaitPod waits until a shard has a pod of such a revision whose Ready condition has the given status.
func (r *rolling) awaitPod(shard string, age revisionAge, ready corev1.ConditionStatus) (name string) {
	r.t.Helper()
	r.Await("a pod of shard "+shard+" with Ready="+string(ready), func() error {
		for _, pod := range r.Pods(r.Namespace, podspec.ShardLabel+"="+shard) {
			for _, condition := range pod.Status.Conditions {
				if condition.Type == corev1.PodReady && condition.Status == ready && revisionAge(pod.Labels[appsv1.DefaultDeploymentUniqueLabelKey] == r.revision) == age {
					name = pod.Name
					return nil
				}
			}
		}
		return errors.New("there is none")
	})
	return name
}

func TestRolloutIsInterruptedBeforeTheOldPodHasGone(t *testing.T) {
	t.Parallel()
	for name, crashes := range map[string]bool{"undone": false, "crashes, then undone": true} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := newRolling(t, 1, harness.Workload{Replicas: 2}, "*")
			others := r.podsOutsideCanary()
			// This keeps the Deployment from removing the old pod as soon as the new one is ready.
			deployment := &appsv1.Deployment{ObjectMeta: metav1.ObjectMeta{Namespace: r.Namespace, Name: harness.OperatorName}}
			r.Update(deployment, func() { deployment.Spec.MinReadySeconds = 15 })
			r.SetArgs("--version=v2")
			replacement := r.awaitPod("canary", laterRevision, corev1.ConditionTrue)
			old := r.awaitPod("canary", firstRevision, corev1.ConditionFalse)
			v2 := r.awaitPhase(v1alpha1.RolloutProgressing, r.revision).Rollout.Revision
			if crashes {
				require.NoError(t, r.Signal(r.Namespace, replacement, "operator", "KILL"))
				r.awaitPhase(v1alpha1.RolloutHalted, r.revision)
				require.Equal(t, old, r.awaitPod("canary", firstRevision, corev1.ConditionTrue))
			}

			r.kubectl("rollout", "undo", r.workload)
			r.awaitPhase(v1alpha1.RolloutComplete, v2)
			require.Equal(t, old, r.awaitPod("canary", firstRevision, corev1.ConditionTrue))
			r.requireVersions("v1", "v1")
			require.Equal(t, others, r.podsOutsideCanary())
		})
	}
}

func TestABrokenPodInALaterShardDoesNotBlockARollout(t *testing.T) {
	t.Parallel()
	r := newRolling(t, 1, harness.Workload{Replicas: 2}, "canary")
	held := r.podsOutsideCanary()
	// A pod in a crash loop is ready now and then, which lets a rollout slip past. One that cannot restart never is.
	broken := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: r.Namespace, Name: r.awaitPod("0", firstRevision, corev1.ConditionTrue)}}
	r.Update(broken, func() { broken.Spec.Containers[0].Image = "Not/An/Image/Name:" })
	r.awaitPod("0", firstRevision, corev1.ConditionFalse)

	r.SetArgs("--version=v2")
	r.awaitPhase(v1alpha1.RolloutHeld, r.revision)
	require.Equal(t, held, r.podsOutsideCanary())

	r.list("*")
	r.awaitPhase(v1alpha1.RolloutComplete, r.revision)
	r.requireVersions("v2", "v2")
}

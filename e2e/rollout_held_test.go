//go:build e2e

package e2e

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"ctrlmesh.dev/ctrlmesh/api/v1alpha1"
	"ctrlmesh.dev/ctrlmesh/e2e/internal/harness"
	"ctrlmesh.dev/ctrlmesh/internal/podspec"
)

func TestAHeldRolloutSurvivesScaling(t *testing.T) {
	t.Parallel()
	r := newRolling(t, 2, harness.Workload{Replicas: 3}, "canary")
	r.SetArgs("--version=v2")
	held := r.awaitPhase(v1alpha1.RolloutHeld, r.revision).Rollout.Revision
	for _, detour := range []int32{6, 1, 0} {
		for _, replicas := range []int32{detour, 3} {
			r.Scale(replicas)
			r.Await(fmt.Sprint(replicas, " pods in shards, by way of ", detour), func() error {
				if pods := r.Pods(r.Namespace, podspec.ShardLabel); len(pods) != int(replicas) {
					return fmt.Errorf("there are %d", len(pods))
				}
				return nil
			})
		}
		r.requireVersions("v2", "v1")
		r.awaitPhase(v1alpha1.RolloutHeld, r.revision)
	}

	others := r.podsOutsideCanary()
	r.kubectl("rollout", "undo", r.workload)
	r.awaitPhase(v1alpha1.RolloutComplete, held)
	r.kubectl("rollout", "status", r.workload, "--timeout=2m")
	r.requireVersions("v1", "v1")
	require.Equal(t, others, r.podsOutsideCanary())
	r.RequireOneWriter()
}

// These are the two cases of docs/gitops.md.
func TestHelmAndAHeldCanary(t *testing.T) {
	t.Parallel()
	r := newRolling(t, 1, harness.Workload{Replicas: 2}, "canary")
	var deployment appsv1.Deployment
	require.NoError(t, r.Client.Get(t.Context(), client.ObjectKey{Namespace: r.Namespace, Name: harness.OperatorName}, &deployment))
	chart := t.TempDir()
	require.NoError(t, os.Mkdir(filepath.Join(chart, "templates"), 0o755))
	require.NoError(t, os.WriteFile(filepath.Join(chart, "Chart.yaml"), []byte("{apiVersion: v2, name: operator, version: 1.0.0}"), 0o644))
	upgrade := func(flags ...string) error {
		spec, err := json.Marshal(deployment.Spec)
		require.NoError(t, err)
		manifest := fmt.Appendf(nil, "apiVersion: apps/v1\nkind: Deployment\nmetadata: {name: %s}\nspec: %s\n", deployment.Name, spec)
		require.NoError(t, os.WriteFile(filepath.Join(chart, "templates", "operator.yaml"), manifest, 0o644))
		return r.Helm(r.Namespace, append([]string{"upgrade", "--install", "operator", chart, "--take-ownership", "--force-conflicts"}, flags...)...)
	}
	require.NoError(t, upgrade())
	container := &deployment.Spec.Template.Spec.Containers[0]
	container.Args = append(container.Args, "--version=v2")

	require.ErrorContains(t, upgrade("--rollback-on-failure", "--timeout=20s"), "deadline exceeded")
	r.AwaitSharded(2)
	r.requireVersions("v1", "v1")

	require.NoError(t, upgrade())
	r.awaitPhase(v1alpha1.RolloutHeld, r.revision)
	r.requireVersions("v2", "v1")
}

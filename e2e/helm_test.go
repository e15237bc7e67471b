//go:build e2e

package e2e

import (
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"ctrlmesh.dev/ctrlmesh/api/v1alpha1"
	"ctrlmesh.dev/ctrlmesh/e2e/internal/harness"
	"ctrlmesh.dev/ctrlmesh/internal/repo"
)

// Not parallel: it swaps the installed mesh for the chart, and that for the kustomize base.
func TestInstallsAndUpgradesRestartNoOperator(t *testing.T) {
	c := harness.New(t)
	helm := func(args ...string) error { return c.Helm(harness.MeshNamespace, args...) }
	chart, base := filepath.Join(repo.Root(), "charts", "ctrlmesh"), filepath.Join(repo.Root(), "manifests")

	op := c.NewOperator("helm")
	op.CreateWidgets(c.Tenants(6)...)
	op.Shard(harness.Shards(2))
	op.Deploy(harness.Workload{Replicas: 2, Sharded: true})
	op.AwaitSharded(2)
	restarts := func() map[types.UID]int32 {
		found := map[types.UID]int32{}
		for _, pod := range op.OperatorPods() {
			require.Nil(t, pod.DeletionTimestamp)
			for _, status := range slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses) {
				found[pod.UID] += status.RestartCount
			}
		}
		return found
	}
	before := restarts()

	t.Cleanup(func() {
		assert.NoError(t, helm("uninstall", "ctrlmesh", "--ignore-not-found"))
		_, err := c.Kubectl("apply", "--kustomize", base)
		require.NoError(t, err)
		c.AwaitManager()
	})
	// The manager goes first, while it may still release its lock. The CRDs stay, and with them the ShardingConfig.
	_, err := c.Kubectl("delete", "--namespace", harness.MeshNamespace, "deployment/"+harness.ManagerName)
	require.NoError(t, err)
	c.AwaitPods(harness.MeshNamespace, "app.kubernetes.io/name=ctrlmesh", 0)
	_, err = c.Kubectl("delete", "--namespace", harness.MeshNamespace, "--selector", "app.kubernetes.io/name=ctrlmesh",
		"mutatingwebhookconfigurations,validatingwebhookconfigurations,services,poddisruptionbudgets,clusterrolebindings,clusterroles,rolebindings,roles,serviceaccounts")
	require.NoError(t, err)
	_, err = c.Kubectl("delete", "--namespace", harness.MeshNamespace, "secret/ctrlmesh-webhook")
	require.NoError(t, err)

	require.NoError(t, helm("install", "ctrlmesh", chart, "--take-ownership", "--force-conflicts"))
	c.AwaitManager()
	actAsAKS(t, c)
	require.NoError(t, helm("upgrade", "ctrlmesh", chart, "--set", "images.proxy=ctrlmesh.dev/proxy:next"))
	_, err = c.Kubectl("rollout", "status", "--namespace", harness.MeshNamespace, "deployment/"+harness.ManagerName)
	require.NoError(t, err)
	c.AwaitManager()

	// Only the upgraded manager can report on a new generation.
	op.Shard(func(spec *v1alpha1.ShardingConfigSpec) { spec.Rollout = &v1alpha1.Rollout{Shards: []string{"*"}} })
	op.AwaitSharded(2)
	op.Converge()
	require.Equal(t, before, restarts())
}

// actAsAKS does what AKS's admissions enforcer does: under its own field manager, it adds to the namespaceSelector of
// each webhook whose configuration has not opted out.
func actAsAKS(t *testing.T, c *harness.Cluster) {
	for _, kind := range []string{"MutatingWebhookConfiguration", "ValidatingWebhookConfiguration"} {
		list := &metav1.PartialObjectMetadataList{TypeMeta: metav1.TypeMeta{APIVersion: "admissionregistration.k8s.io/v1", Kind: kind + "List"}}
		require.NoError(t, c.Client.List(t.Context(), list, client.MatchingLabels{"app.kubernetes.io/name": "ctrlmesh"}))
		require.NotEmpty(t, list.Items)
		for _, configuration := range list.Items {
			if configuration.Annotations["admissions.enforcer/disabled"] != "true" {
				_, err := c.Kubectl("patch", kind, configuration.Name, "--field-manager=admissionsenforcer", "--type=json", "--patch",
					`[{"op": "add", "path": "/webhooks/0/namespaceSelector/matchExpressions", "value": [{"key": "control-plane", "operator": "DoesNotExist"}]}]`)
				require.NoError(t, err)
			}
		}
	}
}

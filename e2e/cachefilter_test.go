//go:build e2e

package e2e

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/rand"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"ctrlmesh.dev/ctrlmesh/api/v1alpha1"
	"ctrlmesh.dev/ctrlmesh/e2e/internal/harness"
)

const (
	helmReleaseType = "helm.sh/release.v1"
	withoutReleases = `{apiGroups: [""], resources: [secrets], fieldSelector: "type != helm.sh/release.v1"}`
)

func cacheFilter(app, rule string) string {
	return fmt.Sprintf(`{apiVersion: ctrlmesh.dev/v1alpha1, kind: CacheFilter, metadata: {name: %[1]s}, spec: {selector: {matchLabels: {app: %[1]s}}, rules: [%s]}}`, app, rule)
}

// newCacher prepares to run loadoperator on a core resource.
func newCacher(t testing.TB) *loadBench {
	l := &loadBench{Cluster: harness.New(t), b: t}
	l.namespace = l.Namespace("cacher")
	l.Apply(l.namespace, fmt.Sprintf(`
{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {name: %[1]s}, rules: [{apiGroups: [""], resources: [secrets, pods], verbs: [list, watch]}]}
---
{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRoleBinding, metadata: {name: %[1]s},
 roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: %[1]s}, subjects: [{kind: ServiceAccount, name: default, namespace: %[1]s}]}`, l.namespace))
	return l
}

func (l *loadBench) createSecrets(n, size int, kind corev1.SecretType) {
	group, ctx := errgroup.WithContext(l.b.Context())
	group.SetLimit(8)
	for range n {
		group.Go(func() error {
			return l.Client.Create(ctx, &corev1.Secret{
				ObjectMeta: metav1.ObjectMeta{Namespace: l.namespace, GenerateName: "secret-"}, Type: kind, Data: map[string][]byte{"data": []byte(rand.String(size))},
			})
		})
	}
	require.NoError(l.b, group.Wait())
}

func TestACacheFilterReachesNewPods(t *testing.T) {
	t.Parallel()
	l := newCacher(t)
	l.createSecrets(3, 10, helmReleaseType)
	l.createSecrets(2, 10, corev1.SecretTypeOpaque)
	require.ErrorContains(t, l.TryApply(l.namespace, cacheFilter("cacher", `{apiGroups: [""], resources: [secrets], fieldSelector: "kind!=x"}`)), "the apiserver rejects it for secrets")
	pod := l.deploy("cacher", 1, meshedOnly, "--resources=secrets", "--namespace="+l.namespace)[0]
	awaitReason := func(reason string) {
		l.Await(reason, func() error {
			var filter v1alpha1.CacheFilter
			require.NoError(t, l.Client.Get(t.Context(), client.ObjectKey{Namespace: l.namespace, Name: "cacher"}, &filter))
			if conditions := filter.Status.Conditions; len(conditions) == 0 || conditions[0].Reason != reason {
				return fmt.Errorf("the conditions are %v", conditions)
			}
			return nil
		})
	}
	l.Apply(l.namespace, cacheFilter("cacher", withoutReleases))
	awaitReason("RestartNeeded")
	require.Contains(t, cliRun(t, "status", "--namespace", l.namespace), "Replace these, as with kubectl rollout restart: "+pod.Name)
	require.Equal(t, 5, l.ask(pod, "/sync").Objects)
	l.DeletePod(l.namespace, pod.Name)
	awaitReason("Enforced")
	require.Equal(t, 2, l.ask(l.AwaitPods(l.namespace, "app=cacher", 1)[0], "/sync").Objects)
}

// compareCaches returns the medians of an unmeshed pod and of a filtered one, which take turns.
func (l *loadBench) compareCaches(resource, rule string) (plain, filtered loadStats) {
	l.Apply(l.namespace, cacheFilter("filtered", rule))
	args := []string{"--resources=" + resource, "--namespace=" + l.namespace}
	medians := l.syncInTurn(append(l.deploy("plain", 1, "", args...), l.deploy("filtered", 1, meshedOnly, args...)...))
	return medians[0], medians[1]
}

// BenchmarkCacheFilter fills an informer with 5,000 Secrets of Helm's type with 50 KB each, and 1,000 others of 2 KB, at the median of
// three. For stripping, it takes 32 running pods.
func BenchmarkCacheFilter(b *testing.B) {
	b.Run("releases", func(b *testing.B) {
		l := newCacher(b)
		l.createSecrets(5000, 50_000, helmReleaseType)
		l.createSecrets(1000, 2000, corev1.SecretTypeOpaque)
		plain, filtered := l.compareCaches("secrets", withoutReleases)
		require.Equal(b, []int{6000, 1000}, []int{plain.Objects, filtered.Objects})
		b.ReportMetric(float64(plain.HeapBytes)/(1<<20), "unfiltered-MiB")
		b.ReportMetric(float64(filtered.HeapBytes)/float64(plain.HeapBytes), "cache-ratio")
		b.ReportMetric(plain.SyncTime.Seconds(), "unfiltered-s")
		b.ReportMetric(filtered.SyncTime.Seconds()/plain.SyncTime.Seconds(), "sync-ratio")
		require.NoError(b, l.Client.DeleteAllOf(b.Context(), &corev1.Secret{}, client.InNamespace(l.namespace)))
	})
	// The pods run, so that they have the managed fields of both their controller and the kubelet.
	b.Run("strip", func(b *testing.B) {
		l := newCacher(b)
		l.deploy("many", 30, "")
		plain, stripped := l.compareCaches("pods", `{apiGroups: ["*"], resources: ["*"], stripManagedFields: true}`)
		b.ReportMetric(float64(stripped.HeapBytes)/float64(plain.HeapBytes), "cache-ratio")
	})
}

func TestAFilterThatHidesTheOperatorsOwnObjectsIsNotReady(t *testing.T) {
	t.Parallel()
	op := harness.New(t).NewOperator("hidden")
	op.Apply(op.Namespace, cacheFilter(harness.OperatorName, `{apiGroups: [apps], resources: [deployments], labelSelector: "team=a"}`))
	op.Deploy(harness.Workload{Replicas: 1})
	op.CreateWidgets(op.Tenants(1)...)
	op.Await("check to fail", func() error {
		if text, err := cliTry("check", "--namespace", op.Namespace); err == nil || !strings.Contains(text, "deployments.apps tenant-0/") {
			return errors.New(text)
		}
		return nil
	})
	reason, err := op.Kubectl("get", "--namespace", op.Namespace, "cachefilter", harness.OperatorName, `--output=jsonpath={.status.conditions[?(@.status=="False")].reason}`)
	require.NoError(t, err)
	require.Equal(t, v1alpha1.ReasonHidesOwnObjects, reason)
}

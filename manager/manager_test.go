package manager_test

import (
	"context"
	"fmt"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	authorizationv1 "k8s.io/api/authorization/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	coordinationv1beta1 "k8s.io/api/coordination/v1beta1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/metrics"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"

	"ctrlmesh.dev/ctrlmesh/api/v1alpha1"
	"ctrlmesh.dev/ctrlmesh/internal/ledger"
	"ctrlmesh.dev/ctrlmesh/internal/podspec"
	"ctrlmesh.dev/ctrlmesh/internal/testenv"
	"ctrlmesh.dev/ctrlmesh/manager"
)

var env = testenv.New(testenv.WithCRDs(), testenv.WithFlag("runtime-config", "coordination.k8s.io/v1beta1=true"), testenv.WithFlag("feature-gates", "CoordinatedLeaderElection=true"))

func TestMain(m *testing.M) { os.Exit(env.Run(m)) }

// namespace plays the part of the proxies and the kubelet in one namespace.
type namespace struct {
	client.Client
	t    *testing.T
	name string
}

func (n namespace) await(check func(c *assert.CollectT)) {
	n.t.Helper()
	require.EventuallyWithT(n.t, check, time.Minute, 50*time.Millisecond)
}

func (n namespace) get(name string, object client.Object) error {
	return n.Get(n.t.Context(), client.ObjectKey{Namespace: n.name, Name: name}, object)
}

func (n namespace) meta(name string) metav1.ObjectMeta {
	return metav1.ObjectMeta{Namespace: n.name, Name: name}
}

func (n namespace) createConfig(lock v1alpha1.LockType) *v1alpha1.ShardingConfig {
	config := &v1alpha1.ShardingConfig{ObjectMeta: n.meta("op"), Spec: v1alpha1.ShardingConfigSpec{
		Selector:       metav1.LabelSelector{MatchLabels: map[string]string{"app": "op"}},
		LeaderElection: v1alpha1.LeaderElection{Type: lock, Name: "leader"},
		Resources:      []v1alpha1.ShardedResources{{APIGroups: []string{""}, Resources: []string{"replicationcontrollers"}}},
		Root:           v1alpha1.Root{Shards: 1},
	}}
	require.NoError(n.t, n.Create(n.t.Context(), config))
	return config
}

func (n namespace) createPod() *corev1.Pod {
	pod := &corev1.Pod{ObjectMeta: n.meta("op"), Spec: corev1.PodSpec{
		InitContainers: []corev1.Container{{Name: podspec.ProxyContainer, Image: "proxy"}},
		Containers:     []corev1.Container{{Name: "operator", Image: "operator"}},
	}}
	pod.Labels = map[string]string{"app": "op", podspec.MeshedLabel: "true"}
	require.NoError(n.t, n.Create(n.t.Context(), pod))
	return pod
}

// entry waits until the pod's entry is as wanted.
func (n namespace) entry(pod *corev1.Pod, wanted func(*ledger.Pod) bool) (entry *ledger.Pod) {
	n.t.Helper()
	n.await(func(c *assert.CollectT) {
		var configMap corev1.ConfigMap
		require.NoError(c, n.get(ledger.ConfigMapName, &configMap))
		stored, err := ledger.Decode(configMap.Data[ledger.ConfigMapKey])
		require.NoError(c, err)
		entry = stored.Pods[string(pod.UID)]
		require.True(c, entry != nil && wanted(entry), configMap.Data[ledger.ConfigMapKey])
	})
	return entry
}

func (n namespace) acknowledge(pod *corev1.Pod, ack ledger.Ack) {
	n.await(func(c *assert.CollectT) {
		var lease coordinationv1.Lease
		require.NoError(c, n.get(ledger.AckLeaseName(string(pod.UID)), &lease))
		text := ack.Encode()
		lease.Annotations = map[string]string{ledger.AckAnnotation: text}
		require.NoError(c, n.Update(n.t.Context(), &lease))
	})
}

func (n namespace) grantedPod() (*corev1.Pod, *ledger.Pod) {
	pod := n.createPod()
	n.acknowledge(pod, ledger.Ack{Epoch: n.entry(pod, func(e *ledger.Pod) bool { return e.Wait && e.Config == "op" }).Epoch})
	return pod, n.entry(pod, func(e *ledger.Pod) bool { return len(e.Grant) > 0 })
}

func (n namespace) may(verb, group, resource, name string) bool {
	review := &authorizationv1.SubjectAccessReview{Spec: authorizationv1.SubjectAccessReviewSpec{
		User:               fmt.Sprintf("system:serviceaccount:%s:default", n.name),
		ResourceAttributes: &authorizationv1.ResourceAttributes{Namespace: n.name, Verb: verb, Group: group, Resource: resource, Name: name},
	}}
	return n.Create(n.t.Context(), review) == nil && review.Status.Allowed
}

func TestManager(t *testing.T) {
	mgr, err := manager.New(env.Config(t), ctrl.Options{Metrics: metricsserver.Options{BindAddress: "0"}}, manager.Settings{Namespace: "ctrlmesh-system"})
	require.NoError(t, err)
	ctx, stop := context.WithCancel(context.Background())
	stopped := make(chan error)
	go func() { stopped <- mgr.Start(ctx) }()
	t.Cleanup(func() { stop(); require.NoError(t, <-stopped) })
	c, err := client.New(env.Config(t), client.Options{Scheme: mgr.GetScheme()})
	require.NoError(t, err)

	t.Run("reports and renewals do not run the planner", func(t *testing.T) { restsUnderLoad(t, namespace{c, t, env.Namespace(t)}) })
	for name, test := range map[string]func(*testing.T, namespace){
		"a pod gets the mesh's objects by name, and nothing stays behind": grantsAndCleansUp,
		"an expired ConfigMap lock is taken and renewed":                  takesConfigMapLock,
		"a lost ledger revokes what it cannot know":                       rebuildsLedger,
		"a full ledger is reported, and what is in force stays":           reportsFullLedger,
		"a held Lease is renewed, and its theft revokes the grants":       keepsLease,
		"a Lease that someone else made is released, not deleted":         releasesForeignLease,
		"a hold for a config that is gone is taken over":                  takesOverAbandonedHold,
		"a forged ledger reaches no other namespace and no unmeshed pod":  distrustsLedger,
		"an operator with a coordinated election runs on unsharded":       leavesCoordinatedElection,
		"a status that does not decode stalls nothing":                    survivesBadStatus,
		"only selected pods' accounts may spend a budget":                 narrowsBudgetAccess,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, namespace{c, t, env.Namespace(t)})
		})
	}
}

func plansMade(t *testing.T) float64 {
	families, err := metrics.Registry.Gather()
	require.NoError(t, err)
	for _, family := range families {
		if family.GetName() == "ctrlmesh_manager_plans_total" {
			return family.Metric[0].Counter.GetValue()
		}
	}
	require.Fail(t, "the planner has no counter")
	return 0
}

// restsUnderLoad must have the manager to itself, since the counter is for all namespaces.
func restsUnderLoad(t *testing.T, n namespace) {
	config := n.createConfig(v1alpha1.LockLease)
	pod, entry := n.grantedPod()
	patch := func(name, text string) {
		require.NoError(t, n.Patch(t.Context(), &coordinationv1.Lease{ObjectMeta: n.meta(name)}, client.RawPatch(types.MergePatchType, []byte(text))))
	}
	var objects int64
	work := func() {
		objects++
		patch(ledger.ShardLockName("op", "0"), fmt.Sprintf(`{"spec":{"holderIdentity":"op","leaseDurationSeconds":5,"leaseTransitions":%d}}`, objects))
		patch(ledger.AckLeaseName(string(pod.UID)), fmt.Sprintf(`{"metadata":{"annotations":{%q:"{\"load\":{\"objects\":%d}}"}}}`, ledger.ReportAnnotation, objects))
		n.await(func(c *assert.CollectT) {
			require.NoError(c, n.get(config.Name, config))
			require.Equal(c, objects, ptr.Deref(config.Status.Shards[0].Load, v1alpha1.ShardLoad{}).Objects)
		})
		time.Sleep(200 * time.Millisecond)
	}
	require.NoError(t, n.Status().Patch(t.Context(), pod, client.RawPatch(types.MergePatchType,
		[]byte(`{"status":{"phase":"Running","containerStatuses":[{"name":"operator","state":{"running":{}}}]}}`))))
	n.acknowledge(pod, ledger.Ack{Epoch: entry.Epoch, Config: "op", LeadingSince: time.Now(), Protocol: ledger.CurrentProtocol})
	for range 10 {
		work()
	}
	require.True(t, meta.IsStatusConditionTrue(config.Status.Conditions, v1alpha1.ConditionReady), config.Status.Conditions)

	before := plansMade(t)
	for start := time.Now(); time.Since(start) < 32*time.Second; { // past the lock's duration, and past a look for unmeshed pods
		work()
	}
	require.Equal(t, before, plansMade(t), "after %d reports", objects)

	n.await(func(c *assert.CollectT) {
		require.NoError(c, n.get(config.Name, config))
		require.Contains(c, fmt.Sprint(config.Status.Conditions), "has stopped renewing")
	})
	require.Greater(t, plansMade(t), before)
}

func leavesCoordinatedElection(t *testing.T, n namespace) {
	require.NoError(t, n.Create(t.Context(), &coordinationv1beta1.LeaseCandidate{ObjectMeta: n.meta("op"), Spec: coordinationv1beta1.LeaseCandidateSpec{
		LeaseName: "leader", BinaryVersion: "1.0.0", EmulationVersion: "1.0.0", Strategy: coordinationv1.OldestEmulationVersion,
	}}))
	config := n.createConfig(v1alpha1.LockLease)
	n.await(func(c *assert.CollectT) {
		require.NoError(c, n.get(config.Name, config))
		require.Contains(c, fmt.Sprint(config.Status.Conditions), "CoordinatedElection")
	})
	n.entry(n.createPod(), func(e *ledger.Pod) bool { return !e.Wait && e.Config == "" })
	var lock coordinationv1.Lease
	require.NoError(t, client.IgnoreNotFound(n.get("leader", &lock)))
	require.NotContains(t, ptr.Deref(lock.Spec.HolderIdentity, ""), "ctrlmesh.dev/")
}

func grantsAndCleansUp(t *testing.T, n namespace) {
	config := n.createConfig(v1alpha1.LockLease)
	pod, entry := n.grantedPod()
	const leases = coordinationv1.GroupName
	n.await(func(c *assert.CollectT) {
		require.NoError(c, n.get(pod.Name, pod))
		require.Equal(c, "0", pod.Labels[podspec.ShardLabel])
		var namespaces corev1.ConfigMap
		require.NoError(c, n.get(ledger.NamespacesConfigMapName, &namespaces))
		require.Contains(c, ledger.DecodeNamespaces(namespaces.Data).Names, "kube-system")
		require.Equal(c, []string{"replicationcontrollers"}, ledger.DecodeNamespaces(namespaces.Data).Resources)
		require.True(c, n.may("get", "", "configmaps", ledger.NamespacesConfigMapName))
		require.True(c, n.may("watch", "", "configmaps", ledger.ConfigMapName))
		require.True(c, n.may("update", leases, "leases", ledger.AckLeaseName(string(pod.UID))))
		require.True(c, n.may("update", leases, "leases", ledger.ShardLockName("op", "0")))
	})
	require.False(t, n.may("update", "", "configmaps", ledger.ConfigMapName))
	require.False(t, n.may("get", "", "configmaps", "other"))
	require.False(t, n.may("update", leases, "leases", "leader"))
	require.False(t, n.may("create", leases, "leases", ""))
	var lock coordinationv1.Lease
	require.NoError(t, n.get("leader", &lock))
	require.Contains(t, *lock.Spec.HolderIdentity, "ctrlmesh.dev/")

	require.NoError(t, n.Delete(t.Context(), config))
	revoked := n.entry(pod, func(e *ledger.Pod) bool { return len(e.Grant) == 0 && e.Epoch > entry.Epoch })
	require.NoError(t, n.get("leader", &lock))
	require.NotEmpty(t, *lock.Spec.HolderIdentity, "the lock must be held until the pod has acknowledged")
	n.acknowledge(pod, ledger.Ack{Epoch: revoked.Epoch, Config: "op", Stopped: true})
	require.NoError(t, n.Delete(t.Context(), pod))
	n.await(func(c *assert.CollectT) {
		for name, object := range map[string]client.Object{
			"op": config, ledger.ConfigMapName: &corev1.ConfigMap{}, "ctrlmesh:default": &rbacv1.Role{}, ledger.NamespacesConfigMapName: &corev1.ConfigMap{},
			ledger.AckLeaseName(string(pod.UID)): &coordinationv1.Lease{}, ledger.ShardLockName("op", "0"): &coordinationv1.Lease{},
		} {
			require.True(c, apierrors.IsNotFound(n.get(name, object)), name)
		}
	})
	require.True(t, apierrors.IsNotFound(n.get("leader", &lock)), "a missing lock is the only one that is free to every client")
}

func takesConfigMapLock(t *testing.T, n namespace) {
	const key = "control-plane.alpha.kubernetes.io/leader"
	lock := &corev1.ConfigMap{ObjectMeta: n.meta("leader"), Data: map[string]string{"theirs": "kept"}}
	lock.Annotations = map[string]string{key: `{"holderIdentity": "python", "leaseDurationSeconds": "1", "acquireTime": "x", "renewTime": "y"}`}
	require.NoError(t, n.Create(t.Context(), lock))
	n.createConfig(v1alpha1.LockConfigMap)
	n.grantedPod()
	require.NoError(t, n.get("leader", lock))
	taken := lock.Annotations[key]
	require.Contains(t, taken, `"holderIdentity":"ctrlmesh.dev/`)
	require.Equal(t, "kept", lock.Data["theirs"])
	n.await(func(c *assert.CollectT) {
		require.NoError(c, n.get("leader", lock))
		require.NotEqual(c, taken, lock.Annotations[key])
	})
}

func rebuildsLedger(t *testing.T, n namespace) {
	n.createConfig(v1alpha1.LockLease)
	pod, entry := n.grantedPod()
	n.acknowledge(pod, ledger.Ack{Epoch: entry.Epoch, Config: "op"})
	require.NoError(t, n.Delete(t.Context(), &corev1.ConfigMap{ObjectMeta: n.meta(ledger.ConfigMapName)}))
	rebuilt := n.entry(pod, func(e *ledger.Pod) bool { return e.Unknown })
	require.Empty(t, rebuilt.Grant)
	require.Greater(t, rebuilt.Epoch, entry.Epoch)
}

// No webhook runs here to refuse the config.
func reportsFullLedger(t *testing.T, n namespace) {
	config := n.createConfig(v1alpha1.LockLease)
	pod, entry := n.grantedPod()
	setResources := func(resources []v1alpha1.ShardedResources, check func(c *assert.CollectT, ready *metav1.Condition)) {
		patch := client.MergeFrom(config.DeepCopy())
		config.Spec.Resources = resources
		require.NoError(t, n.Patch(t.Context(), config, patch))
		n.await(func(c *assert.CollectT) {
			require.NoError(c, n.get(config.Name, config))
			require.Equal(c, config.Generation, config.Status.ObservedGeneration)
			check(c, meta.FindStatusCondition(config.Status.Conditions, v1alpha1.ConditionReady))
		})
	}
	small, huge := config.DeepCopy().Spec.Resources, make([]v1alpha1.ShardedResources, 16)
	for i := range huge {
		huge[i].APIGroups = []string{""}
		for j := range 32 {
			huge[i].Resources = append(huge[i].Resources, fmt.Sprintf("r%d-%d", i, j))
			huge[i].SharedNamespaces = append(huge[i].SharedNamespaces, v1alpha1.NamespacePattern(fmt.Sprintf("n%062d", j)))
		}
	}
	setResources(huge, func(c *assert.CollectT, ready *metav1.Condition) {
		require.Equal(c, "ManagerBlocked", ready.Reason)
		require.Contains(c, ready.Message, "a ConfigMap holds")
	})
	n.entry(pod, func(e *ledger.Pod) bool { return e.Epoch == entry.Epoch && len(e.Grant) > 0 })
	setResources(small, func(c *assert.CollectT, ready *metav1.Condition) { require.NotEqual(c, "ManagerBlocked", ready.Reason) })
}

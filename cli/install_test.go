package cli_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	admissionv1 "k8s.io/api/admissionregistration/v1"
	appsv1 "k8s.io/api/apps/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"ctrlmesh.dev/ctrlmesh/api/v1alpha1"
	"ctrlmesh.dev/ctrlmesh/internal/ledger"
	"ctrlmesh.dev/ctrlmesh/internal/ownership"
	"ctrlmesh.dev/ctrlmesh/internal/podspec"
	"ctrlmesh.dev/ctrlmesh/manifests"
)

func TestDryRunNeedsNoCluster(t *testing.T) {
	args := []string{"ctrlmesh", "install", "--dry-run", "--kubeconfig=/nonexistent", "--manager-image=example.com/m:1", "--proxy-image=example.com/p:1"}
	r := execute(t.Context(), args...)
	require.Zero(t, r.code, r.errOut)
	assert.Contains(t, r.out, "image: example.com/m:1")
	assert.Contains(t, r.out, "--proxy-image=example.com/p:1")
	objects := strings.Count(string(manifests.Install), "\nkind: ")
	assert.Equal(t, objects, strings.Count(r.out, "\nkind: "))

	var list unstructured.UnstructuredList
	require.NoError(t, list.UnmarshalJSON([]byte(execute(t.Context(), append(args, "-o", "json")...).out)))
	assert.Len(t, list.Items, objects)
	assert.Contains(t, execute(t.Context(), "ctrlmesh", "install", "--dry-run", "--proxy-image=a b").errOut, "REGISTRY/NAME:TAG")
}

func (f *fixture) gone(object client.Object) bool {
	return apierrors.IsNotFound(f.client.Get(f.Context(), client.ObjectKeyFromObject(object), object.DeepCopyObject().(client.Object)))
}

func TestInstallAndUninstall(t *testing.T) {
	f := newFixture(t)
	manager := &appsv1.Deployment{ObjectMeta: metav1.ObjectMeta{Namespace: "ctrlmesh-system", Name: "ctrlmesh-manager"}}
	backfill := &rbacv1.ClusterRole{ObjectMeta: metav1.ObjectMeta{Name: "ctrlmesh-backfill"}}

	// What a mesh in use leaves about. It is made first, since no webhook will answer.
	config, breaker := f.config("widget"), f.breaker("widget")
	config.Finalizers, config.Spec.LeaderElection = []string{podspec.Finalizer}, v1alpha1.LeaderElection{Type: v1alpha1.LockNone}
	config.Spec.Resources = []v1alpha1.ShardedResources{{APIGroups: []string{""}, Resources: []string{"services"}}}
	config.Spec.LabelPolicy = v1alpha1.LabelsManaged
	enrolled, pinned := f.deployment("widget"), f.deployment("pinned")
	enrolled.Annotations = map[string]string{podspec.Inject: "true", podspec.Enrolled: "true", "own": "kept"}
	enrolled.Spec.Replicas, enrolled.Spec.Template.Annotations = new(int32(2)), map[string]string{podspec.Inject: "true"}
	pinned.Spec.Template.Labels[podspec.Inject], pinned.Spec.Selector.MatchLabels[podspec.Inject] = "true", "true"
	set := &appsv1.StatefulSet{ObjectMeta: f.meta("set"), Spec: appsv1.StatefulSetSpec{
		Selector: new(app("set")), Template: template("set"), UpdateStrategy: appsv1.StatefulSetUpdateStrategy{Type: appsv1.OnDeleteStatefulSetStrategyType},
	}}
	set.Spec.Template.Labels[podspec.Inject] = "True"
	stored, lock := &corev1.ConfigMap{ObjectMeta: f.meta(ledger.ConfigMapName)}, &coordinationv1.Lease{ObjectMeta: f.meta(ledger.ShardLockName("widget", "1"))}
	role, secret := &rbacv1.Role{ObjectMeta: f.meta("granted")}, &corev1.Secret{ObjectMeta: f.meta("sharded")}
	stored.Labels, role.Labels = map[string]string{podspec.ManagedLabel: "rules"}, map[string]string{podspec.ManagedLabel: "access"}
	secret.Labels = map[string]string{ownership.NamespaceSlotLabel: "1", ownership.NameSlotLabel: "2", "own": "kept"}
	clusterScoped := &rbacv1.ClusterRole{ObjectMeta: metav1.ObjectMeta{Name: "cluster-scoped", Labels: map[string]string{ownership.NameSlotLabel: "3"}}}
	f.create(config, breaker, enrolled, pinned, set, stored, lock, role, secret, clusterScoped)
	member, bare := f.meshedPod("set-0", "set", "0"), f.meshedPod("bare", "bare", "")
	member.OwnerReferences = []metav1.OwnerReference{*metav1.NewControllerRef(set, appsv1.SchemeGroupVersion.WithKind("StatefulSet"))}
	// An operator has copied its parent's slot label into a selector.
	copied, parent, child := f.deployment("database"), &corev1.Secret{ObjectMeta: f.meta("parent")}, &corev1.Pod{ObjectMeta: f.meta("child"), Spec: template("").Spec}
	copied.Spec.Template.Labels[ownership.NameSlotLabel], copied.Spec.Selector.MatchLabels[ownership.NameSlotLabel] = "7", "7"
	parent.Labels, child.Labels = map[string]string{ownership.NameSlotLabel: "7"}, copied.Spec.Template.Labels
	stubborn := &corev1.Secret{ObjectMeta: f.meta("stubborn")}
	stubborn.Labels = map[string]string{ownership.NameSlotLabel: "8"}
	f.create(member, bare, copied, parent, child, stubborn)

	assert.Contains(t, f.ok(f.global("check")), "the mesh is not installed")
	f.fails(f.run("install"), "leave out --namespace")
	f.fails(f.global("install", "--manager-image=example.com/m:1", "--timeout=1ms"), "has 0 of 2 pods")
	assert.Empty(t, read(f, backfill).Rules)
	f.patch(backfill, `{"rules":[{"apiGroups":["*"],"resources":["*"],"verbs":["list","patch"]},{"apiGroups":["own"],"resources":["things"],"verbs":["list"]}]}`)
	f.ok(f.global("install", "--proxy-image=example.com/p:1", "--wait=false"))
	assert.Equal(t, []rbacv1.PolicyRule{
		{APIGroups: []string{"own"}, Resources: []string{"things"}, Verbs: []string{"list"}},
		{APIGroups: []string{""}, Resources: []string{"services"}, Verbs: []string{"list", "patch"}},
	}, read(f, backfill).Rules, "an upgrade leaves the administrator's rules, and what stored configs need")
	assert.Contains(t, f.ok(f.global("version")), "Manager: example.com/m:1 New sidecars: example.com/p:1")
	require.EventuallyWithT(t, func(t *assert.CollectT) {
		text := squeeze(f.global("check").out)
		assert.Contains(t, text, "FAILED manager")
		assert.Contains(t, text, "ok installation")
		assert.Contains(t, text, "FAILED webhook")
	}, patience, tick)

	f.fails(f.run("uninstall", "--yes"), "whole cluster")
	f.fails(f.global("uninstall", "--yes"), "the manager is not running")
	f.setStatus(manager, `{"replicas":2,"readyReplicas":2,"availableReplicas":2}`)
	f.fails(f.global("uninstall", "--yes"), "scale it to one pod first")
	f.patch(enrolled, `{"spec":{"replicas":1}}`)
	f.fails(f.global("uninstall"), "nothing was changed")
	assert.Contains(t, f.ok(f.global("uninstall", "--dry-run")), "Would unmesh and restart StatefulSet "+f.namespace+"/set")
	require.Nil(t, read(f, config).DeletionTimestamp)

	done := make(chan result, 1)
	go func() { done <- f.global("uninstall", "--yes") }()
	require.Eventually(t, func() bool { return read(f, config).DeletionTimestamp != nil }, patience, tick)
	assert.False(t, f.gone(manager) || f.gone(breaker) || f.gone(member), "something went before sharding had ended")
	f.patch(config, `{"metadata":{"finalizers":null}}`)
	require.Eventually(t, func() bool { return len(read(f, stubborn).Labels) == 0 }, patience, tick)
	f.patch(stubborn, `{"metadata":{"labels":{"ctrlmesh.dev/name-slot":"8"}}}`)
	text := f.ok(<-done)

	assert.Contains(t, text, "name-slot=7 stays in the namespace "+f.namespace+", since pods are selected or made with it: Deployment "+f.namespace+"/database.")
	assert.Equal(t, []string{"7", "7"}, []string{read(f, parent).Labels[ownership.NameSlotLabel], read(f, child).Labels[ownership.NameSlotLabel]})
	assert.Contains(t, text, "came back, from a controller or a manifest that has it, on: secrets "+f.namespace+"/stubborn.")
	assert.Contains(t, text, "let them finish: "+f.namespace+"/bare")
	assert.False(t, f.gone(bare))
	for _, object := range []client.Object{
		manager, backfill, stored, lock, role, member,
		&admissionv1.MutatingWebhookConfiguration{ObjectMeta: metav1.ObjectMeta{Name: "ctrlmesh-slots"}},
		&admissionv1.ValidatingWebhookConfiguration{ObjectMeta: metav1.ObjectMeta{Name: "ctrlmesh-validate"}},
	} {
		assert.True(t, f.gone(object), "%T %s is left", object, object.GetName())
	}
	assert.Equal(t, map[string]string{"own": "kept"}, read(f, enrolled).Annotations)
	assert.Empty(t, read(f, enrolled).Spec.Template.Annotations)
	assert.Equal(t, app("set").MatchLabels, read(f, set).Spec.Template.Labels)
	assert.Contains(t, read(f, pinned).Spec.Template.Annotations, "kubectl.kubernetes.io/restartedAt")
	assert.Equal(t, map[string]string{"own": "kept"}, read(f, secret).Labels)
	assert.Empty(t, read(f, clusterScoped).Labels)
	require.Eventually(t, func() bool { return strings.Contains(f.run("status").errOut, "the mesh is not installed") }, patience, tick)
	f.ok(f.global("uninstall", "--yes"))

	f.restoreCRDs()
}

// restoreCRDs leaves the apiserver as the other tests expect it.
func (f *fixture) restoreCRDs() {
	var list unstructured.UnstructuredList
	require.NoError(f, list.UnmarshalJSON([]byte(f.global("install", "--dry-run", "-o", "json").out)))
	for _, object := range list.Items {
		if object.GetKind() == "CustomResourceDefinition" {
			require.Eventually(f, func() bool { return f.client.Create(f.Context(), object.DeepCopy()) == nil }, patience, tick)
		}
	}
	require.Eventually(f, func() bool {
		return f.run("status").code == 0 && f.client.Create(f.Context(), f.config("probe"), client.DryRunAll) == nil
	}, patience, tick)
}

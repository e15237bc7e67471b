package manager_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	"ctrlmesh.dev/ctrlmesh/api/v1alpha1"
	"ctrlmesh.dev/ctrlmesh/internal/election"
	"ctrlmesh.dev/ctrlmesh/internal/ledger"
	"ctrlmesh.dev/ctrlmesh/internal/rules"
)

func (n namespace) create(kind, name, spec string) *unstructured.Unstructured {
	object := &unstructured.Unstructured{}
	require.NoError(n.t, yaml.Unmarshal([]byte(`{apiVersion: ctrlmesh.dev/v1alpha1, kind: `+kind+`, spec: `+spec+`}`), object))
	object.SetNamespace(n.name)
	object.SetName(name)
	require.NoError(n.t, n.Create(n.t.Context(), object))
	return object
}

func (n namespace) createBreaker(app string) *unstructured.Unstructured {
	return n.create("CircuitBreaker", app, `{selector: {matchLabels: {app: `+app+`}}, rules: [
		{name: deletes, match: {resources: [{apiGroups: [""], resources: [pods], verbs: [delete]}]}, action: Trip, rate: {requests: 1, interval: 1h}}]}`)
}

func distrustsLedger(t *testing.T, n namespace) {
	other := namespace{n.Client, t, env.Namespace(t)}
	n.createConfig(v1alpha1.LockLease)
	pod, entry := n.grantedPod()
	bystander := &corev1.Pod{ObjectMeta: n.meta("bystander"), Spec: corev1.PodSpec{Containers: []corev1.Container{{Name: "app", Image: "app"}}}}
	require.NoError(t, n.Create(t.Context(), bystander))

	forged := election.Lock{Kind: election.Lease, Namespace: other.name, Name: "theirs"}
	var configMap corev1.ConfigMap
	read := func(c require.TestingT) *ledger.Ledger {
		require.NoError(c, n.get(ledger.ConfigMapName, &configMap))
		stored, err := ledger.Decode(configMap.Data[ledger.ConfigMapKey])
		require.NoError(c, err)
		return stored
	}
	n.await(func(c *assert.CollectT) {
		stored := read(c)
		stored.Layouts[entry.View].Lock = forged
		stored.Configs["op"].Holds = append(stored.Configs["op"].Holds, ledger.Hold{Lock: forged, Term: 1}, ledger.Hold{Lock: election.Lock{Kind: election.Lease, Name: "../x"}})
		stored.Pods[string(bystander.UID)] = &ledger.Pod{Name: bystander.Name, Epoch: 1, Evict: true}
		var err error
		configMap.Data[ledger.ConfigMapKey], err = stored.Encode()
		require.NoError(c, err)
		require.NoError(c, n.Update(t.Context(), &configMap))
	})
	n.await(func(c *assert.CollectT) {
		stored := read(c)
		require.Nil(c, stored.Pods[string(bystander.UID)])
		require.Len(c, stored.Configs["op"].Holds, 1)
		require.NotEmpty(c, stored.Pods[string(pod.UID)].Grant)
	})
	require.True(t, apierrors.IsNotFound(other.get(forged.Name, &coordinationv1.Lease{})))
	require.NoError(t, n.get(bystander.Name, bystander))
	require.Nil(t, bystander.DeletionTimestamp)
}

// The apiserver takes a lower-case t and z in a date-time, and Go does not.
func survivesBadStatus(t *testing.T, n namespace) {
	const conditions = `"conditions":[{"type":"Ready","status":"True","reason":"R","message":"","lastTransitionTime":"2026-01-01t00:00:00z"}]`
	for object, status := range map[*unstructured.Unstructured]string{
		n.createBreaker("op"): `"rules":[{"name":"deletes","state":"Open","openedAt":"2026-01-01t00:00:00z"}]`,
		n.create("FaultInjection", "op", `{selector: {matchLabels: {app: op}}, duration: 1h, faults: [
			{name: slow, match: {resources: [{apiGroups: [""], resources: [pods], verbs: [get]}]}, percent: 100, delay: 1s}]}`): conditions,
		n.createShardingConfig(): conditions,
	} {
		require.NoError(t, n.Status().Patch(t.Context(), object, client.RawPatch(types.MergePatchType, []byte(`{"status":{`+status+`}}`))))
	}
	other := namespace{n.Client, t, env.Namespace(t)}
	breaker := other.createBreaker("op")
	other.createConfig(v1alpha1.LockLease)
	other.grantedPod()
	other.await(func(c *assert.CollectT) {
		require.True(c, other.may("update", coordinationv1.GroupName, "leases", rules.BudgetLeaseName(string(breaker.GetUID()))))
	})
}

func (n namespace) createShardingConfig() *unstructured.Unstructured {
	return n.create("ShardingConfig", "op", `{selector: {matchLabels: {app: op}}, leaderElection: {type: None}, root: {shards: 1}, resources: [{apiGroups: [""], resources: [pods]}]}`)
}

func narrowsBudgetAccess(t *testing.T, n namespace) {
	foreign, own := n.createBreaker("other"), n.createBreaker("op")
	n.createPod()
	mayUpdate := func(breaker metav1.Object) bool {
		return n.may("update", coordinationv1.GroupName, "leases", rules.BudgetLeaseName(string(breaker.GetUID())))
	}
	n.await(func(c *assert.CollectT) { require.True(c, mayUpdate(own)) })
	require.False(t, mayUpdate(foreign))
}

package manager_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	coordinationv1 "k8s.io/api/coordination/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"ctrlmesh.dev/ctrlmesh/api/v1alpha1"
	"ctrlmesh.dev/ctrlmesh/internal/ledger"
)

func keepsLease(t *testing.T, n namespace) {
	n.createConfig(v1alpha1.LockLease)
	pod, _ := n.grantedPod()
	var lock coordinationv1.Lease
	require.NoError(t, n.get("leader", &lock))
	require.Contains(t, lock.Annotations["ctrlmesh.dev/held"], "delete this Lease")
	first := lock.Spec.RenewTime.Time
	require.Greater(t, time.Until(first), 365*24*time.Hour, "fabric8 adds its own duration to renewTime")
	n.await(func(c *assert.CollectT) {
		require.NoError(c, n.get("leader", &lock))
		require.True(c, lock.Spec.RenewTime.After(first))
	})

	require.NoError(t, n.Patch(t.Context(), &lock, client.RawPatch(types.MergePatchType, []byte(`{"spec":{"holderIdentity":"thief","leaseDurationSeconds":5}}`))))
	// Were the theft found only by the periodic pass, the lock would have expired and been taken back in that same pass.
	n.entry(pod, func(e *ledger.Pod) bool { return len(e.Grant) == 0 })
	require.NoError(t, n.get("leader", &lock))
	require.Equal(t, "thief", *lock.Spec.HolderIdentity)
	n.entry(pod, func(e *ledger.Pod) bool { return len(e.Grant) > 0 })
}

func releasesForeignLease(t *testing.T, n namespace) {
	lock := &coordinationv1.Lease{ObjectMeta: n.meta("leader")}
	lock.Labels = map[string]string{"app.kubernetes.io/managed-by": "Helm"}
	require.NoError(t, n.Create(t.Context(), lock))
	config := n.createConfig(v1alpha1.LockLease)
	pod, entry := n.grantedPod()
	require.NoError(t, n.Delete(t.Context(), config))
	n.acknowledge(pod, ledger.Ack{Config: "op", Epoch: n.entry(pod, func(e *ledger.Pod) bool { return e.Epoch > entry.Epoch }).Epoch})
	n.await(func(c *assert.CollectT) {
		var released coordinationv1.Lease
		require.NoError(c, n.get("leader", &released))
		require.Empty(c, *released.Spec.HolderIdentity)
		require.Empty(c, released.Annotations)
		require.Less(c, time.Until(released.Spec.RenewTime.Time), -time.Hour)
	})
}

func takesOverAbandonedHold(t *testing.T, n namespace) {
	require.NoError(t, n.Create(t.Context(), &coordinationv1.Lease{ObjectMeta: n.meta("leader"), Spec: coordinationv1.LeaseSpec{
		HolderIdentity: new(ledger.Holder{Namespace: "gone", Config: "earlier", Term: 1}.String()), LeaseDurationSeconds: new(int32(315360000)),
	}}))
	n.createConfig(v1alpha1.LockLease)
	n.grantedPod()
}

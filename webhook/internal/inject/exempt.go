package inject

import (
	"context"
	"strings"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"

	"ctrlmesh.dev/ctrlmesh/internal/ledger"
)

// leaderSilence is how long the manager's leader may have left its Lease unrenewed, and still count as working.
const leaderSilence = 15 * time.Second

// HandleIfLed admits a pod whose own webhook the manager depends on. A meshed pod waits for the manager's leader, so without
// one this pod starts unmeshed, and the manager replaces it later.
func (h *Handler) HandleIfLed(ctx context.Context, req admission.Request) admission.Response {
	var lease coordinationv1.Lease
	leader := &metav1.PartialObjectMetadata{TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "Pod"}}
	err := h.Reader.Get(ctx, client.ObjectKey{Namespace: h.MeshNamespace, Name: ledger.ManagerLockName}, &lease)
	name, _, _ := strings.Cut(ptr.Deref(lease.Spec.HolderIdentity, ""), "_")
	if err == nil && name != "" && lease.Spec.RenewTime != nil && time.Since(lease.Spec.RenewTime.Time) < leaderSilence &&
		h.Reader.Get(ctx, client.ObjectKey{Namespace: h.MeshNamespace, Name: name}, leader) == nil && leader.DeletionTimestamp == nil {
		return h.Handle(ctx, req)
	}
	return admission.Allowed("").WithWarnings("the mesh's manager has no leader and may need this pod to get one, so the pod starts unmeshed")
}

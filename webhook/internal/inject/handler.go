// Package inject meshes pods as they are created.
package inject

import (
	"context"
	"fmt"
	"net/http"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/json"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"

	"ctrlmesh.dev/ctrlmesh/api/v1alpha1"
	"ctrlmesh.dev/ctrlmesh/internal/ledger"
	"ctrlmesh.dev/ctrlmesh/internal/podspec"
	"ctrlmesh.dev/ctrlmesh/internal/settings"
	"ctrlmesh.dev/ctrlmesh/internal/trafficspec"
	"ctrlmesh.dev/ctrlmesh/webhook/internal/report"
)

// Handler admits pods. A pod that asks for the mesh either gets it or is refused.
type Handler struct {
	// Reader must not be a cache: a pod may follow its namespace, or a rollout's decision, at once.
	Reader        client.Reader
	Reporter      report.Reporter
	MeshNamespace string
	ProxyImage    string
}

// Handle implements admission.Handler.
func (h *Handler) Handle(ctx context.Context, req admission.Request) admission.Response {
	var original object
	if err := json.Unmarshal(req.Object.Raw, &original); err != nil {
		return admission.Errored(http.StatusBadRequest, fmt.Errorf("read the pod: %w", err))
	}
	meta, err := readMeta(original)
	if err != nil {
		return admission.Errored(http.StatusBadRequest, err)
	}
	pod, warnings, err := h.admit(ctx, req.Namespace, meta, runtime.DeepCopyJSON(original))
	if err != nil {
		refusal := "cannot mesh the pod: " + err.Error()
		h.Reporter.OnWorkload(ctx, req, meta, report.Refused, refusal)
		return admission.Denied(refusal)
	}
	h.Reporter.OnWorkload(ctx, req, meta, report.Warning, warnings...)
	return admission.Patched("", diff("", original, pod)...).WithWarnings(warnings...)
}

func (h *Handler) admit(ctx context.Context, namespace string, meta *metav1.ObjectMeta, pod object) (object, []string, error) {
	pod, err := pin(ctx, h.Reader, namespace, meta, pod)
	if err != nil {
		return nil, nil, fmt.Errorf("hold it at its rollout's revision: %w", err)
	}
	if meta, err = readMeta(pod); err != nil {
		return nil, nil, err
	}
	s, warnings, err := settings.Read(meta)
	if err != nil {
		return nil, nil, err
	}
	earlier := unmesh(pod)
	// A copy of a meshed pod, as kubectl debug makes, may have lost the label that asked for it.
	if _, decided := s[podspec.Inject]; !decided && len(earlier) > 0 {
		s[podspec.Inject] = "true"
	}
	if !s.On(podspec.Inject) {
		return pod, append(warnings, s.Idle()...), nil
	}
	if namespace == h.MeshNamespace {
		return nil, nil, fmt.Errorf("%s is the mesh's own namespace: run the operator in another", namespace)
	}
	facts, err := h.readNamespace(ctx, namespace)
	if err != nil {
		return nil, nil, err
	}
	var filters v1alpha1.CacheFilterList
	if err := h.Reader.List(ctx, &filters, client.InNamespace(namespace)); err != nil {
		return nil, nil, fmt.Errorf("read the CacheFilters of its namespace: %w", err)
	}
	facts.filters = trafficspec.FiltersFor(filters.Items, meta.Labels)
	// A ledger that cannot be read is about to be rebuilt, and the manager then replaces a pod that lacks its ports.
	if stored, err := readLedger(ctx, h.Reader, namespace); err == nil {
		facts.servingPorts = stored.ServingPorts(meta.Labels)
	}
	more, err := mesh(pod, earlier, s, facts, h.ProxyImage)
	return pod, append(warnings, more...), err
}

func (h *Handler) readNamespace(ctx context.Context, name string) (namespaceFacts, error) {
	namespace := &metav1.PartialObjectMetadata{TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "Namespace"}}
	if err := h.Reader.Get(ctx, client.ObjectKey{Name: name}, namespace); err != nil {
		return namespaceFacts{}, fmt.Errorf("read the Pod Security level of its namespace: %w", err)
	}
	var ranges corev1.LimitRangeList
	if err := h.Reader.List(ctx, &ranges, client.InNamespace(name)); err != nil {
		return namespaceFacts{}, fmt.Errorf("read the LimitRanges of its namespace: %w", err)
	}
	facts := namespaceFacts{ObjectMeta: namespace.ObjectMeta}
	for _, limitRange := range ranges.Items {
		facts.limits = append(facts.limits, limitRange.Spec.Limits...)
	}
	return facts, nil
}

// readLedger returns an empty ledger if the namespace has none.
func readLedger(ctx context.Context, reader client.Reader, namespace string) (*ledger.Ledger, error) {
	var stored corev1.ConfigMap
	if err := reader.Get(ctx, client.ObjectKey{Namespace: namespace, Name: ledger.ConfigMapName}, &stored); err != nil {
		return &ledger.Ledger{}, client.IgnoreNotFound(err)
	}
	return ledger.Decode(stored.Data[ledger.ConfigMapKey])
}

func readMeta(pod object) (*metav1.ObjectMeta, error) {
	var meta metav1.ObjectMeta
	if err := runtime.DefaultUnstructuredConverter.FromUnstructured(child(pod, "metadata"), &meta); err != nil {
		return nil, fmt.Errorf("read the pod's metadata: %w", err)
	}
	return &meta, nil
}

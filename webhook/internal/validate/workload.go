package validate

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"

	"ctrlmesh.dev/ctrlmesh/internal/podspec"
	"ctrlmesh.dev/ctrlmesh/internal/settings"
	"ctrlmesh.dev/ctrlmesh/webhook/internal/report"
)

// Workloads warns of mesh keys on a workload that will not do what they seem to. It refuses nothing.
type Workloads struct {
	Reporter      report.Reporter
	MeshNamespace string
}

// workload is what Deployments, StatefulSets and DaemonSets have in common.
type workload struct {
	metav1.TypeMeta
	Meta metav1.ObjectMeta `json:"metadata"`
	Spec struct {
		Template struct {
			Meta metav1.ObjectMeta `json:"metadata"`
			Spec struct {
				HostNetwork bool `json:"hostNetwork"`
			} `json:"spec"`
		} `json:"template"`
	} `json:"spec"`
}

// Handle implements admission.Handler.
func (v *Workloads) Handle(_ context.Context, req admission.Request) admission.Response {
	var w, old workload
	if err := json.Unmarshal(req.Object.Raw, &w); err != nil {
		return admission.Errored(http.StatusBadRequest, fmt.Errorf("read the workload: %w", err))
	}
	advice := v.advise(&w, req.Namespace)
	if json.Unmarshal(req.OldObject.Raw, &old) != nil || !slices.Equal(advice, v.advise(&old, req.Namespace)) {
		// A GitOps tool shows no warnings.
		v.Reporter.On(req, &corev1.ObjectReference{APIVersion: w.APIVersion, Kind: w.Kind, Namespace: req.Namespace, Name: w.Meta.Name, UID: w.Meta.UID}, report.Warning, advice...)
	}
	return admission.Allowed("").WithWarnings(advice...)
}

func (v *Workloads) advise(w *workload, namespace string) []string {
	own, advice, err := settings.Read(&w.Meta)
	if err != nil {
		advice = append(advice, err.Error())
	}
	template, warnings, err := settings.Read(&w.Spec.Template.Meta)
	advice = append(advice, warnings...)
	if err != nil {
		return append(advice, "its pods will be refused: "+err.Error())
	}

	_, annotated := w.Meta.Annotations[podspec.Inject]
	enrolls := annotated && w.Kind != "DaemonSet"
	for _, key := range settings.Keys {
		value, set := own[key]
		inTemplate, decided := template[key]
		switch {
		case !set || value == inTemplate:
		case key == podspec.Inject && enrolls:
			if _, ours := w.Meta.Annotations[podspec.Enrolled]; decided && !ours {
				advice = append(advice, fmt.Sprintf("%s is %q on the %s but %q on its pod template, which decides", key, value, w.Kind, inTemplate))
			}
		case key == podspec.Inject && w.Kind != "DaemonSet":
			advice = append(advice, fmt.Sprintf("%s has no effect as a label of a %s: make it an annotation, or move it to the pod template", key, w.Kind))
		default:
			advice = append(advice, fmt.Sprintf("%s has no effect on a %s: move it to the pod template", key, w.Kind))
		}
	}

	switch meshed := template.On(podspec.Inject) || (enrolls && own.On(podspec.Inject)); {
	case !meshed:
		advice = append(advice, template.Idle()...)
	case namespace == v.MeshNamespace:
		advice = append(advice, fmt.Sprintf("its pods will be refused: %s is the mesh's own namespace", namespace))
	case w.Spec.Template.Spec.HostNetwork:
		advice = append(advice, "its pods will be refused: a pod with hostNetwork cannot be meshed")
	}
	return advice
}

package objects

import (
	"net/url"
	"reflect"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"ctrlmesh.dev/ctrlmesh/internal/rules"
	"ctrlmesh.dev/ctrlmesh/proxy/internal/effect"
)

var (
	apps = schema.GroupVersion{Group: "apps", Version: "v1"}
	pods = schema.GroupVersionResource{Version: "v1", Resource: "pods"}
)

func (o *Object) eachPod(namespace, selector string, visit func(pod *unstructured.Unstructured)) (known bool) {
	known, _ = each(o.about(pods, namespace), o.next, url.Values{"labelSelector": {selector}}, whole, func(pod effect.Object) {
		if phase, _, _ := unstructured.NestedString(pod, "status", "phase"); phase != "Succeeded" {
			visit(&unstructured.Unstructured{Object: pod})
		}
	})
	return known
}

// impactOfCreate judges a new workload by the ready pods that it would adopt, as after an operator has orphaned them to change a field that is immutable.
func (o *Object) impactOfCreate(workload effect.Object) *Impact {
	var spec metav1.LabelSelector
	fields, _, _ := unstructured.NestedMap(workload, "spec", "selector")
	if runtime.DefaultUnstructuredConverter.FromUnstructured(fields, &spec) != nil {
		return &Impact{}
	}
	info, impact, templates := o.info(), &Impact{}, map[string]effect.Object{}
	ready := int64(0)
	impact.Known = o.eachPod(info.Namespace, metav1.FormatLabelSelector(&spec), func(pod *unstructured.Unstructured) {
		resource, name, path := "controllerrevisions", pod.GetLabels()["controller-revision-hash"], []string{"data", "spec", "template"}
		controller := metav1.GetControllerOfNoCopy(pod)
		switch {
		case !effect.Ready(pod.Object) || pod.GetDeletionTimestamp() != nil || (controller != nil) != (info.Resource == "deployments"):
			return
		case info.Resource == "deployments":
			resource, name, path = "replicasets", controller.Name, path[1:]
		case info.Resource == "daemonsets":
			name = info.TargetName() + "-" + name
		}
		if _, known := templates[name]; !known {
			templates[name] = o.template(resource, name, path)
		}
		ready++
		if template, _, _ := unstructured.NestedMap(workload, "spec", "template"); !reflect.DeepEqual(templates[name], template) && effect.Rolls(workload) {
			impact.Effects = []rules.Effect{rules.Restart}
		}
	})
	impact.before = effect.Object{"spec": workload["spec"], "status": effect.Object{"readyReplicas": ready}}
	if !impact.Known {
		impact.before = nil
	}
	return impact
}

// template returns the one that some pods were made from, or nil if it cannot be read.
func (o *Object) template(resource, name string, path []string) effect.Object {
	if name == "" {
		return nil
	}
	holder, _, _ := read[effect.Object](o.about(apps.WithResource(resource), o.info().Namespace), o.next, name, whole)
	if holder == nil {
		return nil
	}
	template, _, _ := unstructured.NestedMap(*holder, path...)
	unstructured.RemoveNestedField(template, "$patch")
	unstructured.RemoveNestedField(template, "metadata", "labels", "pod-template-hash")
	return template
}

// Health describes the pods that a write would hit.
type Health struct {
	// Broken means that one is known to be missing or not ready.
	Broken bool
	// Missing means that the write creates a workload which the operator has not just deleted, and whose pods it may not list.
	Missing bool
	// BarePods counts them, if they belong to no workload.
	BarePods int
}

// Health looks at the workload that is written or, for a pod, at its workload or else at the owner's other pods.
func (o *Object) Health(top Top, ownerLabel string) (h Health) {
	isWorkload := func(link Owner) bool { return slices.Contains(effect.Workloads, link.Resource.String()) }
	object := top.Chain[0]
	if isWorkload(object) {
		h.Broken = o.Impact().before != nil && effect.Unready(o.Impact().before)
		h.Missing = object.UID == "" && !o.Impact().Known && !o.source.Prompts.DeletedByOperator(object.Resource, object.Namespace, object.Name)
		return h
	}
	if object.Resource != pods.GroupResource() {
		return h
	}
	if i := slices.IndexFunc(top.Chain, isWorkload); i >= 0 {
		workload, _, _ := read[effect.Object](o.about(apps.WithResource(top.Chain[i].Resource.Resource), object.Namespace), o.next, top.Chain[i].Name, whole)
		return Health{Broken: workload != nil && effect.Unready(*workload)}
	}
	o.eachPod(object.Namespace, "", func(pod *unstructured.Unstructured) {
		references := pod.GetOwnerReferences()
		sibling := len(top.Chain) > 1 && slices.ContainsFunc(references, func(r metav1.OwnerReference) bool { return r.UID == top.Chain[1].UID })
		if sibling || len(references) == 0 && top.Kind == "" && pod.GetLabels()[ownerLabel] == top.Name {
			h.Broken = h.Broken || !effect.Ready(pod.Object) || pod.GetDeletionTimestamp() != nil
			if pod.GetDeletionTimestamp() == nil {
				h.BarePods++
			}
		}
	})
	return h
}

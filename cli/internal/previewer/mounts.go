package previewer

import (
	"errors"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/utils/ptr"

	"ctrlmesh.dev/ctrlmesh/internal/preview"
)

// mount is a place in a pod's spec that names a ConfigMap or a Secret.
type mount struct {
	resource string
	name     *string
}

func mounts(spec *corev1.PodSpec) (all []mount) {
	configMap := func(name *string) { all = append(all, mount{"configmaps", name}) }
	secret := func(name *string) { all = append(all, mount{"secrets", name}) }
	for _, v := range spec.Volumes {
		if v.ConfigMap != nil {
			configMap(&v.ConfigMap.Name)
		} else if v.Secret != nil {
			secret(&v.Secret.SecretName)
		}
		for _, source := range ptr.Deref(v.Projected, corev1.ProjectedVolumeSource{}).Sources {
			if source.ConfigMap != nil {
				configMap(&source.ConfigMap.Name)
			} else if source.Secret != nil {
				secret(&source.Secret.Name)
			}
		}
	}
	for _, c := range slices.Concat(spec.InitContainers, spec.Containers) {
		for _, source := range c.EnvFrom {
			if source.ConfigMapRef != nil {
				configMap(&source.ConfigMapRef.Name)
			} else if source.SecretRef != nil {
				secret(&source.SecretRef.Name)
			}
		}
		for _, v := range c.Env {
			if source := ptr.Deref(v.ValueFrom, corev1.EnvVarSource{}); source.ConfigMapKeyRef != nil {
				configMap(&source.ConfigMapKeyRef.Name)
			} else if source.SecretKeyRef != nil {
				secret(&source.SecretKeyRef.Name)
			}
		}
	}
	return all
}

// replaceMounts points a copy at stand-ins for the edited objects that it mounts, and returns those. The kubelet reads them
// from the apiserver, so they have to be stored. They go with the pod, and no copy sees them.
func replaceMounts(pod *corev1.Pod, edits []preview.Edit) (standIns []*unstructured.Unstructured, err error) {
	for i, edit := range edits {
		name, used := fmt.Sprint(pod.Name, "-", i), false
		for _, m := range mounts(&pod.Spec) {
			if edit.Object == (preview.Object{Resource: m.resource, Namespace: pod.Namespace, Name: *m.name}) {
				*m.name, used = name, true
			}
		}
		if used && edit.Wanted != nil {
			standIn := &unstructured.Unstructured{}
			err = errors.Join(err, standIn.UnmarshalJSON(edit.Wanted))
			delete(standIn.Object, "metadata")
			standIn.SetNamespace(pod.Namespace)
			standIn.SetName(name)
			standIn.SetLabels(pod.Labels)
			standIns = append(standIns, standIn)
		}
	}
	return standIns, err
}

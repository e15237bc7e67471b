package overlay

import (
	"bytes"
	"reflect"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	utiljson "k8s.io/apimachinery/pkg/util/json"

	"ctrlmesh.dev/ctrlmesh/internal/preview"
)

// kubernetesOwn are the field managers that add to objects which others have made.
var kubernetesOwn = []string{"kube-controller-manager", "kubelet", "kube-scheduler", "kube-apiserver", "k3s"}

// present returns what the copy is to see of a stored object: that same object, an edited copy of it, or nil.
func (o *Overlay) present(resource string, stored *object) *object {
	if stored == nil {
		return nil
	}
	setup, id := o.setup.Load(), preview.Object{Resource: resource, Namespace: stored.GetNamespace(), Name: stored.GetName()}
	switch {
	case id == o.pod: // Only here has it the labels and the owner of a real one, so that no controller adopts it.
		shown := stored.DeepCopy()
		shown.SetLabels(setup.PodLabels)
		shown.SetOwnerReferences(setup.PodOwners)
		return shown
	case stored.GetLabels()[preview.Label] != "":
		return nil
	case setup.Rebuild == nil || !setup.Rebuild.Covers(id):
		return stored
	}
	return unbuilt(stored, setup.Rebuild, id.Namespace == o.pod.Namespace)
}

// unbuilt returns an object as it would be if the operator had never run, which for its children is nil.
func unbuilt(stored *object, rebuild *preview.Rebuild, inOwnNamespace bool) *object {
	owners := stored.GetOwnerReferences()
	if slices.ContainsFunc(owners, func(owner metav1.OwnerReference) bool {
		return slices.Contains(rebuild.OwnerKinds, preview.KindOf(owner))
	}) {
		return nil
	}
	if inOwnNamespace && len(owners) > 0 {
		return stored // It is part of the operator's installation, as its own certificates are.
	}
	var own, others []map[string]any
	var kept []metav1.ManagedFieldsEntry
	made, shared := false, false
	for _, entry := range stored.GetManagedFields() {
		var set map[string]any
		if entry.FieldsV1 != nil {
			_ = utiljson.Unmarshal(entry.FieldsV1.GetRawBytes(), &set) // The apiserver wrote it.
		}
		if rebuild.IsOperator(entry.Manager) {
			own, made = append(own, set), made || entry.Subresource == ""
		} else {
			others, kept = append(others, set), append(kept, entry)
			shared = shared || entry.Subresource == "" && !slices.Contains(kubernetesOwn, entry.Manager)
		}
	}
	switch {
	case len(own) == 0:
		return stored
	case made && !shared && !slices.ContainsFunc(stored.GetManagedFields(), madeByKubernetes):
		return nil
	}
	shown := stored.DeepCopy()
	for _, set := range own {
		strip(shown.Object, set, others)
	}
	shown.SetManagedFields(kept)
	return shown
}

// madeByKubernetes is true of the entry of a controller that has made the object, as that of a StatefulSet makes its pods.
func madeByKubernetes(entry metav1.ManagedFieldsEntry) bool {
	return slices.Contains(kubernetesOwn, entry.Manager) && entry.Subresource == "" && entry.FieldsV1 != nil &&
		slices.ContainsFunc([]string{`"f:spec"`, `"f:data"`, `"f:ownerReferences"`}, func(field string) bool {
			return bytes.Contains(entry.FieldsV1.GetRawBytes(), []byte(field))
		})
}

// strip takes out of a value the fields that one set of managed fields has and none of the others has.
func strip(value any, set map[string]any, others []map[string]any) any {
	for key, below := range set {
		below, _ := below.(map[string]any)
		var sharers []map[string]any
		for _, other := range others {
			if theirs, shares := other[key].(map[string]any); shares {
				sharers = append(sharers, theirs)
			}
		}
		whole := len(sharers) == 0 && (len(below) == 0 || below["."] != nil)
		kind, name, _ := strings.Cut(key, ":")
		if fields, isObject := value.(map[string]any); isObject && kind == "f" && fields[name] != nil {
			if fields[name] = strip(fields[name], below, sharers); whole {
				delete(fields, name)
			}
		}
		elements, _ := value.([]any)
		if i := slices.IndexFunc(elements, func(element any) bool { return isNamedBy(element, kind, name) }); i >= 0 {
			if elements[i] = strip(elements[i], below, sharers); whole {
				value = slices.Delete(elements, i, i+1)
			}
		}
	}
	return value
}

// isNamedBy takes the kind "k", for some of an element's fields, or "v", for all of it.
func isNamedBy(element any, kind, name string) bool {
	var wanted any
	if utiljson.Unmarshal([]byte(name), &wanted) != nil {
		return false
	}
	keys, _ := wanted.(map[string]any)
	fields, _ := element.(map[string]any)
	for key, value := range keys {
		if !reflect.DeepEqual(fields[key], value) {
			return false
		}
	}
	return kind == "k" || kind == "v" && reflect.DeepEqual(element, wanted)
}

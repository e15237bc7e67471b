package ownership

import (
	"slices"
	"strconv"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"ctrlmesh.dev/ctrlmesh/internal/glob"
)

// The labels that carry an object's slot, as a decimal number, under labelPolicy: Managed.
const (
	NamespaceSlotLabel = "ctrlmesh.dev/namespace-slot"
	NameSlotLabel      = "ctrlmesh.dev/name-slot"
)

// SlotLabel returns the label that suits the resource's objects.
func (r *Resource) SlotLabel(namespaced bool) string {
	if namespaced && !r.ByName {
		return NamespaceSlotLabel
	}
	return NameSlotLabel
}

// SlotLabelValue returns the right value of a slot label, or "" while the object has no name yet.
func SlotLabelValue(label string, o Object) string {
	key := o.Namespace
	if label == NameSlotLabel {
		key = o.Name
	}
	if key == "" {
		return ""
	}
	return strconv.Itoa(Slot(key))
}

// LabelSelector returns the label requirement to add to a list or watch, or "". It rules out the slots that the shard
// needs nothing from, and so lets unlabelled objects through: the response must still be filtered with Reads.
func (v *View) LabelSelector(r *Resource) string {
	if r.Label == "" || r.ReadAll {
		return ""
	}
	patterns := slices.Clone(r.Shared)
	for _, p := range v.patterns {
		if p.own {
			if p.onKeys {
				return ""
			}
			patterns = append(patterns, p.text)
		}
	}
	needed := v.slots
	for _, pattern := range patterns {
		if r.ByName || glob.HasWildcard(pattern) {
			return ""
		}
		needed.add(Slot(pattern))
	}
	var unneeded []string
	for slot := range SlotCount {
		if !needed.has(slot) {
			unneeded = append(unneeded, strconv.Itoa(slot))
		}
	}
	if len(unneeded) == 0 {
		return ""
	}
	return r.Label + " notin (" + strings.Join(unneeded, ",") + ")"
}

// KeepsCopiedLabel reports whether an object's slot label must stay as it is, although it is not the right one. The label
// then came from the object's controller, which may select by it: with another value the object would be orphaned, and
// made again without end.
func KeepsCopiedLabel(object metav1.Object, label string) bool {
	_, labelled := object.GetLabels()[label]
	return labelled && metav1.GetControllerOfNoCopy(object) != nil
}

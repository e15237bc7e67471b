// Package effect says what a write does to running pods and to stored data.
package effect

import (
	"math"
	"reflect"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"ctrlmesh.dev/ctrlmesh/internal/rules"
)

// Object is one in JSON's own types, or nil for none.
type Object = map[string]any

// The resources whose writes can have an effect, as "deployments.apps".
var (
	Workloads = []string{"deployments.apps", "statefulsets.apps", "daemonsets.apps"}
	Data      = []string{"persistentvolumeclaims", "persistentvolumes", "namespaces", "customresourcedefinitions.apiextensions.k8s.io"}
)

// Outcome is a write's effects, and the number of pods that they hit.
type Outcome struct {
	Effects []rules.Effect
	Pods    int64
}

func (o *Outcome) add(effect rules.Effect, pods int64) {
	if pods > 0 {
		o.Effects, o.Pods = append(o.Effects, effect), max(o.Pods, pods)
	}
}

// OfDelete judges the delete of an object. orphan says that its dependents stay.
func OfDelete(resource string, object Object, orphan bool) (o Outcome) {
	switch {
	case text(object, "metadata", "deletionTimestamp") != "":
	case slices.Contains(Data, resource):
		o.Effects = []rules.Effect{rules.DeleteData}
	case resource == "pods" && Ready(object):
		o.add(rules.Restart, 1)
	case slices.Contains(Workloads, resource) && !orphan:
		o.add(rules.ScaleDown, readyPods(object))
	}
	return o
}

// OfChange judges a change of an object. Both versions must have the apiserver's defaults.
func OfChange(resource string, before, after Object) (o Outcome) {
	if !slices.Contains(Workloads, resource) {
		return o
	}
	was, is := Replicas(before), Replicas(after)
	template := func(object Object) any {
		value, _, _ := unstructured.NestedFieldNoCopy(object, "spec", "template")
		return value
	}
	if !reflect.DeepEqual(template(before), template(after)) {
		o.add(rules.Restart, min(was, is)-held(after))
	} else if number(before, 0, "status", "updatedReplicas")+number(before, 0, "status", "updatedNumberScheduled") < was {
		o.add(rules.Restart, min(was, is, held(before))-held(after)) // An earlier change of the template is let go.
	}
	o.add(rules.ScaleDown, was-is)
	return o
}

// Replicas returns how many pods a workload wants.
func Replicas(workload Object) int64 {
	return number(workload, number(workload, 0, "status", "desiredNumberScheduled"), "spec", "replicas")
}

func readyPods(workload Object) int64 {
	return number(workload, 0, "status", "readyReplicas") + number(workload, 0, "status", "numberReady")
}

// Unready reports whether a workload has fewer ready pods than it wants.
func Unready(workload Object) bool { return readyPods(workload) < Replicas(workload) }

// Rolls reports whether a workload's controller replaces pods that have another template.
func Rolls(workload Object) bool { return held(workload) < max(1, Replicas(workload)) }

// held returns how many of a workload's pods its controller does not replace when the template changes.
func held(workload Object) int64 {
	if paused, _, _ := unstructured.NestedBool(workload, "spec", "paused"); paused || text(workload, "spec", "updateStrategy", "type") == "OnDelete" {
		return math.MaxInt32
	}
	return number(workload, 0, "spec", "updateStrategy", "rollingUpdate", "partition")
}

// Ready reports whether an object has the condition Ready.
func Ready(object Object) bool {
	conditions, _, _ := unstructured.NestedSlice(object, "status", "conditions")
	return slices.ContainsFunc(conditions, func(condition any) bool {
		fields, _ := condition.(Object)
		return fields["type"] == "Ready" && fields["status"] == "True"
	})
}

func text(object Object, path ...string) string {
	value, _, _ := unstructured.NestedString(object, path...)
	return value
}

func number(object Object, otherwise int64, path ...string) int64 {
	if value, found, _ := unstructured.NestedInt64(object, path...); found {
		return value
	}
	return otherwise
}

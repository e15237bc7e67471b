package podspec

import (
	"cmp"
	"fmt"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Enrolled is an annotation on a workload whose template the manager has marked, and so may unmark.
const Enrolled = "ctrlmesh.dev/enrolled"

// ParseSwitch reads the value of an on/off key, in the spellings that people use.
func ParseSwitch(key, value string) (bool, error) {
	switch strings.ToLower(strings.TrimSpace(value)) {
	case "true", "enabled", "enable", "yes", "on", "1":
		return true, nil
	case "false", "disabled", "disable", "no", "off", "0":
		return false, nil
	}
	return false, fmt.Errorf(`%s is %q: write "true" or "false"`, key, value)
}

// AsksForMesh reports whether a pod or a pod template has Inject switched on.
func AsksForMesh(pod metav1.Object) bool {
	on, err := ParseSwitch(Inject, cmp.Or(pod.GetAnnotations()[Inject], pod.GetLabels()[Inject]))
	return on && err == nil
}

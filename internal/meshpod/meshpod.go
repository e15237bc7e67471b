// Package meshpod reads Pod objects for the manager and the command.
package meshpod

import (
	"cmp"
	"slices"
	"strconv"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"ctrlmesh.dev/ctrlmesh/internal/holds"
	"ctrlmesh.dev/ctrlmesh/internal/podspec"
	"ctrlmesh.dev/ctrlmesh/internal/rules"
)

func initContainer(pod *corev1.Pod, name string) *corev1.Container {
	if i := slices.IndexFunc(pod.Spec.InitContainers, func(c corev1.Container) bool { return c.Name == name }); i >= 0 {
		return &pod.Spec.InitContainers[i]
	}
	return nil
}

// Sidecar returns the proxy's container, or nil if the pod is not meshed.
func Sidecar(pod *corev1.Pod) *corev1.Container { return initContainer(pod, podspec.ProxyContainer) }

// MayBypass reports whether only variables lead the operator to its sidecar, which it is free to ignore.
func MayBypass(pod *corev1.Pod) bool {
	return Sidecar(pod) != nil && initContainer(pod, podspec.InitContainer) == nil
}

// Ports returns those of a meshed pod.
func Ports(pod *corev1.Pod) podspec.Ports {
	base, _ := strconv.ParseUint(variable(pod, podspec.EnvBasePort), 10, 16) // A sidecar that cannot read it does not start.
	return podspec.Ports(base)
}

// ServingPorts returns those whose connections a pod's sidecar gets.
func ServingPorts(pod *corev1.Pod) podspec.PortList {
	return podspec.ParsePortList(variable(pod, podspec.EnvServingPorts))
}

// ProbedPorts returns the serving ports whose probes go by another number.
func ProbedPorts(pod *corev1.Pod) podspec.PortList {
	return podspec.ParsePortList(variable(pod, podspec.EnvProbedPorts))
}

// Filters returns the CacheFilters that a pod was created with.
func Filters(pod *corev1.Pod) rules.Filters {
	filters, _ := rules.DecodeFilters(variable(pod, rules.FiltersEnv)) // A sidecar that cannot read them does not start.
	return filters
}

func variable(pod *corev1.Pod, name string) string {
	for _, v := range ptr.Deref(Sidecar(pod), corev1.Container{}).Env {
		if v.Name == name {
			return v.Value
		}
	}
	return ""
}

// Revision names a pod's workload and template. A pod without a template is a revision of its own.
func Revision(pod *corev1.Pod) string {
	if hash := pod.Labels[appsv1.DefaultDeploymentUniqueLabelKey]; hash != "" {
		workload, _, _ := strings.Cut(pod.GenerateName, "-"+hash)
		return holds.Revision(workload, hash)
	}
	return holds.Revision(cmp.Or(strings.TrimSuffix(pod.GenerateName, "-"), pod.Name), cmp.Or(pod.Labels[appsv1.ControllerRevisionHashLabelKey], string(pod.UID)))
}

// Running reports whether all of the operator's containers run.
func Running(pod *corev1.Pod) bool {
	statuses := pod.Status.ContainerStatuses
	return len(statuses) > 0 && !slices.ContainsFunc(statuses, func(s corev1.ContainerStatus) bool { return s.State.Running == nil })
}

// SidecarRuns reports whether the proxy's container does.
func SidecarRuns(pod *corev1.Pod) bool {
	return slices.ContainsFunc(pod.Status.InitContainerStatuses, func(s corev1.ContainerStatus) bool { return s.Name == podspec.ProxyContainer && s.State.Running != nil })
}

// Is reports whether one of a pod's conditions is true.
func Is(pod *corev1.Pod, kind corev1.PodConditionType) bool {
	return slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool { return c.Type == kind && c.Status == corev1.ConditionTrue })
}

package trafficspec

import (
	corev1 "k8s.io/api/core/v1"

	"ctrlmesh.dev/ctrlmesh/internal/podspec"
	"ctrlmesh.dev/ctrlmesh/internal/rules"
)

// FiltersOf returns the filters that a pod was created with.
func FiltersOf(pod *corev1.Pod) (filters rules.Filters) {
	for _, container := range pod.Spec.InitContainers {
		for _, variable := range container.Env {
			if container.Name == podspec.ProxyContainer && variable.Name == rules.FiltersEnv {
				filters, _ = rules.DecodeFilters(variable.Value) // A sidecar that cannot read them does not start.
			}
		}
	}
	return filters
}

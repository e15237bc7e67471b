package inject

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/intstr"

	"ctrlmesh.dev/ctrlmesh/internal/meshpod"
	"ctrlmesh.dev/ctrlmesh/internal/podspec"
	"ctrlmesh.dev/ctrlmesh/internal/serving"
)

// kubeletCalls returns the parts of a container that have the kubelet connect to the pod. Each has a port.
func kubeletCalls(container object) (calls []object) {
	lifecycle := child(container, "lifecycle")
	for _, handler := range []object{
		child(container, "livenessProbe"), child(container, "readinessProbe"), child(container, "startupProbe"), child(lifecycle, "postStart"), child(lifecycle, "preStop"),
	} {
		for _, kind := range []string{"httpGet", "tcpSocket", "grpc"} {
			if call := child(handler, kind); call != nil && text(call, "host") == "" {
				calls = append(calls, call)
			}
		}
	}
	return calls
}

func portOf(call object) intstr.IntOrString {
	if number, is := call["port"].(int64); is {
		return intstr.FromInt32(int32(number))
	}
	return intstr.FromString(text(call, "port"))
}

// redirectServingPorts has connections to the serving ports go to the sidecar. A probe of such a port must still speak of this
// pod, so it gets a port that is not passed on. Istio and Linkerd take a pod's incoming connections themselves.
func (m *mesher) redirectServingPorts(spec object) {
	if !m.iptables || m.preview != "" || slices.ContainsFunc(m.containers, ofServiceMesh) {
		return
	}
	m.servingPorts = m.namespace.servingPorts
	for i, container := range rawContainers(spec) {
		for _, call := range kubeletCalls(container) {
			port := serving.ContainerPort(portOf(call), m.containers[i])
			if slices.Contains(m.servingPorts, port) && !slices.Contains(m.probed, port) && len(m.probed) < podspec.MaxProbedPorts {
				m.probed = append(m.probed, port)
			}
			if n := slices.Index(m.probed, port); n >= 0 {
				call["port"] = int64(m.ports.Probe(n))
			}
		}
	}
}

func (m *mesher) servingEnv() []corev1.EnvVar {
	if len(m.servingPorts) == 0 {
		return nil
	}
	return []corev1.EnvVar{{Name: podspec.EnvServingPorts, Value: m.servingPorts.String()}, {Name: podspec.EnvProbedPorts, Value: m.probed.String()}}
}

// restoreProbes undoes redirectServingPorts, in a pod that still has its sidecar.
func restoreProbes(pod object) {
	var meshed corev1.Pod
	_ = runtime.DefaultUnstructuredConverter.FromUnstructured(pod, &meshed) // mesh reports a spec that cannot be read.
	for n, port := range meshpod.ProbedPorts(&meshed) {
		for _, container := range rawContainers(child(pod, "spec")) {
			for _, call := range kubeletCalls(container) {
				if call["port"] == int64(meshpod.Ports(&meshed).Probe(n)) {
					call["port"] = int64(port)
				}
			}
		}
	}
}

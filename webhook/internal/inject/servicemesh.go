package inject

import (
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
)

// ofServiceMesh reports whether Istio or Linkerd has injected a container.
func ofServiceMesh(c corev1.Container) bool {
	return slices.Contains([]string{
		"istio-init", "istio-validation", "istio-proxy", "linkerd-init", "linkerd-network-validator", "linkerd-proxy",
	}, c.Name)
}

// checkServiceMesh warns of a pod that would never start. A service mesh's CNI plugin sends the pod's outbound traffic to a
// proxy that starts after the sidecar. The iptables redirect goes ahead of that; without it, the user has to exempt the apiserver.
func (m *mesher) checkServiceMesh(annotations object) {
	if m.iptables || !slices.ContainsFunc(m.containers, func(c corev1.Container) bool {
		return c.Name == "istio-validation" || c.Name == "linkerd-network-validator"
	}) {
		return
	}
	for key := range annotations {
		if strings.HasPrefix(key, "traffic.sidecar.istio.io/excludeOutbound") || key == "config.linkerd.io/skip-outbound-ports" || key == "config.linkerd.io/skip-subnets" {
			return
		}
	}
	m.warnings = append(m.warnings, "a service mesh's CNI plugin captures this pod's traffic, "+
		"so with redirect: env the sidecar cannot reach the apiserver and the pod will not start: "+
		"exempt the apiserver with traffic.sidecar.istio.io/excludeOutboundIPRanges or config.linkerd.io/skip-outbound-ports")
}

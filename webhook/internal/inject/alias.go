package inject

import (
	"slices"

	"ctrlmesh.dev/ctrlmesh/internal/podspec"
)

// lowPortsSysctl lets the sidecar bind port 443 without a capability. Pod Security counts it as safe.
const lowPortsSysctl = "net.ipv4.ip_unprivileged_port_start"

// addAliases covers, without iptables, clients that ignore the environment and dial the Service's
// name. If the pod may want port 443 itself, the sidecar leaves it alone; such a client then fails
// to connect, which is better than going around the mesh.
func (m *mesher) addAliases(spec object) {
	var names []any
	for _, name := range podspec.ServiceNames {
		names = append(names, name)
	}
	setItems(spec, "hostAliases", append([]object{{"ip": podspec.AliasIP, "hostnames": names}}, items(spec, "hostAliases")...))

	if m.serveAlias = !m.mentioned[podspec.AliasPort]; !m.serveAlias {
		return
	}
	if security := ensureChild(spec, "securityContext"); find(items(security, "sysctls"), lowPortsSysctl) == nil {
		appendItems(security, "sysctls", object{"name": lowPortsSysctl, "value": "0"})
	}
}

// removeAliases leaves the sysctl, which may be the pod's own.
func removeAliases(spec object) {
	setItems(spec, "hostAliases", slices.DeleteFunc(items(spec, "hostAliases"), func(alias object) bool { return text(alias, "ip") == podspec.AliasIP }))
}

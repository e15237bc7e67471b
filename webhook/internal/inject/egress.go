package inject

import (
	"fmt"
	"path"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"ctrlmesh.dev/ctrlmesh/internal/podspec"
)

var (
	// Clients disagree on which case they read, so both are set.
	proxyVariables   = []string{"HTTP_PROXY", "http_proxy", "HTTPS_PROXY", "https_proxy"}
	noProxyVariables = []string{"NO_PROXY", "no_proxy"}
	trustVariables   = []string{"SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "NODE_EXTRA_CA_CERTS", "AWS_CA_BUNDLE", "GIT_SSL_CAINFO"}
)

// neverProxied keeps apiserver calls on their own path, and calls inside the pod inside it.
var neverProxied = append([]string{"localhost", "127.0.0.1", "::1", "$(KUBERNETES_SERVICE_HOST)"}, podspec.ServiceNames...)

// addEgress points a container's HTTP clients at the sidecar.
func (m *mesher) addEgress(raw object, container *corev1.Container) {
	mountPublic(raw, podspec.PublicDir)

	var helpers []corev1.EnvVar
	var direct []string
	for _, name := range noProxyVariables {
		reference, needs := ownValue(container, name)
		if reference != "" {
			direct, helpers = append(direct, reference), append(helpers, needs...)
		}
	}
	override(raw, append(helpers, variables(strings.Join(append(direct, neverProxied...), ","), noProxyVariables...)...)...)
	override(raw, variables(fmt.Sprintf("http://127.0.0.1:%d", m.ports.Egress()), proxyVariables...)...)

	var trust []string
	for _, name := range trustVariables {
		if i := ownEnv(container.Env, name); i >= 0 && !m.shareCAFile(container, container.Env[i].Value) {
			m.warnings = append(m.warnings, fmt.Sprintf("container %q: %s does not name a file on a ConfigMap, Secret, projected or CSI volume, "+
				"so the sidecar cannot extend that bundle; egress rules with a path or method will fail TLS for clients that use it", container.Name, name))
			continue
		}
		trust = append(trust, name)
	}
	if len(trust) > 0 {
		override(raw, variables(path.Join(podspec.PublicDir, podspec.EgressBundleFile), trust...)...)
	}
	// A bundle mounted over the system's would otherwise be hidden by those variables.
	for _, mount := range container.VolumeMounts {
		if mount.MountPath == podspec.SystemCAFile {
			m.shareCAFile(container, mount.MountPath)
		}
	}
}

// ownValue returns a reference to the value that a container gives a list of hosts, or "" if it gives none, and the
// entries that the reference needs.
//
// The kubelet leaves a reference to an unset variable as text, and some clients refuse a list with "$(" in it. So where the
// variable may be unset, a helper starts out as a harmless host, and each source that has the variable replaces that.
func ownValue(container *corev1.Container, name string) (reference string, helpers []corev1.EnvVar) {
	sources := fromSources(container.EnvFrom, name)
	if i := ownEnv(container.Env, name); i >= 0 && container.Env[i].ValueFrom != nil {
		sources = append(sources, container.Env[i])
	} else if i >= 0 && container.Env[i].Value != "" {
		return "$(" + originalPrefix + name + ")", nil
	} else if i >= 0 {
		return "", nil
	}
	if len(sources) == 0 {
		return "", nil
	}
	helper := podspec.EnvOwnPrefix + name
	helpers = []corev1.EnvVar{{Name: helper, Value: "localhost"}}
	for _, source := range sources {
		helpers = append(helpers, corev1.EnvVar{Name: helper, ValueFrom: source.ValueFrom})
	}
	return "$(" + helper + ")", helpers
}

// shareCAFile gives the sidecar the volume that holds a container's own CA bundle, if the kubelet
// fills that volume before the sidecar starts.
func (m *mesher) shareCAFile(container *corev1.Container, file string) bool {
	var holder *corev1.VolumeMount
	for i, mount := range container.VolumeMounts {
		if _, ok := below(mount.MountPath, file); ok && (holder == nil || len(mount.MountPath) > len(holder.MountPath)) {
			holder = &container.VolumeMounts[i]
		}
	}
	if holder == nil || holder.SubPathExpr != "" || strings.ContainsAny(file, ":$") {
		return false
	}
	if v := findVolume(m.spec, holder.Name); v.ConfigMap == nil && v.Secret == nil && v.Projected == nil && v.CSI == nil {
		return false
	}
	i := slices.IndexFunc(m.caMounts, func(mount corev1.VolumeMount) bool { return mount.Name == holder.Name })
	if i < 0 {
		i = len(m.caMounts)
		m.caMounts = append(m.caMounts, corev1.VolumeMount{Name: holder.Name, MountPath: path.Join(podspec.ExtraCADir, strconv.Itoa(i)), ReadOnly: true})
	}
	rest, _ := below(holder.MountPath, file)
	if shared := path.Join(m.caMounts[i].MountPath, holder.SubPath, rest); !slices.Contains(m.caFiles, shared) {
		m.caFiles = append(m.caFiles, shared)
	}
	return true
}

func variables(value string, names ...string) []corev1.EnvVar {
	entries := make([]corev1.EnvVar, len(names))
	for i, name := range names {
		entries[i] = corev1.EnvVar{Name: name, Value: value}
	}
	return entries
}

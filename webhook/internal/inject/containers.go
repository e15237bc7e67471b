package inject

import (
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"ctrlmesh.dev/ctrlmesh/internal/podspec"
	"ctrlmesh.dev/ctrlmesh/internal/rules"
)

const (
	keyVolume   = "ctrlmesh-key"
	trustVolume = "ctrlmesh-trust"
	tokenVolume = "ctrlmesh-token"

	clusterCAConfigMap = "kube-root-ca.crt"
	proxyUser          = 65532
	proxyCommand       = "/ctrlmesh-proxy"
)

// meshContainers are the init container, if the pod needs it, and the sidecar.
func (m *mesher) meshContainers() ([]corev1.Container, error) {
	inherited, err := inherit(m.containers, serviceHost, servicePort)
	if err != nil {
		return nil, err
	}
	common := corev1.Container{
		Image:           m.image,
		ImagePullPolicy: corev1.PullIfNotPresent,
		Env: append([]corev1.EnvVar{
			{Name: podspec.EnvBasePort, Value: strconv.Itoa(int(m.ports))},
			{Name: podspec.EnvIPTables, Value: strconv.FormatBool(m.iptables)},
			{Name: podspec.EnvRepointed, Value: strconv.FormatBool(m.repoint)},
		}, append(m.servingEnv(), inherited...)...),
		Resources:                m.sidecarResources,
		VolumeMounts:             []corev1.VolumeMount{{Name: tokenVolume, MountPath: podspec.ServiceAccountDir, ReadOnly: true}},
		TerminationMessagePolicy: corev1.TerminationMessageFallbackToLogsOnError,
		SecurityContext: &corev1.SecurityContext{
			AllowPrivilegeEscalation: new(false),
			ReadOnlyRootFilesystem:   new(true),
			Capabilities:             &corev1.Capabilities{Drop: []corev1.Capability{"ALL"}},
		},
	}
	// OpenShift's anyuid constraint refuses any profile, and its restricted ones set this profile themselves.
	if !m.openShift {
		common.SecurityContext.SeccompProfile = &corev1.SeccompProfile{Type: corev1.SeccompProfileTypeRuntimeDefault}
	}
	sidecar, err := m.sidecar(*common.DeepCopy())
	if err != nil {
		return nil, err
	}
	if !m.iptables {
		return []corev1.Container{sidecar}, nil
	}
	return []corev1.Container{initContainer(common), sidecar}, nil
}

func initContainer(c corev1.Container) corev1.Container {
	c.Name, c.Command = podspec.InitContainer, []string{proxyCommand, "init"}
	c.Env = append(c.Env,
		fieldEnv(podspec.EnvPodIP, "status.podIP"),
		fieldEnv(podspec.EnvHostIP, "status.hostIP"),
		// Legacy iptables needs a lock file, and /dev is the container's one private writable folder.
		corev1.EnvVar{Name: "XTABLES_LOCKFILE", Value: "/dev/xtables.lock"},
	)
	// Only root keeps capabilities across exec.
	c.SecurityContext.RunAsUser, c.SecurityContext.RunAsNonRoot = new(int64(0)), new(false)
	c.SecurityContext.Capabilities.Add = []corev1.Capability{"NET_ADMIN", "NET_RAW"}
	return c
}

func (m *mesher) sidecar(c corev1.Container) (corev1.Container, error) {
	c.Name, c.Command = podspec.ProxyContainer, []string{proxyCommand, "run"}
	c.RestartPolicy = new(corev1.ContainerRestartPolicyAlways)
	c.Env = append(c.Env,
		fieldEnv(podspec.EnvPodName, "metadata.name"),
		fieldEnv(podspec.EnvPodNamespace, "metadata.namespace"),
		fieldEnv(podspec.EnvPodUID, "metadata.uid"),
		corev1.EnvVar{Name: podspec.EnvServeAlias, Value: strconv.FormatBool(m.serveAlias)},
		corev1.EnvVar{Name: podspec.EnvAccountFiles, Value: strings.Join(accountFiles(m.spec, m.containers), ":")},
	)
	if len(m.namespace.filters) > 0 {
		c.Env = append(c.Env, corev1.EnvVar{Name: rules.FiltersEnv, Value: m.namespace.filters.Encode()})
	}
	c.VolumeMounts = slices.Concat(c.VolumeMounts, []corev1.VolumeMount{
		{Name: keyVolume, MountPath: podspec.KeyDir},
		{Name: trustVolume, MountPath: podspec.TrustVolumeDir},
	}, m.caMounts)
	c.Ports = []corev1.ContainerPort{{Name: podspec.AdminPortName, ContainerPort: int32(m.ports.Admin()), Protocol: corev1.ProtocolTCP}}
	// A postStart hook would be a second quicker, but while one runs the kubelet neither reports on the pod nor stops it.
	c.StartupProbe = &corev1.Probe{
		ProbeHandler:  corev1.ProbeHandler{Exec: &corev1.ExecAction{Command: []string{proxyCommand, "probe"}}},
		PeriodSeconds: 1, TimeoutSeconds: int32((podspec.ProbeWait + 10*time.Second).Seconds()),
		// A spare pod waits unstarted until a shard needs it.
		FailureThreshold: math.MaxInt32,
	}
	c.SecurityContext.RunAsNonRoot = new(true)
	// OpenShift picks the user itself, unless the pod may run as any.
	if user := ptr.Deref(m.spec.SecurityContext, corev1.PodSecurityContext{}).RunAsUser; user == nil && !m.openShift || user != nil && *user == 0 {
		c.SecurityContext.RunAsUser = new(int64(proxyUser))
	}
	if !m.settings.On(podspec.Egress) {
		return c, nil
	}
	inherited, err := inherit(m.containers, slices.Concat(proxyVariables, noProxyVariables)...)
	for _, entry := range inherited {
		if ownEnv(c.Env, entry.Name) < 0 {
			c.Env = append(c.Env, entry)
		}
	}
	c.Env = append(c.Env,
		corev1.EnvVar{Name: podspec.EnvEgress, Value: "true"},
		corev1.EnvVar{Name: podspec.EnvExtraCAFiles, Value: strings.Join(m.caFiles, ":")},
	)
	return c, err
}

func meshVolumes() []corev1.Volume {
	memory := corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{Medium: corev1.StorageMediumMemory}}
	// The sidecar has a token of its own, so it works whatever the pod mounts for itself.
	token := &corev1.ProjectedVolumeSource{DefaultMode: new(int32(0o644)), Sources: []corev1.VolumeProjection{
		{ServiceAccountToken: &corev1.ServiceAccountTokenProjection{Path: "token", ExpirationSeconds: new(int64(3600))}},
		{ConfigMap: &corev1.ConfigMapProjection{LocalObjectReference: corev1.LocalObjectReference{Name: clusterCAConfigMap}}},
		{DownwardAPI: &corev1.DownwardAPIProjection{Items: []corev1.DownwardAPIVolumeFile{{Path: "namespace", FieldRef: field("metadata.namespace")}}}},
	}}
	return []corev1.Volume{
		{Name: keyVolume, VolumeSource: memory},
		{Name: trustVolume, VolumeSource: memory},
		{Name: tokenVolume, VolumeSource: corev1.VolumeSource{Projected: token}},
	}
}

func field(path string) *corev1.ObjectFieldSelector {
	return &corev1.ObjectFieldSelector{APIVersion: "v1", FieldPath: path}
}

func fieldEnv(name, path string) corev1.EnvVar {
	return corev1.EnvVar{Name: name, ValueFrom: &corev1.EnvVarSource{FieldRef: field(path)}}
}

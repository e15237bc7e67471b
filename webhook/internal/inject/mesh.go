package inject

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"net/netip"
	"regexp"
	"slices"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"ctrlmesh.dev/ctrlmesh/internal/podspec"
	"ctrlmesh.dev/ctrlmesh/internal/preview"
	"ctrlmesh.dev/ctrlmesh/internal/rules"
	"ctrlmesh.dev/ctrlmesh/internal/settings"
)

const (
	serviceHost = "KUBERNETES_SERVICE_HOST"
	servicePort = "KUBERNETES_SERVICE_PORT"
	// envFingerprint identifies what the webhook asked for in one of its containers.
	envFingerprint = "CTRLMESH_FINGERPRINT"
)

// unmesh takes out what mesh puts in, and returns the mesh's containers. Meshing always starts
// from here, which makes it idempotent and right for a spec copied from a meshed pod.
func unmesh(pod object) (removed []object) {
	labels := child(child(pod, "metadata"), "labels")
	delete(labels, podspec.MeshedLabel)
	delete(labels, podspec.ShardLabel)
	restoreProbes(pod)

	spec, isOurs := child(pod, "spec"), named(podspec.InitContainer, podspec.ProxyContainer)
	removed = slices.DeleteFunc(items(spec, "initContainers"), func(c object) bool { return !isOurs(c) })
	setItems(spec, "initContainers", slices.DeleteFunc(items(spec, "initContainers"), isOurs))
	setItems(spec, "volumes", slices.DeleteFunc(items(spec, "volumes"), named(keyVolume, trustVolume, tokenVolume, preview.Volume)))
	setItems(spec, "readinessGates", slices.DeleteFunc(items(spec, "readinessGates"), func(gate object) bool {
		return text(gate, "conditionType") == podspec.ReadinessGate
	}))
	removeAliases(spec)
	restorePodLevel(pod)
	for _, container := range rawContainers(spec) {
		restoreMounts(container)
		restoreEnv(container)
	}
	return removed
}

func rawContainers(spec object) []object {
	return append(items(spec, "initContainers"), items(spec, "containers")...)
}

// namespaceFacts are what a pod's namespace allows.
type namespaceFacts struct {
	metav1.ObjectMeta
	// limits are the items of all its LimitRanges.
	limits []corev1.LimitRangeItem
	// filters are the CacheFilters that select the pod.
	filters rules.Filters
	// servingPorts are those of the ShardingConfig that selects it.
	servingPorts []int32
}

// mesher meshes one pod.
type mesher struct {
	image     string
	settings  settings.Settings
	namespace namespaceFacts

	// spec and containers show the unmeshed pod, for reading only.
	spec       *corev1.PodSpec
	containers []corev1.Container

	// mentioned has every number in the containers, since a port is often named only in a flag, a
	// variable or a probe.
	mentioned                       map[int]bool
	ports                           podspec.Ports
	iptables, openShift, serveAlias bool
	// repoint sets KUBERNETES_SERVICE_HOST and _PORT to the sidecar.
	repoint bool
	// servingPorts are redirected to the sidecar, and probed are those of them that the kubelet calls.
	servingPorts, probed podspec.PortList

	// preview is the spec of a preview copy, or "".
	preview string

	sidecarResources corev1.ResourceRequirements

	caMounts []corev1.VolumeMount
	caFiles  []string
	warnings []string
}

// mesh edits an unmeshed pod in place. earlier is what unmesh returned.
func mesh(pod object, earlier []object, s settings.Settings, namespace namespaceFacts, image string) (warnings []string, err error) {
	spec := child(pod, "spec")
	m := &mesher{image: image, settings: s, namespace: namespace, spec: &corev1.PodSpec{}}
	if err := runtime.DefaultUnstructuredConverter.FromUnstructured(spec, m.spec); err != nil {
		return nil, fmt.Errorf("read the pod's spec: %w", err)
	}
	m.containers = slices.Concat(m.spec.InitContainers, m.spec.Containers)
	if err := cmp.Or(m.check(), m.chooseRedirect(), m.readPreview(child(child(pod, "metadata"), "annotations")), m.checkAPIServer(), m.choosePorts()); err != nil {
		return nil, err
	}

	for i, raw := range rawContainers(spec) {
		container := &m.containers[i]
		if dir := accountDir(m.spec, container); dir != "" {
			swapAccount(raw, dir)
		}
		if s.On(podspec.Egress) {
			m.addEgress(raw, container)
		}
		if m.repoint {
			override(raw, corev1.EnvVar{Name: serviceHost, Value: "127.0.0.1"}, corev1.EnvVar{Name: servicePort, Value: strconv.Itoa(int(m.ports.API()))})
		}
	}
	if !m.iptables {
		m.addAliases(spec)
	}
	m.redirectServingPorts(spec)
	m.checkServiceMesh(child(child(pod, "metadata"), "annotations"))
	m.sidecarResources = m.resources()
	if err := m.raisePodLevel(pod, m.sidecarResources); err != nil {
		return nil, err
	}
	ours, err := m.encodeContainers(earlier)
	if err != nil {
		return nil, err
	}
	volumes, err := toObjects(meshVolumes())
	if err != nil {
		return nil, err
	}
	setItems(spec, "initContainers", append(ours, items(spec, "initContainers")...))
	appendItems(spec, "volumes", volumes...)
	appendItems(spec, "readinessGates", object{"conditionType": podspec.ReadinessGate})

	// The manager does not see a copy, so its gate stays shut and it never turns ready.
	if m.preview != "" {
		appendItems(spec, "volumes", object{"name": preview.Volume, "emptyDir": object{"medium": string(corev1.StorageMediumMemory)}})
		return m.warnings, nil
	}
	meta := ensureChild(pod, "metadata")
	ensureChild(meta, "labels")[podspec.MeshedLabel] = "true"
	// The manager reads these as annotations, in one spelling.
	for _, key := range []string{podspec.ShardingConfig, podspec.Egress} {
		if value, set := s[key]; set {
			ensureChild(meta, "annotations")[key] = value
		}
	}
	return m.warnings, nil
}

// encodeContainers keeps an earlier container that was made to the same plan, and with it whatever
// other admission steps have done to it, such as a registry mirror in its image.
func (m *mesher) encodeContainers(earlier []object) ([]object, error) {
	containers, err := m.meshContainers()
	if err != nil {
		return nil, err
	}
	for i := range containers {
		if m.preview != "" {
			m.asPreview(&containers[i])
		}
	}
	encoded, err := toObjects(containers)
	if err != nil {
		return nil, err
	}
	for i, container := range encoded {
		plan, err := json.Marshal(container)
		if err != nil {
			return nil, err
		}
		sum := sha256.Sum256(plan)
		fingerprint := hex.EncodeToString(sum[:8])
		appendItems(container, "env", object{"name": envFingerprint, "value": fingerprint})
		if old := find(earlier, text(container, "name")); text(find(items(old, "env"), envFingerprint), "value") == fingerprint {
			encoded[i] = old
		}
	}
	return encoded, nil
}

func (m *mesher) check() error {
	if m.spec.HostNetwork {
		return errors.New("it has hostNetwork: true, so the redirect and the sidecar's ports would be the whole node's: remove hostNetwork, or do not mesh it")
	}
	if (m.spec.OS != nil && m.spec.OS.Name == corev1.Windows) || m.spec.NodeSelector[corev1.LabelOSStable] == string(corev1.Windows) {
		return errors.New("it is a Windows pod, and the sidecar runs on Linux only")
	}
	for _, container := range m.spec.Containers {
		if container.Name == podspec.InitContainer || container.Name == podspec.ProxyContainer {
			return fmt.Errorf("the container name %q belongs to the mesh: rename that container", container.Name)
		}
	}
	return nil
}

func (m *mesher) chooseRedirect() (err error) {
	m.openShift = settings.IsOpenShift(&m.namespace.ObjectMeta)
	if m.iptables, err = m.settings.UsesIPTables(&m.namespace.ObjectMeta); err != nil {
		return err
	}
	// An override may be a name, whose addresses can change under iptables.
	m.repoint = !m.iptables || slices.ContainsFunc(m.containers, func(c corev1.Container) bool {
		return ownEnv(c.Env, serviceHost) >= 0 || ownEnv(c.Env, servicePort) >= 0
	})
	return nil
}

// checkAPIServer refuses overrides that one sidecar cannot stand in for.
func (m *mesher) checkAPIServer() error {
	for _, name := range []string{serviceHost, servicePort} {
		var first, firstValue string
		for _, container := range m.containers {
			i := ownEnv(container.Env, name)
			if i < 0 || container.Env[i].Value == "" {
				continue
			}
			value := container.Env[i].Value
			if first == "" {
				first, firstValue = container.Name, value
			}
			if value != firstValue {
				return fmt.Errorf("containers %q and %q set %s to %q and %q, and the sidecar forwards to one apiserver: give them the same value",
					first, container.Name, name, firstValue, value)
			}
			if address, err := netip.ParseAddr(value); value == "localhost" || (err == nil && address.IsLoopback()) {
				return fmt.Errorf("container %q sets %s to %q, inside the pod, where nothing runs before the sidecar has reached the apiserver: remove the override",
					container.Name, name, value)
			}
		}
	}
	return nil
}

var number = regexp.MustCompile(`[0-9]+`)

func (m *mesher) choosePorts() error {
	// A service mesh's containers mention the ports that the user has told it to leave alone, the sidecar's among them.
	encoded, err := json.Marshal(slices.DeleteFunc(slices.Clone(m.containers), ofServiceMesh))
	if err != nil {
		return err
	}
	encoded = fmt.Append(encoded, m.namespace.servingPorts)
	m.mentioned = map[int]bool{}
	taken := map[int]bool{}
	for _, digits := range number.FindAll(encoded, -1) {
		port, err := strconv.Atoi(string(digits))
		if err != nil {
			continue // Too long to be a port.
		}
		m.mentioned[port] = true
		if port >= int(podspec.DefaultPorts) {
			taken[(port-int(podspec.DefaultPorts))/podspec.PortCount] = true
		}
	}
	// Above this are node ports, and the ports that Linux hands to outgoing connections.
	const ceiling = 30000
	for block := range (ceiling - int(podspec.DefaultPorts)) / podspec.PortCount {
		if !taken[block] {
			m.ports = podspec.DefaultPorts + podspec.Ports(block*podspec.PortCount)
			return nil
		}
	}
	return fmt.Errorf("its containers leave no %d free ports in a row between %d and %d", podspec.PortCount, podspec.DefaultPorts, ceiling)
}

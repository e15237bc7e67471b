package previewer

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"ctrlmesh.dev/ctrlmesh/internal/podspec"
	"ctrlmesh.dev/ctrlmesh/internal/preview"
)

// copyPod makes a pod of an operator's template that nothing takes for one of the operator's, and that ends by itself.
func copyPod(operator Operator, namespace, run, role string, spec preview.Spec, lifetime time.Duration) (*corev1.Pod, error) {
	encoded, err := json.Marshal(spec)
	if err != nil {
		return nil, err
	}
	template := operator.Template.DeepCopy()
	pod := &corev1.Pod{Spec: template.Spec, ObjectMeta: metav1.ObjectMeta{
		Namespace: namespace, Name: fmt.Sprintf("preview-%s-%s", run, role),
		// With none of the operator's labels, no Service, ReplicaSet, budget or ShardingConfig selects it.
		Labels: map[string]string{preview.Label: run}, Annotations: map[string]string{},
	}}
	maps.Copy(pod.Annotations, template.Annotations)
	for _, key := range []string{podspec.Redirect, podspec.ProxyCPU, podspec.ProxyMemory} {
		if value, ok := template.Labels[key]; ok {
			pod.Annotations[key] = value
		}
	}
	delete(pod.Annotations, podspec.ShardingConfig)
	delete(pod.Annotations, podspec.Egress)
	maps.Copy(pod.Annotations, map[string]string{
		podspec.Inject: "true", preview.Annotation: string(encoded),
		// A service mesh's proxy could not reach its control plane, and would keep the pod from starting.
		"sidecar.istio.io/inject": "false", "linkerd.io/inject": "disabled",
	})

	s := &pod.Spec
	s.RestartPolicy, s.ActiveDeadlineSeconds, s.TerminationGracePeriodSeconds = corev1.RestartPolicyNever, new(int64(lifetime.Seconds())), new(int64(1))
	s.HostNetwork, s.HostPID, s.HostIPC, s.Hostname, s.Subdomain = false, false, false, "", ""
	// It must neither push other pods out nor wait for a node of its own.
	s.PriorityClassName, s.Priority, s.PreemptionPolicy, s.TopologySpreadConstraints = "", nil, nil, nil
	if s.Affinity != nil {
		s.Affinity.PodAntiAffinity = nil
	}
	replaceStorage(s, operator.Claims)
	for _, containers := range [][]corev1.Container{s.InitContainers, s.Containers} {
		for i := range containers {
			detach(&containers[i], template.Labels)
		}
	}
	s.Containers[0].VolumeMounts = append(s.Containers[0].VolumeMounts, corev1.VolumeMount{Name: preview.Volume, MountPath: "/var/run/ctrlmesh/preview", ReadOnly: true})
	return pod, nil
}

// replaceStorage puts an empty folder in the place of every volume that outlives the pod or belongs to its node. Read-only
// would not do: a socket can be used through a read-only mount, and a disk may attach to only one node.
func replaceStorage(s *corev1.PodSpec, claims []corev1.PersistentVolumeClaim) {
	for _, claim := range claims {
		if !slices.ContainsFunc(s.Volumes, func(v corev1.Volume) bool { return v.Name == claim.Name }) {
			s.Volumes = append(s.Volumes, corev1.Volume{Name: claim.Name})
		}
	}
	for i, v := range s.Volumes {
		readOnlyCSI := v.CSI != nil && v.CSI.ReadOnly != nil && *v.CSI.ReadOnly
		if v.ConfigMap == nil && v.Secret == nil && v.Projected == nil && v.DownwardAPI == nil && v.EmptyDir == nil && v.Image == nil && !readOnlyCSI {
			s.Volumes[i].VolumeSource = corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{}}
		}
	}
}

func detach(c *corev1.Container, labels map[string]string) {
	c.LivenessProbe, c.ReadinessProbe, c.StartupProbe, c.VolumeDevices = nil, nil, nil, nil // The kubelet's probes would get no answer.
	for i := range c.Ports {
		c.Ports[i].HostPort = 0
	}
	for i, v := range c.Env {
		if v.ValueFrom != nil && v.ValueFrom.FieldRef != nil {
			if key, ok := strings.CutPrefix(v.ValueFrom.FieldRef.FieldPath, "metadata.labels['"); ok {
				c.Env[i] = corev1.EnvVar{Name: v.Name, Value: labels[strings.TrimSuffix(key, "']")]}
			}
		}
	}
}

package harness

import (
	"errors"
	"slices"
	"strings"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/rand"
)

// IPTables runs iptables in a pod's network namespace, as a CNI plugin or a faulty network would act on it from outside.
func (c *Cluster) IPTables(namespace, name, rule string) {
	c.t.Helper()
	// As in ctrlmesh-init, the legacy backend is for kernels that lack the other.
	complaint := c.runAsNetAdmin(namespace, name, "iptables-nft "+rule)
	if complaint != "" {
		require.Empty(c.t, c.runAsNetAdmin(namespace, name, "iptables-legacy "+rule), "after: %s", complaint)
	}
}

// runAsNetAdmin returns "" if the command succeeds.
func (c *Cluster) runAsNetAdmin(namespace, name, command string) (complaint string) {
	pods, container := c.Clientset.CoreV1().Pods(namespace), "netadmin-"+rand.String(5)
	c.Await("an ephemeral container", func() error {
		pod, err := pods.Get(c.t.Context(), name, metav1.GetOptions{})
		if err != nil {
			return err
		}
		pod.Spec.EphemeralContainers = append(pod.Spec.EphemeralContainers, corev1.EphemeralContainer{EphemeralContainerCommon: corev1.EphemeralContainerCommon{
			Name: container, Image: "ctrlmesh.dev/proxy:dev", Command: strings.Fields(command),
			SecurityContext: &corev1.SecurityContext{RunAsUser: new(int64(0)), Capabilities: &corev1.Capabilities{Add: []corev1.Capability{"NET_ADMIN", "NET_RAW"}}},
		}})
		_, err = pods.UpdateEphemeralContainers(c.t.Context(), name, pod, metav1.UpdateOptions{})
		return err
	})
	c.Await(command, func() error {
		pod, err := pods.Get(c.t.Context(), name, metav1.GetOptions{})
		if err != nil {
			return err
		}
		i := slices.IndexFunc(pod.Status.EphemeralContainerStatuses, func(s corev1.ContainerStatus) bool { return s.Name == container && s.State.Terminated != nil })
		if i < 0 {
			return errors.New("it has not ended")
		}
		if end := pod.Status.EphemeralContainerStatuses[i].State.Terminated; end.ExitCode != 0 {
			complaint = end.Reason + ": " + end.Message + c.Logs(namespace, name, container)
		}
		return nil
	})
	return complaint
}

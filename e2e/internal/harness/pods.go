package harness

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"ctrlmesh.dev/ctrlmesh/internal/repo"
)

// Where the mesh is installed.
const (
	MeshNamespace = "ctrlmesh-system"
	ManagerName   = "ctrlmesh-manager"
)

// Pods returns the pods that match a label selector, terminating ones too.
func (c *Cluster) Pods(namespace, selector string) []corev1.Pod {
	c.t.Helper()
	var pods *corev1.PodList
	c.Await("a list of pods", func() (err error) {
		pods, err = c.Clientset.CoreV1().Pods(namespace).List(context.Background(), metav1.ListOptions{LabelSelector: selector})
		return err
	})
	return pods.Items
}

// AwaitPods waits until exactly n pods match, all of them Ready and none terminating.
func (c *Cluster) AwaitPods(namespace, selector string, n int) (pods []corev1.Pod) {
	c.t.Helper()
	c.Await(fmt.Sprintf("%d ready pods in %s", n, namespace), func() error {
		pods = c.Pods(namespace, selector)
		return allReady(pods, n)
	})
	return pods
}

func allReady(pods []corev1.Pod, n int) error {
	for _, pod := range pods {
		ready := slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
			return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue
		})
		if !ready || pod.DeletionTimestamp != nil {
			return fmt.Errorf("%s is unready or terminating", pod.Name)
		}
	}
	if len(pods) != n {
		return fmt.Errorf("there are %d pods, not %d", len(pods), n)
	}
	return nil
}

// DeletePod deletes a pod gracefully, and does not wait.
func (c *Cluster) DeletePod(namespace, name string) {
	c.t.Helper()
	err := c.Clientset.CoreV1().Pods(namespace).Delete(c.t.Context(), name, metav1.DeleteOptions{})
	require.NoError(c.t, client.IgnoreNotFound(err))
}

// Logs returns a container's output, or why there is none.
func (c *Cluster) Logs(namespace, pod, container string) string {
	return c.logs(namespace, pod, &corev1.PodLogOptions{Container: container})
}

func (c *Cluster) logs(namespace, pod string, options *corev1.PodLogOptions) string {
	out, err := c.Clientset.CoreV1().Pods(namespace).GetLogs(pod, options).DoRaw(context.Background())
	if err != nil {
		return "no logs: " + err.Error()
	}
	return string(out)
}

// Exec runs a command in a container and returns all that it printed.
func (c *Cluster) Exec(namespace, pod, container string, command ...string) (string, error) {
	return c.Kubectl(append([]string{"exec", "--namespace", namespace, pod, "--container", container, "--"}, command...)...)
}

func clusterCommand(args ...string) error {
	_, err := run(cmp.Or(os.Getenv("E2E_CLUSTER"), filepath.Join(repo.Root(), "hack", "cluster")), args...)
	return err
}

// Signal sends STOP, CONT, KILL or the like to a container's main process. It fails if that is not running.
func (c *Cluster) Signal(namespace, pod, container, signal string) error {
	return clusterCommand("signal", namespace, pod, container, signal)
}

// Freeze stops some containers' main processes. thaw wakes those that are left, also once the pod has gone from the API.
func (c *Cluster) Freeze(namespace, name string, containers ...string) (thaw func()) {
	c.t.Helper()
	var pod corev1.Pod
	require.NoError(c.t, c.Client.Get(c.t.Context(), client.ObjectKey{Namespace: namespace, Name: name}, &pod))
	var ids []string
	for _, status := range slices.Concat(pod.Status.ContainerStatuses, pod.Status.InitContainerStatuses) {
		if slices.Contains(containers, status.Name) {
			require.NoError(c.t, clusterCommand("signal", status.ContainerID, "STOP"))
			ids = append(ids, status.ContainerID)
		}
	}
	require.Len(c.t, ids, len(containers))
	return func() {
		for _, id := range ids {
			_ = clusterCommand("signal", id, "CONT") // the kubelet may have killed it
		}
	}
}

// SuspendManager takes the manager's Lease until resume is called, and leaves the webhook running. The test must not be parallel.
func (c *Cluster) SuspendManager() (resume func()) {
	c.t.Helper()
	lease := &coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{Namespace: MeshNamespace, Name: ManagerName}}
	var leader string
	c.Update(lease, func() {
		leader, _, _ = strings.Cut(*lease.Spec.HolderIdentity, "_")
		lease.Spec.HolderIdentity, lease.Spec.LeaseDurationSeconds = new("a-test"), new(int32(3600))
	})
	c.DeletePod(MeshNamespace, leader)
	c.AwaitManager()
	resume = sync.OnceFunc(func() { require.NoError(c.t, c.Client.Delete(context.Background(), lease)) })
	c.t.Cleanup(resume)
	return resume
}

// RestartAPIServer kills the apiserver and waits for the next one. The test must not be parallel.
func (c *Cluster) RestartAPIServer() {
	c.t.Helper()
	require.NoError(c.t, clusterCommand("restart-apiserver"))
}

// ManagerPods returns the pods of the manager and webhook.
func (c *Cluster) ManagerPods() []corev1.Pod {
	c.t.Helper()
	return c.Pods(MeshNamespace, "app.kubernetes.io/name=ctrlmesh")
}

// StopManager takes the manager and webhook down until start is called or the test ends. The test must not be parallel.
func (c *Cluster) StopManager() (start func()) {
	c.t.Helper()
	stopped := true
	start = func() {
		if stopped {
			stopped = false
			c.scaleManager(2)
			c.AwaitManager()
		}
	}
	c.t.Cleanup(start)
	c.scaleManager(0)
	c.Await("the manager to stop", func() error { return allReady(c.ManagerPods(), 0) })
	return start
}

func (c *Cluster) scaleManager(replicas int) {
	manager := &appsv1.Deployment{ObjectMeta: metav1.ObjectMeta{Namespace: MeshNamespace, Name: ManagerName}}
	patch := client.RawPatch(client.Merge.Type(), fmt.Appendf(nil, `{"spec":{"replicas":%d}}`, replicas))
	c.Await("scaling the manager", func() error { return c.Client.Patch(context.Background(), manager, patch) })
}

// AwaitManager waits until both replicas are ready and the apiserver reaches the webhook.
func (c *Cluster) AwaitManager() {
	c.t.Helper()
	c.Await("the manager", func() error {
		if err := allReady(c.ManagerPods(), 2); err != nil {
			return err
		}
		return c.Client.Create(context.Background(), &corev1.Pod{
			ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "probe", Labels: map[string]string{"ctrlmesh.dev/inject": "true"}},
			Spec:       corev1.PodSpec{Containers: []corev1.Container{{Name: "probe", Image: "ctrlmesh.dev/pause:dev"}}},
		}, client.DryRunAll)
	})
}

// AwaitManagerRollout is AwaitManager after a change of its Deployment.
func (c *Cluster) AwaitManagerRollout() {
	c.t.Helper()
	_, err := c.Kubectl("rollout", "status", "--namespace", MeshNamespace, "deployment/"+ManagerName)
	require.NoError(c.t, err)
	c.AwaitManager()
}

// dump prints what a person would look at first.
func (c *Cluster) dump(namespace string) {
	var out strings.Builder
	for _, args := range [][]string{
		{"pods", "--show-labels"},
		{"events"},
		{"leases"},
		{"shardingconfigs,circuitbreakers,faultinjections,cachefilters", "-o", `jsonpath={range .items[*]}{.metadata.name} {.status}{"\n"}{end}`},
		{"configmap", "ctrlmesh-rules", "-o", "jsonpath={.data}"},
	} {
		text, _ := c.Kubectl(append([]string{"get", "--namespace", namespace}, args...)...) // a complaint is part of the text
		fmt.Fprintf(&out, "--- %s\n%s\n", args[0], text)
	}
	for _, pod := range append(c.Pods(namespace, ""), c.ManagerPods()...) {
		for _, container := range slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers) {
			logs := c.logs(pod.Namespace, pod.Name, &corev1.PodLogOptions{Container: container.Name, TailLines: new(int64(12))})
			fmt.Fprintf(&out, "--- %s/%s\n%s", pod.Name, container.Name, logs)
		}
	}
	c.t.Logf("namespace %s:\n%s", namespace, &out)
}

package cli

import (
	"context"
	"fmt"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"ctrlmesh.dev/ctrlmesh/api/v1alpha1"
)

// Names from the manifests.
const (
	defaultMeshNamespace = "ctrlmesh-system"
	managerName          = "ctrlmesh-manager"
	backfillRoleName     = "ctrlmesh-backfill"
	injectWebhookName    = "ctrlmesh-inject"
	proxyImageFlag       = "--proxy-image="
)

var managerLabels = client.MatchingLabels{"app.kubernetes.io/name": "ctrlmesh"}

// meshNamespace finds where the mesh is installed, which a Helm release may choose.
func (c *cluster) meshNamespace(ctx context.Context) string {
	var binding rbacv1.ClusterRoleBinding
	if err := c.Get(ctx, client.ObjectKey{Name: managerName}, &binding); err != nil || len(binding.Subjects) == 0 {
		return defaultMeshNamespace
	}
	return binding.Subjects[0].Namespace
}

// manager returns the manager's Deployment, or nil if there is none.
func (c *cluster) manager(ctx context.Context) (*appsv1.Deployment, error) {
	manager := &appsv1.Deployment{}
	if err := c.Get(ctx, client.ObjectKey{Namespace: c.meshNamespace(ctx), Name: managerName}, manager); err != nil {
		return nil, client.IgnoreNotFound(err)
	}
	return manager, nil
}

func byHelm(manager *appsv1.Deployment) bool {
	return manager != nil && manager.Annotations["meta.helm.sh/release-name"] != ""
}

type images struct {
	Manager string `json:"managerImage,omitempty"`
	Proxy   string `json:"proxyImage,omitempty"`
}

func imagesOf(manager *appsv1.Deployment) images {
	container := manager.Spec.Template.Spec.Containers[0]
	found := images{Manager: container.Image}
	for _, arg := range container.Args {
		if image, ok := strings.CutPrefix(arg, proxyImageFlag); ok {
			found.Proxy = image
		}
	}
	return found
}

// managerTrouble says why the manager is not fully rolled out, or returns "".
func (c *cluster) managerTrouble(ctx context.Context, manager *appsv1.Deployment) (string, error) {
	w := asWorkload(manager)
	if !w.unobserved && !w.outdated && manager.Status.AvailableReplicas >= max(w.replicas, 1) {
		return "", nil
	}
	trouble := fmt.Sprintf("%s has %d of %d pods up to date and available", w, min(manager.Status.AvailableReplicas, manager.Status.UpdatedReplicas), w.replicas)
	var pods corev1.PodList
	if err := c.List(ctx, &pods, client.InNamespace(manager.Namespace), managerLabels); err != nil {
		return "", err
	}
	for i := range pods.Items {
		if problem := podTrouble(&pods.Items[i]); problem != "" {
			return fmt.Sprintf("%s; pod %s: %s", trouble, pods.Items[i].Name, problem), nil
		}
	}
	return trouble, nil
}

// podTrouble says what keeps a pod from running, or returns "".
func podTrouble(pod *corev1.Pod) string {
	for _, condition := range pod.Status.Conditions {
		if condition.Type == corev1.PodScheduled && condition.Status == corev1.ConditionFalse {
			return "not scheduled: " + condition.Message
		}
	}
	for _, statuses := range [][]corev1.ContainerStatus{pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses} {
		for _, status := range statuses {
			waiting := status.State.Waiting
			if waiting == nil || waiting.Reason == "PodInitializing" || waiting.Reason == "ContainerCreating" {
				continue
			}
			detail := waiting.Message
			if last := status.LastTerminationState.Terminated; last != nil && last.Message != "" {
				detail = last.Message
			}
			return fmt.Sprintf("%s is in %s: %.300s", status.Name, waiting.Reason, strings.TrimSpace(detail))
		}
	}
	return ""
}

// probeWebhook has the apiserver call the webhook, for a dry run. A refusal is an answer too.
func (c *cluster) probeWebhook(ctx context.Context, namespace string) error {
	err := c.Create(ctx, &v1alpha1.ShardingConfig{
		ObjectMeta: metav1.ObjectMeta{Namespace: namespace, GenerateName: "probe-"},
		Spec: v1alpha1.ShardingConfigSpec{
			Selector:       metav1.LabelSelector{MatchLabels: map[string]string{"ctrlmesh-probe": "true"}},
			LeaderElection: v1alpha1.LeaderElection{Type: v1alpha1.LockNone},
			Resources:      []v1alpha1.ShardedResources{{APIGroups: []string{""}, Resources: []string{"configmaps"}}},
			Root:           v1alpha1.Root{Shards: 1},
		},
	}, client.DryRunAll)
	if err != nil && strings.Contains(err.Error(), "denied the request") {
		return nil
	}
	return err
}

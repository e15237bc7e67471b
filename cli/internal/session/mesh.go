package session

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/version"
	utilyaml "k8s.io/apimachinery/pkg/util/yaml"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"ctrlmesh.dev/ctrlmesh/api/v1alpha1"
	"ctrlmesh.dev/ctrlmesh/internal/webhooks"
	"ctrlmesh.dev/ctrlmesh/manifests"
)

// Manifest returns the mesh's objects in the order in which they are applied. An empty image stays as it is.
func Manifest(with Images) ([]*unstructured.Unstructured, error) {
	var objects []*unstructured.Unstructured
	decoder := utilyaml.NewYAMLToJSONDecoder(bytes.NewReader(manifests.Install))
	for {
		object := &unstructured.Unstructured{}
		err := decoder.Decode(object)
		if errors.Is(err, io.EOF) {
			return objects, nil
		}
		if err == nil && object.GetKind() == "Deployment" {
			err = setImages(object, with)
		}
		if err != nil {
			return nil, fmt.Errorf("read the embedded manifest: %w", err)
		}
		if object.GetKind() != "" {
			objects = append(objects, object)
		}
	}
}

func setImages(object *unstructured.Unstructured, with Images) error {
	var manager appsv1.Deployment
	if err := runtime.DefaultUnstructuredConverter.FromUnstructured(object.Object, &manager); err != nil {
		return err
	}
	container := &manager.Spec.Template.Spec.Containers[0]
	container.Image = cmp.Or(with.Manager, container.Image)
	for i, arg := range container.Args {
		if strings.HasPrefix(arg, proxyImageFlag) && with.Proxy != "" {
			container.Args[i] = proxyImageFlag + with.Proxy
		}
	}
	spec, err := runtime.DefaultUnstructuredConverter.ToUnstructured(&manager.Spec)
	object.Object["spec"] = spec
	return err
}

// Names from the manifests.
const (
	DefaultMeshNamespace = "ctrlmesh-system"
	ManagerName          = "ctrlmesh-manager"
	BackfillRoleName     = "ctrlmesh-backfill"
	proxyImageFlag       = "--proxy-image="
)

var ManagerLabels = client.MatchingLabels(webhooks.ManagerLabels)

// MeshNamespace finds where the mesh is installed, which a Helm release may choose.
func (c *Session) MeshNamespace(ctx context.Context) string {
	var binding rbacv1.ClusterRoleBinding
	if err := c.Get(ctx, client.ObjectKey{Name: ManagerName}, &binding); err != nil || len(binding.Subjects) == 0 {
		return DefaultMeshNamespace
	}
	return binding.Subjects[0].Namespace
}

// Manager returns the manager's Deployment, or nil if there is none.
func (c *Session) Manager(ctx context.Context) (*appsv1.Deployment, error) {
	manager := &appsv1.Deployment{}
	if err := c.Get(ctx, client.ObjectKey{Namespace: c.MeshNamespace(ctx), Name: ManagerName}, manager); err != nil {
		return nil, client.IgnoreNotFound(err)
	}
	return manager, nil
}

func ByHelm(manager *appsv1.Deployment) bool {
	return manager != nil && manager.Annotations["meta.helm.sh/release-name"] != ""
}

type Images struct {
	Manager string `json:"managerImage,omitempty"`
	Proxy   string `json:"proxyImage,omitempty"`
}

func ImagesOf(manager *appsv1.Deployment) Images {
	container := manager.Spec.Template.Spec.Containers[0]
	found := Images{Manager: container.Image}
	for _, arg := range container.Args {
		if image, ok := strings.CutPrefix(arg, proxyImageFlag); ok {
			found.Proxy = image
		}
	}
	return found
}

// ManagerTrouble says why the manager is not fully rolled out, or returns "".
func (c *Session) ManagerTrouble(ctx context.Context, manager *appsv1.Deployment) (string, error) {
	w := AsWorkload(manager)
	if !w.Unobserved && !w.Outdated && manager.Status.AvailableReplicas >= max(w.Replicas, 1) {
		return "", nil
	}
	trouble := fmt.Sprintf("%s has %d of %d pods up to date and available", w, min(manager.Status.AvailableReplicas, manager.Status.UpdatedReplicas), w.Replicas)
	var pods corev1.PodList
	if err := c.List(ctx, &pods, client.InNamespace(manager.Namespace), ManagerLabels); err != nil {
		return "", err
	}
	for i := range pods.Items {
		if problem := PodTrouble(&pods.Items[i]); problem != "" {
			return fmt.Sprintf("%s; pod %s: %s", trouble, pods.Items[i].Name, problem), nil
		}
	}
	return trouble, nil
}

// PodTrouble says what keeps a pod from running, or returns "".
func PodTrouble(pod *corev1.Pod) string {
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

// ProbeWebhook has the apiserver call the webhook, for a dry run. A refusal is an answer too.
func (c *Session) ProbeWebhook(ctx context.Context, namespace string) error {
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

var oldestKubernetes = version.MajorMinor(1, 30)

// SupportedKubernetes returns the apiserver's release, or why the mesh cannot run on it.
func (c *Session) SupportedKubernetes() (string, error) {
	info, err := c.Clientset.Discovery().ServerVersion()
	if err != nil {
		return "", fmt.Errorf("cannot reach the cluster: %w", err)
	}
	if v, err := version.ParseGeneric(info.GitVersion); err != nil || v.LessThan(oldestKubernetes) {
		return "", fmt.Errorf("the cluster runs Kubernetes %s, and the mesh needs %s or later", info.GitVersion, oldestKubernetes)
	}
	return info.GitVersion, nil
}

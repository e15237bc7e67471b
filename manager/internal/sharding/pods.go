package sharding

import (
	"context"
	"encoding/json"
	"errors"
	"maps"
	"net"
	"slices"
	"strconv"
	"strings"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"ctrlmesh.dev/ctrlmesh/internal/meshpod"
	"ctrlmesh.dev/ctrlmesh/internal/podspec"
	"ctrlmesh.dev/ctrlmesh/manager/internal/plan/model"
)

// stuck are the reasons for which a container waits without getting anywhere.
var stuck = []string{"CrashLoopBackOff", "ImagePullBackOff", "ErrImageNeverPull", "InvalidImageName", "CreateContainerConfigError", "CreateContainerError", "RunContainerError"}

// briefRun is the longest that a container runs between the exits of a crash loop.
const briefRun = time.Minute

func hasProxy(pod *corev1.Pod) bool { return meshpod.Sidecar(pod) != nil }

func describePod(pod *corev1.Pod, meshed bool) model.PodInfo {
	p := model.PodInfo{
		UID: string(pod.UID), Name: pod.Name, Labels: pod.Labels, Created: pod.CreationTimestamp.Time, Meshed: meshed,
		WantsConfig:     pod.Annotations[podspec.ShardingConfig],
		Finished:        pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed,
		Started:         pod.Status.Phase == corev1.PodRunning,
		Running:         meshpod.Running(pod),
		MayBypass:       meshpod.MayBypass(pod),
		ContainersReady: meshpod.Is(pod, corev1.ContainersReady),
		Ready:           meshpod.Is(pod, corev1.PodReady),
		GateOpen:        meshpod.Is(pod, podspec.ReadinessGate),
	}
	if p.ServingPorts = meshpod.ServingPorts(pod); len(p.ServingPorts) > 0 {
		p.RelayAddress = net.JoinHostPort(pod.Status.PodIP, strconv.Itoa(int(meshpod.Ports(pod).Relay())))
	}
	p.DeletionCost, _ = strconv.Atoi(pod.Annotations[corev1.PodDeletionCost])
	if pod.DeletionTimestamp != nil {
		p.DeletionTime = pod.DeletionTimestamp.Time
	}
	// The control plane also fails the pods of a node that it has lost, where they may still run.
	p.Finished = p.Finished && !slices.ContainsFunc(pod.Status.ContainerStatuses, func(s corev1.ContainerStatus) bool { return s.State.Running != nil })

	if owner := metav1.GetControllerOf(pod); owner != nil {
		p.Replaceable = true
		switch hash := pod.Labels[appsv1.DefaultDeploymentUniqueLabelKey]; {
		case owner.Kind == statefulSetKind && owner.APIVersion == appsv1.SchemeGroupVersion.String():
			p.Workload, p.Revision = statefulSetKind+"/"+owner.Name, pod.Labels[appsv1.ControllerRevisionHashLabelKey]
		case owner.Kind == "ReplicaSet" && hash != "":
			p.Workload, p.Revision = deploymentKind+"/"+strings.TrimSuffix(owner.Name, "-"+hash), hash
		}
	}
	for _, status := range pod.Status.ContainerStatuses {
		for _, exit := range []*corev1.ContainerStateTerminated{status.State.Terminated, status.LastTerminationState.Terminated} {
			if exit != nil && exit.FinishedAt.After(p.RestartedAt) {
				p.RestartedAt = exit.FinishedAt.Time
				// The count does not yet include the exit of a container that is down.
				exitedBefore := status.RestartCount > 1 || status.RestartCount == 1 && status.State.Running == nil
				p.ExitsOften = exitedBefore && exit.FinishedAt.Sub(exit.StartedAt.Time) < briefRun
			}
		}
	}
	for _, status := range slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses) {
		if waiting := status.State.Waiting; waiting != nil && slices.Contains(stuck, waiting.Reason) {
			p.Trouble = "container " + status.Name + " is in " + waiting.Reason
		}
	}
	return p
}

func withShard(podLabels map[string]string, shard string) map[string]string {
	result := map[string]string{}
	maps.Copy(result, podLabels)
	result[podspec.ShardLabel] = shard
	if shard == "" {
		delete(result, podspec.ShardLabel)
	}
	return result
}

// applyPods opens gates last: that is what lets a Deployment remove a pod, so costs and shut gates must be in place.
func (r *reconciler) applyPods(ctx context.Context, seen *observation, next *model.Plan) error {
	var errs []error
	var opening []*corev1.Pod
	for i := range seen.pods {
		pod := &seen.pods[i]
		state, live := next.Pods[string(pod.UID)]
		switch open := meshpod.Is(pod, podspec.ReadinessGate); {
		case !live:
			continue
		case state.Removal != model.Keep:
			errs = append(errs, r.removePod(ctx, pod, state.Removal))
			continue
		case state.GateOpen && !open:
			opening = append(opening, pod)
		case !state.GateOpen && open:
			errs = append(errs, r.setGate(ctx, pod, corev1.ConditionFalse))
		}
		errs = append(errs, r.mark(ctx, pod, state))
	}
	for _, pod := range opening {
		errs = append(errs, r.setGate(ctx, pod, corev1.ConditionTrue))
	}
	return errors.Join(errs...)
}

func (r *reconciler) removePod(ctx context.Context, pod *corev1.Pod, removal model.Removal) error {
	log.FromContext(ctx).Info("Replacing a pod", "pod", pod.Name, "shard", pod.Labels[podspec.ShardLabel])
	if removal == model.Delete {
		return wrap(client.IgnoreNotFound(r.client.Delete(ctx, pod, client.Preconditions{UID: &pod.UID})), "delete pod %s", pod.Name)
	}
	err := r.client.SubResource("eviction").Create(ctx, pod, &policyv1.Eviction{DeleteOptions: metav1.NewPreconditionDeleteOptions(string(pod.UID))})
	if apierrors.IsTooManyRequests(err) {
		return nil // The budget's status lags, or someone else has used it. The plan asks again.
	}
	return wrap(client.IgnoreNotFound(err), "evict pod %s", pod.Name)
}

// podPatch names the pod's UID, so that it fails on another pod of the same name.
type podPatch struct {
	Metadata struct {
		UID         types.UID          `json:"uid"`
		Labels      map[string]*string `json:"labels,omitempty"`
		Annotations map[string]string  `json:"annotations,omitempty"`
	} `json:"metadata"`
	Status struct {
		Conditions []corev1.PodCondition `json:"conditions"`
	} `json:"status,omitzero"`
}

func (p podPatch) Type() types.PatchType { return types.StrategicMergePatchType }

func (p podPatch) Data(pod client.Object) ([]byte, error) {
	p.Metadata.UID = pod.GetUID()
	return json.Marshal(p)
}

func (r *reconciler) mark(ctx context.Context, pod *corev1.Pod, state model.PodState) error {
	var patch podPatch
	if pod.Labels[podspec.ShardLabel] != state.Shard {
		patch.Metadata.Labels = map[string]*string{podspec.ShardLabel: nil}
		if state.Shard != "" {
			patch.Metadata.Labels[podspec.ShardLabel] = &state.Shard
		}
	}
	if state.DeletionCost != nil && pod.Annotations[corev1.PodDeletionCost] != strconv.Itoa(*state.DeletionCost) {
		patch.Metadata.Annotations = map[string]string{corev1.PodDeletionCost: strconv.Itoa(*state.DeletionCost)}
	}
	if patch.Metadata.Labels == nil && patch.Metadata.Annotations == nil {
		return nil
	}
	return wrap(client.IgnoreNotFound(r.client.Patch(ctx, pod.DeepCopy(), patch)), "label pod %s", pod.Name)
}

func (r *reconciler) setGate(ctx context.Context, pod *corev1.Pod, status corev1.ConditionStatus) error {
	var patch podPatch
	patch.Status.Conditions = []corev1.PodCondition{{Type: podspec.ReadinessGate, Status: status, LastTransitionTime: metav1.Now()}}
	return wrap(client.IgnoreNotFound(r.client.Status().Patch(ctx, pod.DeepCopy(), patch)), "set the readiness gate of pod %s", pod.Name)
}

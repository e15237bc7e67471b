package traffic

import (
	"context"
	"fmt"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"ctrlmesh.dev/ctrlmesh/internal/holds"
	"ctrlmesh.dev/ctrlmesh/internal/meshpod"
)

// operands finds out whether released owners have finished rolling. It reads each namespace once.
type operands struct {
	reader     client.Reader
	ownerLabel string
	read       map[string][]operand
}

// operand is a workload, or a pod that belongs to none.
type operand struct {
	metav1.ObjectMeta
	isPod bool
	// unfinished is "" if it is up to date and ready.
	unfinished string
}

// unfinished says what an owner is waiting for, or "".
func (o *operands) unfinished(ctx context.Context, place *holds.Place) string {
	if place.Lost {
		return "the breaker's Lease was lost, and with it what to wait for; look at the owner, then reset the breaker"
	}
	if place.In == "" {
		return ""
	}
	all, known := o.read[place.In]
	if !known {
		var err error
		if all, err = readOperands(ctx, o.reader, place.In); err != nil {
			return fmt.Sprintf("the manager cannot look: %.200s", err)
		}
		if o.read == nil {
			o.read = map[string][]operand{}
		}
		o.read[place.In] = all
	}
	pods := 0
	for _, operand := range all {
		ofOwner := slices.Contains(place.Parents, string(operand.UID)) || place.Owner.Kind == "" && operand.Labels[o.ownerLabel] == place.Owner.Name ||
			slices.ContainsFunc(operand.OwnerReferences, func(r metav1.OwnerReference) bool { return slices.Contains(place.Parents, string(r.UID)) })
		if ofOwner && operand.unfinished != "" {
			return operand.unfinished
		}
		if ofOwner && operand.isPod {
			pods++
		}
	}
	if pods < place.Pods {
		return fmt.Sprintf("it has %d of the %d pods that it had", pods, place.Pods)
	}
	return ""
}

func readOperands(ctx context.Context, reader client.Reader, namespace string) (all []operand, err error) {
	var (
		deployments appsv1.DeploymentList
		stateful    appsv1.StatefulSetList
		daemons     appsv1.DaemonSetList
		pods        corev1.PodList
	)
	for _, list := range []client.ObjectList{&deployments, &stateful, &daemons, &pods} {
		if err := reader.List(ctx, list, client.InNamespace(namespace)); err != nil {
			return nil, err
		}
	}
	workload := func(kind string, meta metav1.ObjectMeta, observed int64, wanted, existing, updated, ready int32) {
		o := operand{ObjectMeta: meta}
		if observed < meta.Generation || existing != wanted || updated < wanted || ready < wanted {
			o.unfinished = fmt.Sprintf("%s %s has %d of %d pods updated, and %d ready", kind, meta.Name, updated, wanted, ready)
		}
		all = append(all, o)
	}
	for _, w := range deployments.Items {
		workload("Deployment", w.ObjectMeta, w.Status.ObservedGeneration, ptr.Deref(w.Spec.Replicas, 1), w.Status.Replicas, w.Status.UpdatedReplicas, w.Status.AvailableReplicas)
	}
	for _, w := range stateful.Items {
		workload("StatefulSet", w.ObjectMeta, w.Status.ObservedGeneration, ptr.Deref(w.Spec.Replicas, 1), w.Status.Replicas, w.Status.UpdatedReplicas, w.Status.AvailableReplicas)
	}
	for _, w := range daemons.Items {
		s := w.Status
		workload("DaemonSet", w.ObjectMeta, s.ObservedGeneration, s.DesiredNumberScheduled, s.CurrentNumberScheduled, s.UpdatedNumberScheduled, s.NumberAvailable)
	}
	return append(all, podOperands(pods.Items, all)...), nil
}

// podOperands returns the pods that belong to no workload. Any other that is terminating makes its workload unfinished, whose status may not say so yet.
func podOperands(pods []corev1.Pod, workloads []operand) (bare []operand) {
	for _, pod := range pods {
		o := operand{ObjectMeta: pod.ObjectMeta, isPod: true}
		if pod.DeletionTimestamp != nil || !meshpod.Is(&pod, corev1.PodReady) {
			o.unfinished = "pod " + pod.Name + " is not ready"
		}
		switch controller := ptr.Deref(metav1.GetControllerOfNoCopy(&pod), metav1.OwnerReference{}); {
		case controller.APIVersion == "batch/v1" || pod.Status.Phase == corev1.PodSucceeded:
		case controller.APIVersion != "apps/v1":
			bare = append(bare, o)
		case pod.DeletionTimestamp != nil:
			if i := slices.IndexFunc(workloads, func(w operand) bool { return w.UID == controller.UID }); i >= 0 {
				workloads[i].unfinished = o.unfinished
			}
		}
	}
	return bare
}

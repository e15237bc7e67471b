package cli

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"ctrlmesh.dev/ctrlmesh/internal/podspec"
)

// restartedAt is what `kubectl rollout restart` sets.
const restartedAt = "kubectl.kubernetes.io/restartedAt"

// unmesh replaces meshed pods by plain ones. Injection stops first, so that a template that cannot be changed makes
// plain pods too.
func (u *uninstaller) unmesh(ctx context.Context) error {
	u.say("Replacing meshed pods")
	// With the rules gone there is nothing left to validate, and a manager that is down must not refuse what follows.
	if err := errors.Join(u.stopInjecting(ctx), u.deleteFromManifest(ctx, "ValidatingWebhookConfiguration")); err != nil {
		return err
	}
	workloads, err := u.allWorkloads(ctx)
	if err != nil {
		return err
	}
	for _, w := range workloads {
		if err := u.unmark(ctx, w); err != nil {
			return fmt.Errorf("unmesh %s: %w", w, err)
		}
	}
	var kept []string
	err = await(ctx, u.timeout, func() (string, error) {
		pods, err := u.meshedPods(ctx, metav1.NamespaceAll)
		if err != nil {
			return "", err
		}
		var left []string
		var stuck []*corev1.Pod
		kept = nil
		for i := range pods {
			pod := &pods[i]
			if !replaceable(pod) {
				kept = append(kept, pod.Namespace+"/"+pod.Name)
				continue
			}
			left = append(left, pod.Namespace+"/"+pod.Name)
			if !slices.ContainsFunc(workloads, func(w workload) bool { return w.rolls && w.owns(pod) }) {
				stuck = append(stuck, pod)
			}
		}
		return listed("these pods are still meshed, and their workloads have not replaced them", left), u.deleteOneEach(ctx, stuck)
	})
	if len(kept) > 0 {
		u.note("%s", listed("These pods keep their sidecar, since nothing would bring them back; replace them or let them finish", kept))
	}
	return err
}

func (u *uninstaller) unmark(ctx context.Context, w workload) error {
	own := w.object.GetAnnotations()
	if _, enrolled := own[podspec.Enrolled]; !enrolled && !w.marked() {
		return nil
	}
	before := w.object.DeepCopyObject().(client.Object)
	delete(own, podspec.Inject)
	delete(own, podspec.Enrolled)
	delete(w.template.Annotations, podspec.Inject)
	if value, ok := w.template.Labels[podspec.Inject]; ok {
		delete(w.template.Labels, podspec.Inject)
		if w.selector != nil && !selects(w.selector, w.template.Labels) {
			w.template.Labels[podspec.Inject] = value
			metav1.SetMetaDataAnnotation(&w.template.ObjectMeta, restartedAt, time.Now().Format(time.RFC3339))
			u.note("%s keeps the label %s, which its selector needs.", w, podspec.Inject)
		}
	}
	return client.IgnoreNotFound(u.Patch(ctx, w.object, client.MergeFrom(before)))
}

// replaceable reports whether deleting a pod brings a new one and loses no work.
func replaceable(pod *corev1.Pod) bool {
	owner := metav1.GetControllerOf(pod)
	return owner != nil && slices.Contains([]string{"ReplicaSet", "StatefulSet", "DaemonSet", "ReplicationController"}, owner.Kind)
}

// deleteOneEach deletes a pod of each controller that has none on its way out.
func (u *uninstaller) deleteOneEach(ctx context.Context, pods []*corev1.Pod) error {
	busy := map[types.UID]bool{}
	for _, pod := range pods {
		if pod.DeletionTimestamp != nil {
			busy[metav1.GetControllerOf(pod).UID] = true
		}
	}
	for _, pod := range pods {
		if owner := metav1.GetControllerOf(pod).UID; !busy[owner] {
			busy[owner] = true
			if err := client.IgnoreNotFound(u.Delete(ctx, pod, client.Preconditions{UID: &pod.UID})); err != nil {
				return fmt.Errorf("replace the pod %s/%s: %w", pod.Namespace, pod.Name, err)
			}
		}
	}
	return nil
}

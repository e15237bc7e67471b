package uninstall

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

	"ctrlmesh.dev/ctrlmesh/cli/internal/session"
	"ctrlmesh.dev/ctrlmesh/internal/podspec"
)

// restartedAt is what `kubectl rollout restart` sets.
const restartedAt = "kubectl.kubernetes.io/restartedAt"

// unmesh replaces meshed pods by plain ones. Injection stops first, so that a template that cannot be changed makes
// plain pods too.
func (u *uninstaller) unmesh(ctx context.Context) error {
	u.Say("Replacing meshed pods")
	// With the rules gone there is nothing left to validate, and a manager that is down must not refuse what follows.
	if err := errors.Join(u.stopInjecting(ctx), u.deleteFromManifest(ctx, "ValidatingWebhookConfiguration")); err != nil {
		return err
	}
	workloads, err := u.AllWorkloads(ctx)
	if err != nil {
		return err
	}
	for _, w := range workloads {
		if err := u.unmark(ctx, w); err != nil {
			return fmt.Errorf("unmesh %s: %w", w, err)
		}
	}
	var kept []string
	err = session.Await(ctx, u.timeout, func() (string, error) {
		pods, err := u.MeshedPods(ctx, metav1.NamespaceAll)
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
			if !slices.ContainsFunc(workloads, func(w session.Workload) bool { return w.Rolls && w.Owns(pod) }) {
				stuck = append(stuck, pod)
			}
		}
		return session.Listed("these pods are still meshed, and their workloads have not replaced them", left), u.deleteOneEach(ctx, stuck)
	})
	if len(kept) > 0 {
		u.note("%s", session.Listed("These pods keep their sidecar, since nothing would bring them back; replace them or let them finish", kept))
	}
	return err
}

func (u *uninstaller) unmark(ctx context.Context, w session.Workload) error {
	own := w.Object.GetAnnotations()
	if _, enrolled := own[podspec.Enrolled]; !enrolled && !w.Marked() {
		return nil
	}
	before := w.Object.DeepCopyObject().(client.Object)
	delete(own, podspec.Inject)
	delete(own, podspec.Enrolled)
	delete(w.Template.Annotations, podspec.Inject)
	if value, ok := w.Template.Labels[podspec.Inject]; ok {
		delete(w.Template.Labels, podspec.Inject)
		if w.Selector != nil && !session.Selects(w.Selector, w.Template.Labels) {
			w.Template.Labels[podspec.Inject] = value
			metav1.SetMetaDataAnnotation(&w.Template.ObjectMeta, restartedAt, time.Now().Format(time.RFC3339))
			u.note("%s keeps the label %s, which its selector needs.", w, podspec.Inject)
		}
	}
	return client.IgnoreNotFound(u.Patch(ctx, w.Object, client.MergeFrom(before)))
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

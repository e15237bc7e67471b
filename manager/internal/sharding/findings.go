package sharding

import (
	"context"
	"fmt"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// announceFindings makes an Event of each loop or fight that a sidecar has begun to report.
func (r *reconciler) announceFindings(ctx context.Context, seen *observation) {
	stored, _ := r.findings.Load(seen.Namespace)
	before, _ := stored.(map[string]bool)
	now := map[string]bool{}
	for i := range seen.pods {
		pod := &seen.pods[i]
		for _, finding := range seen.Reports[string(pod.UID)].Findings {
			key := fmt.Sprint(pod.UID, finding.Kind, finding.Object())
			if now[key] = true; !before[key] {
				// Events with one action count as one series, whose later messages are lost.
				action := fmt.Sprintf("Write/%.120s", finding.Name)
				r.events.Eventf(r.workloadOf(ctx, pod), pod, corev1.EventTypeWarning, string(finding.Kind), action, "In pod %s, %.700s.", pod.Name, finding)
			}
		}
	}
	if len(now) == 0 {
		r.findings.Delete(seen.Namespace)
	} else {
		r.findings.Store(seen.Namespace, now)
	}
}

// workloadOf returns a pod's Deployment or StatefulSet, or else the pod.
func (r *reconciler) workloadOf(ctx context.Context, pod *corev1.Pod) client.Object {
	kind, name, owned := strings.Cut(describePod(pod, true).Workload, "/")
	workload := &metav1.PartialObjectMetadata{}
	workload.SetGroupVersionKind(appsv1.SchemeGroupVersion.WithKind(kind))
	if !owned || r.client.Get(ctx, client.ObjectKey{Namespace: pod.Namespace, Name: name}, workload) != nil {
		return pod
	}
	return workload
}

package sharding

import (
	"cmp"
	"context"
	"fmt"
	"strconv"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"ctrlmesh.dev/ctrlmesh/internal/podspec"
	"ctrlmesh.dev/ctrlmesh/manager/internal/plan"
)

const (
	deploymentKind  = "Deployment"
	statefulSetKind = "StatefulSet"
	// leastProgressDeadline is the shortest spec.progressDeadlineSeconds that leaves room for holding a rollout.
	leastProgressDeadline = 3600
)

// readWorkloads comes after the pods are read, so no pod is of a revision newer than its workload's.
func (r *reconciler) readWorkloads(ctx context.Context, seen *observation) error {
	names := map[string]bool{}
	for _, config := range seen.Configs {
		selector, err := metav1.LabelSelectorAsSelector(&config.Spec.Selector)
		for _, pod := range seen.Pods {
			if err == nil && pod.Workload != "" && selector.Matches(pod.Labels) {
				names[pod.Workload] = true
			}
		}
		if seen.Ledger != nil && seen.Ledger.Configs[config.Name] != nil {
			for name := range seen.Ledger.Configs[config.Name].Rollouts {
				names[name] = true
			}
		}
	}
	seen.Workloads = map[string]*plan.Workload{}
	for key := range names {
		kind, name, _ := strings.Cut(key, "/")
		read := r.readDeployment
		if kind == statefulSetKind {
			read = r.readStatefulSet
		}
		workload, err := read(ctx, client.ObjectKey{Namespace: seen.Namespace, Name: name})
		if client.IgnoreNotFound(err) != nil {
			return wrap(err, "read %s", key)
		}
		if workload != nil {
			seen.Workloads[key] = workload
		}
	}
	if len(seen.Workloads) == 0 {
		r.workloads.Delete(seen.Namespace)
	} else {
		r.workloads.Store(seen.Namespace, seen.Workloads)
	}
	return nil
}

func (r *reconciler) readStatefulSet(ctx context.Context, key client.ObjectKey) (*plan.Workload, error) {
	var set appsv1.StatefulSet
	if err := r.api.Get(ctx, key, &set); err != nil {
		return nil, err
	}
	w := &plan.Workload{
		Stateful: true, Replicas: int(ptr.Deref(set.Spec.Replicas, 1)), Revision: set.Status.UpdateRevision,
		Labels: set.Spec.Template.Labels, Meshed: asksForMesh(&set.Spec.Template),
	}
	if set.Spec.UpdateStrategy.Type != appsv1.OnDeleteStatefulSetStrategyType {
		w.Unpaceable = "set spec.updateStrategy to {type: OnDelete}"
	}
	return w, nil
}

func (r *reconciler) readDeployment(ctx context.Context, key client.ObjectKey) (*plan.Workload, error) {
	var deployment appsv1.Deployment
	if err := r.api.Get(ctx, key, &deployment); err != nil {
		return nil, err
	}
	selector, err := metav1.LabelSelectorAsSelector(deployment.Spec.Selector)
	if err != nil {
		return nil, err
	}
	var sets appsv1.ReplicaSetList
	if err := r.api.List(ctx, &sets, client.InNamespace(key.Namespace), client.MatchingLabelsSelector{Selector: selector}); err != nil {
		return nil, err
	}
	return describeDeployment(&deployment, sets.Items), nil
}

func describeDeployment(deployment *appsv1.Deployment, sets []appsv1.ReplicaSet) *plan.Workload {
	w := &plan.Workload{Replicas: int(ptr.Deref(deployment.Spec.Replicas, 1))}
	// The ReplicaSets say which revision is the newest. The Deployment's own template and annotation run ahead or behind.
	var newest *appsv1.ReplicaSet
	for i := range sets {
		if set := &sets[i]; metav1.IsControlledBy(set, deployment) {
			w.OldReplicas += int(ptr.Deref(set.Spec.Replicas, 1))
			w.OldAvailable += int(set.Status.AvailableReplicas)
			if newest == nil || revisionNumber(set) > revisionNumber(newest) {
				newest = set
			}
		}
	}
	if newest != nil {
		w.OldReplicas -= int(ptr.Deref(newest.Spec.Replicas, 1))
		w.OldAvailable -= int(newest.Status.AvailableReplicas)
		w.Revision = newest.Labels[appsv1.DefaultDeploymentUniqueLabelKey]
		w.Labels, w.Meshed = newest.Spec.Template.Labels, asksForMesh(&newest.Spec.Template)
	}

	if rolling := deployment.Spec.Strategy.RollingUpdate; rolling == nil || rolling.MaxUnavailable == nil {
		w.Unpaceable = "set spec.strategy to {type: RollingUpdate, rollingUpdate: {maxUnavailable: 0}}"
	} else {
		// The apiserver has checked both values.
		unavailable, _ := intstr.GetScaledValueFromIntOrPercent(rolling.MaxUnavailable, w.Replicas, false)
		surge, _ := intstr.GetScaledValueFromIntOrPercent(rolling.MaxSurge, w.Replicas, true)
		w.Surges = unavailable == 0 && surge > 0
		// A percentage that rounds down to 0 today would not after scaling up.
		if value := rolling.MaxUnavailable.String(); value != "0" && value != "0%" {
			w.Unpaceable = "set spec.strategy.rollingUpdate.maxUnavailable to 0"
		}
	}
	if ptr.Deref(deployment.Spec.ProgressDeadlineSeconds, leastProgressDeadline) < leastProgressDeadline {
		w.Impatient = fmt.Sprintf("set spec.progressDeadlineSeconds to %d or more", leastProgressDeadline)
	}
	return w
}

func revisionNumber(set *appsv1.ReplicaSet) int {
	number, _ := strconv.Atoi(set.Annotations["deployment.kubernetes.io/revision"])
	return number
}

func asksForMesh(template *corev1.PodTemplateSpec) bool {
	on, err := podspec.ParseSwitch(podspec.Inject, cmp.Or(template.Annotations[podspec.Inject], template.Labels[podspec.Inject]))
	return on && err == nil
}

package sharding

import (
	"context"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"ctrlmesh.dev/ctrlmesh/internal/podspec"
	"ctrlmesh.dev/ctrlmesh/internal/shardspec"
	"ctrlmesh.dev/ctrlmesh/manager/internal/plan/model"
)

const (
	deploymentKind  = "Deployment"
	statefulSetKind = "StatefulSet"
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
			for key := range seen.Ledger.Configs[config.Name].Rollouts {
				_, name, _ := strings.Cut(key, "/")
				if len(validation.IsDNS1123Subdomain(name)) == 0 {
					names[key] = true
				}
			}
		}
	}
	seen.Workloads, seen.deployments = map[string]*model.Workload{}, map[string]deployment{}
	for key := range names {
		kind, name, _ := strings.Cut(key, "/")
		read := r.readDeployment
		if kind == statefulSetKind {
			read = r.readStatefulSet
		}
		workload, err := read(ctx, seen, name)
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

func (r *reconciler) readStatefulSet(ctx context.Context, seen *observation, name string) (*model.Workload, error) {
	var set appsv1.StatefulSet
	if err := r.api.Get(ctx, client.ObjectKey{Namespace: seen.Namespace, Name: name}, &set); err != nil {
		return nil, err
	}
	return &model.Workload{
		Stateful: true, Replicas: int(ptr.Deref(set.Spec.Replicas, 1)), Revision: set.Status.UpdateRevision,
		Labels: set.Spec.Template.Labels, Meshed: podspec.AsksForMesh(&set.Spec.Template), StrategyFix: shardspec.StatefulSetFix(set.Spec.UpdateStrategy),
	}, nil
}

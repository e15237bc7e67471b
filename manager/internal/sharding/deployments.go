package sharding

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"

	appsv1 "k8s.io/api/apps/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"ctrlmesh.dev/ctrlmesh/internal/podspec"
	"ctrlmesh.dev/ctrlmesh/internal/shardspec"
	"ctrlmesh.dev/ctrlmesh/manager/internal/plan/model"
)

const (
	// leastProgressDeadline is the shortest spec.progressDeadlineSeconds that leaves room for holding a rollout.
	leastProgressDeadline = 3600

	// What the Deployment controller notes on its ReplicaSets.
	revisionAnnotation        = "deployment.kubernetes.io/revision"
	desiredReplicasAnnotation = "deployment.kubernetes.io/desired-replicas"
	maxReplicasAnnotation     = "deployment.kubernetes.io/max-replicas"
)

// deployment is a Deployment with its ReplicaSets.
type deployment struct {
	*appsv1.Deployment
	sets []appsv1.ReplicaSet
}

func (r *reconciler) readDeployment(ctx context.Context, seen *observation, name string) (*model.Workload, error) {
	d := deployment{Deployment: &appsv1.Deployment{}}
	if err := r.api.Get(ctx, client.ObjectKey{Namespace: seen.Namespace, Name: name}, d.Deployment); err != nil {
		return nil, err
	}
	var sets appsv1.ReplicaSetList
	if err := r.api.List(ctx, &sets, client.InNamespace(seen.Namespace), client.MatchingLabelsSelector{Selector: shardspec.Selector(d.Spec.Selector)}); err != nil {
		return nil, err
	}
	d.sets = slices.DeleteFunc(sets.Items, func(set appsv1.ReplicaSet) bool { return !metav1.IsControlledBy(&set, d) })
	seen.deployments[deploymentKind+"/"+name] = d
	return d.describe(), nil
}

func (d deployment) replicas() int { return int(ptr.Deref(d.Spec.Replicas, 1)) }

// limits returns maxSurge and maxUnavailable as numbers. The apiserver has checked both.
func (d deployment) limits() (surge, unavailable int) {
	if rolling := d.Spec.Strategy.RollingUpdate; rolling != nil {
		surge, _ = intstr.GetScaledValueFromIntOrPercent(rolling.MaxSurge, d.replicas(), true)
		unavailable, _ = intstr.GetScaledValueFromIntOrPercent(rolling.MaxUnavailable, d.replicas(), false)
	}
	return surge, unavailable
}

func (d deployment) describe() *model.Workload {
	surge, unavailable := d.limits()
	w := &model.Workload{Replicas: d.replicas(), OldSets: map[string]model.ReplicaSet{}, Paused: d.Spec.Paused, Surges: unavailable == 0 && surge > 0}
	for _, set := range d.sets {
		w.OldSets[revisionOf(&set)] = model.ReplicaSet{Replicas: int(ptr.Deref(set.Spec.Replicas, 1)), Available: int(set.Status.AvailableReplicas)}
	}
	// The ReplicaSets say which revision is the newest. The Deployment's own template and annotation run ahead or behind.
	if len(d.sets) > 0 {
		newest := slices.MaxFunc(d.sets, func(a, b appsv1.ReplicaSet) int { return revisionNumber(&a) - revisionNumber(&b) })
		w.Revision, w.Labels, w.Meshed = revisionOf(&newest), newest.Spec.Template.Labels, podspec.AsksForMesh(&newest.Spec.Template)
		w.NewSet = w.OldSets[w.Revision]
		delete(w.OldSets, w.Revision)
	}

	w.StrategyFix = shardspec.DeploymentFix(d.Spec.Strategy)
	if ptr.Deref(d.Spec.ProgressDeadlineSeconds, leastProgressDeadline) < leastProgressDeadline {
		w.DeadlineFix = fmt.Sprintf("set spec.progressDeadlineSeconds to %d or more", leastProgressDeadline)
	}
	return w
}

func revisionOf(set *appsv1.ReplicaSet) string {
	return set.Labels[appsv1.DefaultDeploymentUniqueLabelKey]
}

func revisionNumber(set *appsv1.ReplicaSet) int {
	number, _ := strconv.Atoi(set.Annotations[revisionAnnotation])
	return number
}

// scaleReplicaSets also brings the annotations up to date. With old ones, the Deployment controller would take the
// ReplicaSet for one that has missed a change of replicas, and resize all of them again.
func (r *reconciler) scaleReplicaSets(ctx context.Context, seen *observation, next *model.Plan) error {
	var errs []error
	for _, scale := range next.Scale {
		d := seen.deployments[scale.Workload]
		set := &d.sets[slices.IndexFunc(d.sets, func(set appsv1.ReplicaSet) bool { return revisionOf(&set) == scale.Revision })]
		log.FromContext(ctx).Info("Scaling a ReplicaSet up for the shards that are held at its revision", "replicaSet", set.Name, "replicas", scale.Replicas)
		patch := client.MergeFromWithOptions(set.DeepCopy(), client.MergeFromWithOptimisticLock{})
		surge, _ := d.limits()
		set.Spec.Replicas = new(int32(scale.Replicas))
		metav1.SetMetaDataAnnotation(&set.ObjectMeta, desiredReplicasAnnotation, strconv.Itoa(d.replicas()))
		metav1.SetMetaDataAnnotation(&set.ObjectMeta, maxReplicasAnnotation, strconv.Itoa(d.replicas()+surge))
		errs = append(errs, wrap(r.client.Patch(ctx, set, patch), "scale ReplicaSet %s", set.Name))
	}
	return errors.Join(errs...)
}

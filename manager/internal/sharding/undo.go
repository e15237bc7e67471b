package sharding

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"ctrlmesh.dev/ctrlmesh/manager/internal/plan/model"
)

func (r *reconciler) undoRollouts(ctx context.Context, seen *observation, next *model.Plan) error {
	var errs []error
	for _, undo := range next.Undo {
		errs = append(errs, wrap(r.undo(ctx, seen, undo), "undo the rollout of %s", undo.Workload))
	}
	return errors.Join(errs...)
}

// undo leaves a workload alone that has been edited since the failed revision, as when a fix is on its way.
func (r *reconciler) undo(ctx context.Context, seen *observation, undo model.Undo) error {
	if d, isDeployment := seen.deployments[undo.Workload]; isDeployment {
		if d.Status.ObservedGeneration != d.Generation {
			return nil
		}
		set := d.sets[slices.IndexFunc(d.sets, func(set appsv1.ReplicaSet) bool { return revisionOf(&set) == undo.To })]
		return r.restoreTemplate(ctx, d.Deployment, "ReplicaSet", set.Name, "spec", "template")
	}
	var set appsv1.StatefulSet
	if err := r.api.Get(ctx, client.ObjectKey{Namespace: seen.Namespace, Name: strings.TrimPrefix(undo.Workload, statefulSetKind+"/")}, &set); err != nil {
		return err
	}
	if set.Status.ObservedGeneration != set.Generation || set.Status.UpdateRevision != undo.From {
		return nil
	}
	return r.restoreTemplate(ctx, &set, "ControllerRevision", undo.To, "data", "spec", "template")
}

// restoreTemplate copies a template from one of a workload's revisions. It is not decoded, since a field that this
// release does not know would be lost, and make it a new revision.
func (r *reconciler) restoreTemplate(ctx context.Context, workload client.Object, kind, name string, path ...string) error {
	revision := &unstructured.Unstructured{}
	revision.SetGroupVersionKind(appsv1.SchemeGroupVersion.WithKind(kind))
	if err := r.api.Get(ctx, client.ObjectKey{Namespace: workload.GetNamespace(), Name: name}, revision); err != nil {
		return err
	}
	template, found, err := unstructured.NestedMap(revision.Object, path...)
	if err != nil || !found || !metav1.IsControlledBy(revision, workload) {
		return errors.Join(err, errors.New(kind+" "+name+" holds no template of this workload"))
	}
	unstructured.RemoveNestedField(template, "$patch")
	unstructured.RemoveNestedField(template, "metadata", "labels", appsv1.DefaultDeploymentUniqueLabelKey)
	encoded, err := json.Marshal(template)
	if err != nil {
		return err
	}
	patch := fmt.Appendf(nil, `[{"op":"replace","path":"/metadata/resourceVersion","value":%q},{"op":"replace","path":"/spec/template","value":%s}]`,
		workload.GetResourceVersion(), encoded)
	return r.client.Patch(ctx, workload, client.RawPatch(types.JSONPatchType, patch))
}

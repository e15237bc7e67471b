package sharding

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	"ctrlmesh.dev/ctrlmesh/api/v1alpha1"
	"ctrlmesh.dev/ctrlmesh/manager/internal/plan/model"
)

// applyStatus writes each config's status. A config that is not ready is told of any obstacle that the manager met.
func (r *reconciler) applyStatus(ctx context.Context, seen *observation, next *model.Plan, obstacle error) error {
	r.announceFindings(ctx, seen)
	var errs []error
	for _, config := range seen.Configs {
		if slices.Contains(next.Finalized, config.Name) {
			errs = append(errs, client.IgnoreNotFound(r.editFinalizer(ctx, config.ShardingConfig, controllerutil.RemoveFinalizer)))
			continue
		}
		status := next.Statuses[config.Name]
		labelled := r.backfill.Condition(config.ShardingConfig)
		labelled.ObservedGeneration = config.Generation
		meta.SetStatusCondition(&status.Conditions, labelled)
		if needsPerson(obstacle) && !meta.IsStatusConditionTrue(status.Conditions, v1alpha1.ConditionReady) {
			setBlocked(&status, config.Generation, obstacle)
		}
		errs = append(errs, r.writeStatus(ctx, config.ShardingConfig, status))
	}
	return errors.Join(errs...)
}

// reportFailure says that the ledger could not be stored.
func (r *reconciler) reportFailure(ctx context.Context, seen *observation, cause error) error {
	if !needsPerson(cause) {
		return nil
	}
	var errs []error
	for _, config := range seen.Configs {
		status := *config.Status.DeepCopy()
		setBlocked(&status, config.Generation, cause)
		errs = append(errs, r.writeStatus(ctx, config.ShardingConfig, status))
	}
	return errors.Join(errs...)
}

func needsPerson(err error) bool {
	return err != nil && !apierrors.IsConflict(err) && !apierrors.IsAlreadyExists(err)
}

func setBlocked(status *v1alpha1.ShardingConfigStatus, generation int64, cause error) {
	status.ObservedGeneration = generation
	meta.SetStatusCondition(&status.Conditions, metav1.Condition{
		Type: v1alpha1.ConditionReady, Status: metav1.ConditionFalse, ObservedGeneration: generation,
		Reason: "ManagerBlocked", Message: fmt.Sprintf("The manager keeps trying, but: %.1000s", cause),
	})
}

func (r *reconciler) writeStatus(ctx context.Context, config *v1alpha1.ShardingConfig, status v1alpha1.ShardingConfigStatus) error {
	if equality.Semantic.DeepEqual(config.Status, status) {
		return nil
	}
	config.Status = status
	return wrap(client.IgnoreNotFound(r.client.Status().Update(ctx, config)), "update the status of ShardingConfig %s", config.Name)
}

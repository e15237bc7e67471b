package sharding

import (
	"context"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/apimachinery/pkg/labels"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"ctrlmesh.dev/ctrlmesh/internal/meshpod"
	"ctrlmesh.dev/ctrlmesh/internal/shardspec"
	"ctrlmesh.dev/ctrlmesh/manager/internal/plan/model"
)

// readBudgets finds the PodDisruptionBudgets and Services that cover the pods, where sharding may replace any.
func (r *reconciler) readBudgets(ctx context.Context, seen *observation) error {
	if len(seen.Configs) == 0 && (seen.Ledger == nil || len(seen.Ledger.Pods) == 0) {
		return nil
	}
	var budgets policyv1.PodDisruptionBudgetList
	if err := r.api.List(ctx, &budgets, client.InNamespace(seen.Namespace)); err != nil {
		return fmt.Errorf("list PodDisruptionBudgets: %w", err)
	}
	for _, pdb := range budgets.Items {
		budget := model.Budget{Kind: model.PodDisruptionBudget, Name: pdb.Name, MinReady: int(pdb.Status.DesiredHealthy)}
		if pdb.Status.ObservedGeneration < pdb.Generation {
			budget.MinReady = max(len(seen.Pods), int(pdb.Status.ExpectedPods)) // as the Eviction API does, wait for its status
		}
		if err := r.addBudget(ctx, seen, budget, shardspec.Selector(pdb.Spec.Selector)); err != nil {
			return err
		}
	}
	var services corev1.ServiceList
	if err := r.api.List(ctx, &services, client.InNamespace(seen.Namespace)); err != nil {
		return fmt.Errorf("list Services: %w", err)
	}
	for _, service := range services.Items {
		if len(service.Spec.Selector) == 0 {
			continue
		}
		if err := r.addBudget(ctx, seen, model.Budget{Kind: model.Service, Name: service.Name, MinReady: 1}, labels.SelectorFromSet(service.Spec.Selector)); err != nil {
			return err
		}
	}
	return nil
}

// addBudget counts the pods afresh: the cache may not show the last deletion yet, and has only the meshed ones.
func (r *reconciler) addBudget(ctx context.Context, seen *observation, budget model.Budget, selector labels.Selector) error {
	if !slices.ContainsFunc(seen.Pods, func(pod model.PodInfo) bool { return pod.Meshed && selector.Matches(pod.Labels) }) {
		return nil
	}
	var pods corev1.PodList
	if err := r.api.List(ctx, &pods, client.InNamespace(seen.Namespace), client.MatchingLabelsSelector{Selector: selector}); err != nil {
		return wrap(err, "list the pods of %s", budget.String())
	}
	budget.Ready = map[string]bool{}
	for _, pod := range pods.Items {
		budget.Ready[string(pod.UID)] = pod.DeletionTimestamp == nil && meshpod.Is(&pod, corev1.PodReady)
	}
	seen.Budgets = append(seen.Budgets, budget)
	return nil
}

package sharding

import (
	"context"
	"fmt"
	"slices"

	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/predicate"

	"ctrlmesh.dev/ctrlmesh/api/v1alpha1"
	"ctrlmesh.dev/ctrlmesh/manager/internal/plan/model"
)

// readCheckInputs reads what a rollout is judged by, apart from its pods' acknowledgements.
func (r *reconciler) readCheckInputs(ctx context.Context, seen *observation) error {
	var breakers v1alpha1.CircuitBreakerList
	if err := r.client.List(ctx, &breakers, client.InNamespace(seen.Namespace)); err != nil {
		return fmt.Errorf("list CircuitBreakers: %w", err)
	}
	for i := range breakers.Items {
		seen.OpenRules = append(seen.OpenRules, openRules(&breakers.Items[i])...)
	}
	seen.Answers = r.prometheus.Answers(seen.Namespace)
	return nil
}

func openRules(breaker *v1alpha1.CircuitBreaker) (open []model.OpenRule) {
	for _, rule := range breaker.Status.Rules {
		if rule.OpenedAt != nil {
			open = append(open, model.OpenRule{Breaker: breaker.Name, BreakerUID: string(breaker.UID), Rule: rule.Name, OpenedAt: rule.OpenedAt.UTC()})
		}
	}
	return open
}

var ruleOpened = predicate.Funcs{UpdateFunc: func(e event.UpdateEvent) bool {
	return !slices.Equal(openRules(e.ObjectOld.(*v1alpha1.CircuitBreaker)), openRules(e.ObjectNew.(*v1alpha1.CircuitBreaker)))
}}

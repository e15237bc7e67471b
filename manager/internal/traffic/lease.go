package traffic

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"ctrlmesh.dev/ctrlmesh/api/v1alpha1"
	"ctrlmesh.dev/ctrlmesh/internal/holds"
	"ctrlmesh.dev/ctrlmesh/internal/podspec"
	"ctrlmesh.dev/ctrlmesh/internal/rules"
)

const (
	// budgetsLabel is the value of podspec.ManagedLabel on a breaker's Lease.
	budgetsLabel = "budgets"
	// rememberedResets is how many values of the reset annotation are known as used. A GitOps tool that puts back an
	// earlier value must not close the breaker again.
	rememberedResets = 16
)

// ensureLease returns a breaker's Lease, having created it and applied a pending reset if need be.
func ensureLease(ctx context.Context, c client.Client, breaker *v1alpha1.CircuitBreaker) (*coordinationv1.Lease, error) {
	key := client.ObjectKey{Namespace: breaker.Namespace, Name: rules.BudgetLeaseName(string(breaker.UID))}
	lease := &coordinationv1.Lease{}
	err := c.Get(ctx, key, lease)
	if apierrors.IsNotFound(err) {
		lease, err = createLease(ctx, c, key, breaker)
	}
	if err != nil {
		return nil, fmt.Errorf("prepare the Lease %s: %w", key, err)
	}
	round := roundOf(breaker.Annotations[v1alpha1.ResetAnnotation])
	rounds := strings.FieldsFunc(lease.Annotations[rules.RoundsAnnotation], func(r rune) bool { return r == ',' })
	if round == "" || slices.Contains(rounds, round) {
		return lease, nil
	}
	before := lease.DeepCopy()
	if _, err := rules.DecodeBudgets(lease.Annotations); err != nil {
		delete(lease.Annotations, rules.BudgetsAnnotation)
	}
	rounds = append([]string{round}, rounds[:min(len(rounds), rememberedResets-1)]...)
	metav1.SetMetaDataAnnotation(&lease.ObjectMeta, rules.RoundsAnnotation, strings.Join(rounds, ","))
	if err := c.Patch(ctx, lease, client.MergeFrom(before)); err != nil {
		return nil, fmt.Errorf("reset the Lease %s: %w", key, err)
	}
	return lease, nil
}

// createLease starts from what status last said, so that deleting the Lease neither closes an open breaker nor frees a place.
func createLease(ctx context.Context, c client.Client, key client.ObjectKey, breaker *v1alpha1.CircuitBreaker) (*coordinationv1.Lease, error) {
	budgets := rules.Budgets{Round: roundOf(breaker.Status.ObservedReset), Rules: map[string]rules.Budget{}}
	for _, rule := range breaker.Status.Rules {
		if rule.OpenedAt != nil {
			budgets.Rules[rules.BudgetKey(rule.Name, rule.State == v1alpha1.StateWouldOpen)] = rules.Budget{OpenedAt: rule.OpenedAt.Time, OpenedBy: rule.OpenedBy}
		}
	}
	encoded, err := budgets.Encode()
	if err != nil {
		return nil, err
	}
	lease := &coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{
		Namespace: key.Namespace, Name: key.Name,
		Labels:      map[string]string{podspec.ManagedLabel: budgetsLabel},
		Annotations: map[string]string{rules.RoundsAnnotation: budgets.Round, rules.BudgetsAnnotation: encoded, holds.Annotation: holdsOfStatus(breaker).Encode()},
		OwnerReferences: []metav1.OwnerReference{{
			APIVersion: v1alpha1.GroupVersion.String(), Kind: "CircuitBreaker", Name: breaker.Name, UID: breaker.UID, Controller: new(true),
		}},
	}}
	if err = c.Create(ctx, lease); apierrors.IsAlreadyExists(err) {
		// The cache is behind, or the Lease has lost its label. This patch mends the one and reads past the other.
		patch := fmt.Appendf(nil, `{"metadata":{"labels":{%q:%q}}}`, podspec.ManagedLabel, budgetsLabel)
		lease = &coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{Namespace: key.Namespace, Name: key.Name}}
		err = c.Patch(ctx, lease, client.RawPatch(types.MergePatchType, patch))
	}
	return lease, err
}

// roundOf shortens a value of the reset annotation, which may be any text.
func roundOf(reset string) string {
	if reset == "" {
		return ""
	}
	sum := sha256.Sum256([]byte(reset))
	return hex.EncodeToString(sum[:6])
}

func currentRound(lease *coordinationv1.Lease) string {
	round, _, _ := strings.Cut(lease.Annotations[rules.RoundsAnnotation], ",")
	return round
}

// pruneBudgets forgets the budgets of rules that are gone or are no longer open, so that no later edit reopens them.
func pruneBudgets(ctx context.Context, c client.Client, lease *coordinationv1.Lease, budgets *rules.Budgets, entry *rules.Breaker, now time.Time) error {
	known := map[string]bool{}
	for _, rule := range entry.Rules {
		for _, key := range []string{rules.BudgetKey(rule.Name, false), rules.BudgetKey(rule.Name, true)} {
			budget := budgets.Rules[key]
			known[key] = rule.Shared && (budget.OpenedAt.IsZero() || rule.Action == rules.Trip && budget.Open(rule.RecoverAfter, now))
		}
	}
	before := len(budgets.Rules)
	if maps.DeleteFunc(budgets.Rules, func(key string, _ rules.Budget) bool { return !known[key] }); len(budgets.Rules) == before {
		return nil
	}
	encoded, err := budgets.Encode()
	if err != nil {
		return err
	}
	lease.Annotations[rules.BudgetsAnnotation] = encoded
	if err := c.Update(ctx, lease); err != nil {
		return fmt.Errorf("forget the budgets of deleted rules: %w", err)
	}
	return nil
}

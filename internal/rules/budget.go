package rules

import (
	"encoding/json"
	"fmt"
	"math"
	"strings"
	"time"
)

// A breaker's shared budgets are kept in two annotations of a Lease, each with its own writers.
const (
	// RoundsAnnotation lists the latest resets, newest first, with commas between. Only the manager writes it. Budgets
	// of another round than the newest count as untouched, so a reset needs no compare-and-swap and is safe to repeat.
	RoundsAnnotation = "ctrlmesh.dev/rounds"
	// BudgetsAnnotation holds Budgets as JSON. It is only ever written by compare-and-swap.
	BudgetsAnnotation = "ctrlmesh.dev/budgets"
)

// BudgetLeaseName names the Lease, beside the CircuitBreaker, that holds its shared budgets.
func BudgetLeaseName(breakerUID string) string { return "ctrlmesh-breaker-" + breakerUID }

// BudgetKey names a rule's budget. An audit has budgets of its own, so that a change of mode neither opens nor refills a rule.
func BudgetKey(rule string, audit bool) string {
	if audit {
		return "audit/" + rule
	}
	return rule
}

// Budgets is what a breaker's rules have spent since its last reset, by BudgetKey.
type Budgets struct {
	Round string            `json:"round,omitempty"`
	Rules map[string]Budget `json:"rules,omitempty"`
}

// DecodeBudgets reads a Lease's annotations.
func DecodeBudgets(annotations map[string]string) (*Budgets, error) {
	round, _, _ := strings.Cut(annotations[RoundsAnnotation], ",")
	var b Budgets
	if data := annotations[BudgetsAnnotation]; data != "" {
		if err := json.Unmarshal([]byte(data), &b); err != nil {
			return nil, fmt.Errorf("read the annotation %s: %w", BudgetsAnnotation, err)
		}
	}
	if b.Round != round || b.Rules == nil {
		b = Budgets{Round: round, Rules: map[string]Budget{}}
	}
	return &b, nil
}

// Encode returns the value of BudgetsAnnotation.
func (b *Budgets) Encode() (string, error) {
	data, err := json.Marshal(b)
	if err != nil {
		return "", fmt.Errorf("encode budgets: %w", err)
	}
	return string(data), nil
}

// Rate is the size of a budget, Burst, and how fast it comes back.
type Rate struct {
	Requests int           `json:"requests"`
	Interval time.Duration `json:"interval"`
	Burst    int           `json:"burst"`
}

// Budget is a token bucket. It records what was spent rather than what is left, so that its zero value is a full
// budget, and so that editing the rate forgets nothing.
type Budget struct {
	Spent float64   `json:"spent,omitempty"`
	At    time.Time `json:"at,omitzero"`
	// OpenedAt is when a Trip rule opened, and OpenedBy names the pod that asked for too much.
	OpenedAt    time.Time `json:"openedAt,omitzero"`
	OpenedBy    string    `json:"openedBy,omitempty"`
	OpenedByUID string    `json:"openedByUID,omitempty"`
}

// PodID identifies the pod that spends a budget.
type PodID struct{ Name, UID string }

// Open reports whether a Trip rule refuses requests. With a recoverAfter of 0 it never closes.
func (b *Budget) Open(recoverAfter time.Duration, now time.Time) bool {
	return !b.OpenedAt.IsZero() && (recoverAfter == 0 || now.Before(b.OpenedAt.Add(recoverAfter)))
}

// Trip spends one request of a Trip rule and reports whether it may go. The first that finds the budget empty opens the
// rule. A rule that recovers has its whole budget again.
func (b *Budget) Trip(rule *BreakerRule, pod PodID, now time.Time) bool {
	if b.Open(rule.RecoverAfter, now) {
		return false
	}
	if !b.OpenedAt.IsZero() {
		*b = Budget{}
	}
	if _, ok := b.Reserve(rule.Rate, 0, now); ok {
		return true
	}
	b.OpenedAt, b.OpenedBy, b.OpenedByUID = now, pod.Name, pod.UID
	return false
}

// Full reports whether the budget is as good as a new one.
func (b *Budget) Full(rule *BreakerRule, now time.Time) bool {
	regained := float64(rule.Rate.Requests) * float64(now.Sub(b.At)) / float64(rule.Rate.Interval)
	return !b.Open(rule.RecoverAfter, now) && (!b.OpenedAt.IsZero() || regained >= b.Spent)
}

// Refund gives one request back. It closes no rule.
func (b *Budget) Refund() { b.Spent = max(0, b.Spent-1) }

// Reserve returns how long a request must wait for its turn. It takes that turn only if the wait is at most maxWait.
func (b *Budget) Reserve(rate Rate, maxWait time.Duration, now time.Time) (wait time.Duration, ok bool) {
	cost := float64(rate.Interval) / float64(rate.Requests)
	spent, at := b.Spent, b.At
	// Time only moves forward here, so pods whose clocks differ gain that difference once, not with every request.
	if now.After(at) {
		spent, at = max(0, spent-float64(now.Sub(at))/cost), now
	}
	if short := spent + 1 - float64(rate.Burst); short > 0 {
		wait = time.Duration(min(math.Ceil(short*cost), math.MaxInt64/2))
	}
	if wait > max(maxWait, 0) {
		return wait, false
	}
	b.Spent, b.At = spent+1, at
	return wait, true
}

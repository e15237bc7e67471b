package traffic

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"ctrlmesh.dev/ctrlmesh/api/v1alpha1"
	"ctrlmesh.dev/ctrlmesh/internal/ledger"
	"ctrlmesh.dev/ctrlmesh/internal/rules"
)

// The reasons of the Ready condition.
const (
	reasonEnforced   = "Enforced"
	reasonPending    = "Pending"
	reasonNoPods     = "NoPods"
	reasonInvalid    = "Invalid"
	reasonTooLarge   = "TooLarge"
	reasonUnreadable = "Unreadable"
	reasonUncovered  = "EgressNotCovered"
	reasonNoBudget   = "BudgetUnavailable"
	reasonExpired    = "Expired"
	reasonTooOld     = "SidecarTooOld"
	reasonRestart    = "RestartNeeded"
)

// problem is why an object is not Ready. The zero value is none.
type problem struct{ reason, message string }

// member is a running meshed pod, with what its proxy last said.
type member struct {
	name     string
	revision string
	labels   labels.Set
	ack      ledger.Ack
	report   ledger.Report
	filters  rules.Filters
	// bypassed means that nothing shows the operator to use its proxy, and nothing forces it to.
	bypassed bool
}

func (m *member) noTraffic() problem {
	return problem{v1alpha1.ReasonNoTraffic, fmt.Sprintf("Pod %s: %s.", m.name, ledger.SilenceProblem)}
}

func sidecarTooOld(pods []string) problem {
	return problem{reasonTooOld, "This needs a newer sidecar, and any earlier version stays in force. " +
		"Restart these pods to give them the current one: " + strings.Join(pods, ", ") + "."}
}

func selected(members []member, source *rules.Source) []member {
	selector, err := labels.Parse(source.Selector)
	if err != nil {
		return nil
	}
	return slices.DeleteFunc(slices.Clone(members), func(m member) bool { return !selector.Matches(m.labels) })
}

// enforcement says how far the wanted version of some rules has reached the pods that it selects.
func enforcement(old v1alpha1.Enforcement, want *rules.Source, pods []member, known problem) v1alpha1.Enforcement {
	var unreadable, uncovered, pending problem
	enforcing := 0
	for _, pod := range pods {
		switch ack := pod.report.Traffic.Sources[want.UID]; {
		case pod.bypassed:
			uncovered = cmp.Or(uncovered, pod.noTraffic())
		case ack.Version == want.Version() && ack.Uncovered != "":
			uncovered = cmp.Or(uncovered, problem{reasonUncovered, fmt.Sprintf("Pod %s enforces the rest, but %s.", pod.name, ack.Uncovered)})
		case ack.Version == want.Version():
			enforcing++
		case ack.Unreadable != "" || pod.report.Problem != "":
			unreadable = cmp.Or(unreadable, problem{reasonUnreadable, fmt.Sprintf(
				"Pod %s keeps its last good rules: %s.", pod.name, cmp.Or(ack.Unreadable, pod.report.Problem))})
		default:
			pending = cmp.Or(pending, problem{reasonPending, fmt.Sprintf("Waiting for the proxy of pod %s to acknowledge this version.", pod.name)})
		}
	}
	return summarize(old, want, enforcing, len(pods), cmp.Or(known, unreadable, uncovered), pending)
}

// summarize makes the Ready condition of a problem, or failing that of what is pending.
func summarize(old v1alpha1.Enforcement, want *rules.Source, enforcing, pods int, found, pending problem) v1alpha1.Enforcement {
	if pods == 0 {
		pending = problem{reasonNoPods, `The selector matches no meshed pod in this namespace. Check it, and that the workload has ctrlmesh.dev/inject: "true".`}
	}
	ready := metav1.Condition{
		Type: v1alpha1.ConditionReady, Status: metav1.ConditionTrue, ObservedGeneration: want.Generation,
		Reason: reasonEnforced, Message: "Every selected pod has this version.",
	}
	if p := cmp.Or(found, pending); p.reason != "" {
		ready.Status, ready.Reason, ready.Message = metav1.ConditionFalse, p.reason, fmt.Sprintf("%.2000s", p.message)
	}
	status := v1alpha1.Enforcement{
		ObservedGeneration: want.Generation, Conditions: slices.Clone(old.Conditions), Enforcing: fmt.Sprintf("%d/%d", enforcing, pods),
	}
	meta.SetStatusCondition(&status.Conditions, ready)
	return status
}

func total(pods []member, uid, rule string) (sum rules.RuleAck) {
	for _, pod := range pods {
		counts := pod.report.Traffic.Sources[uid].Rules[rule]
		sum.Matched += counts.Matched
		sum.Delayed += counts.Delayed
		sum.Refused += counts.Refused
		sum.Injected += counts.Injected
		sum.Held += counts.Held
		sum.LastRefused = rules.LatestRefusals(sum.LastRefused, counts.LastRefused)
	}
	return sum
}

// stamp keeps only what the API stores of a time, so that an unchanged status compares equal.
func stamp(t time.Time) *metav1.Time { return &metav1.Time{Time: t.Truncate(time.Second)} }

// ruleStatuses describes a breaker's rules, and says when the next of them recovers.
func ruleStatuses(entry *rules.Breaker, budgets *rules.Budgets, pods []member, now time.Time) (statuses []v1alpha1.BreakerRuleStatus, next time.Time) {
	for _, rule := range entry.Rules {
		counts := total(pods, entry.UID, rule.Name)
		status := v1alpha1.BreakerRuleStatus{
			Name: rule.Name, State: v1alpha1.StateActive, Matched: counts.Matched, Delayed: counts.Delayed, Refused: counts.Refused,
		}
		for _, r := range counts.LastRefused {
			status.LastRefused = append(status.LastRefused, v1alpha1.RefusedRequest{Time: *stamp(r.Time), Verb: r.Verb, Resource: r.Resource, Namespace: r.Namespace, Name: r.Name})
		}
		if rule.Action == rules.Trip {
			status.State = v1alpha1.StateClosed
		}
		if budget := budgetOf(entry, &rule, budgets, pods); rule.Action == rules.Trip && budget.Open(rule.RecoverAfter, now) {
			status.State, status.OpenedAt, status.OpenedBy = v1alpha1.StateOpen, stamp(budget.OpenedAt), budget.OpenedBy
			if entry.Audit {
				status.State = v1alpha1.StateWouldOpen
			}
			if at := budget.OpenedAt.Add(rule.RecoverAfter); rule.RecoverAfter > 0 {
				status.RecoversAt, next = stamp(at), earlier(next, at)
			}
		}
		statuses = append(statuses, status)
	}
	return statuses, next
}

// budgetOf returns a rule's shared budget or, of the pods' own, the one that opened last.
func budgetOf(entry *rules.Breaker, rule *rules.BreakerRule, budgets *rules.Budgets, pods []member) (budget rules.Budget) {
	if rule.Shared {
		return budgets.Rules[rules.BudgetKey(rule.Name, entry.Audit)]
	}
	for _, pod := range pods {
		if at := pod.report.Traffic.Sources[entry.UID].Rules[rule.Name].OpenedAt; at.After(budget.OpenedAt) {
			budget.OpenedAt, budget.OpenedBy = at, pod.name
		}
	}
	return budget
}

// spentEvery bounds how often a busy Trip rule makes its breaker's status change.
const spentEvery = 5 * time.Second

// spentRequests adds what the Lease and the pods have to what the status has, which outlasts pods. Requests after until
// are left for later, and then more is true.
func spentRequests(breaker *v1alpha1.CircuitBreaker, lease *coordinationv1.Lease, pods []member, until time.Time) (list []v1alpha1.SpentRequest, more bool) {
	var known []rules.Spend
	for _, s := range breaker.Status.Spent {
		known = append(known, rules.Spend{
			Time: s.Time.Time, Rule: s.Rule, Pod: s.Pod, Verb: s.Verb, Resource: s.Resource, Namespace: s.Namespace, Name: s.Name, Result: s.Result,
		})
	}
	reported := rules.DecodeSpent(lease.Annotations)
	for _, pod := range pods {
		reported = append(reported, pod.report.Traffic.Sources[string(breaker.UID)].Spent...)
	}
	due := slices.DeleteFunc(slices.Clone(reported), func(s rules.Spend) bool { return s.Time.After(until) || s.Time.IsZero() })
	for _, s := range rules.LatestSpent(known, due) {
		list = append(list, v1alpha1.SpentRequest{
			Time: metav1.NewMicroTime(s.Time), Rule: s.Rule, Pod: s.Pod, Verb: s.Verb, Resource: s.Resource, Namespace: s.Namespace, Name: s.Name,
			Result: s.Result,
		})
	}
	return list, len(due) < len(reported)
}

// earlier takes the zero time as never.
func earlier(a, b time.Time) time.Time {
	if a.IsZero() || !b.IsZero() && b.Before(a) {
		return b
	}
	return a
}

func injectionStatus(old *v1alpha1.FaultInjectionStatus, entry *rules.Injection, pods []member, known problem, now time.Time) v1alpha1.FaultInjectionStatus {
	status := v1alpha1.FaultInjectionStatus{State: v1alpha1.StateActive, EndsAt: stamp(entry.Until)}
	if !now.Before(entry.Until) {
		status.State = v1alpha1.StateExpired
		known = cmp.Or(known, problem{reasonExpired, "The duration is over. Raise it, or create the object anew, to inject again."})
	}
	status.Enforcement = enforcement(old.Enforcement, &entry.Source, pods, known)
	for _, fault := range entry.Faults {
		counts := total(pods, entry.UID, fault.Name)
		status.Faults = append(status.Faults, v1alpha1.FaultStatus{Name: fault.Name, State: status.State, Matched: counts.Matched, Injected: counts.Injected})
	}
	return status
}

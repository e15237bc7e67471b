package traffic

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/metrics"

	"ctrlmesh.dev/ctrlmesh/api/v1alpha1"
	"ctrlmesh.dev/ctrlmesh/internal/holds"
	"ctrlmesh.dev/ctrlmesh/internal/rules"
	"ctrlmesh.dev/ctrlmesh/internal/trafficspec"
)

var releasedOwners = promauto.With(metrics.Registry).NewGaugeVec(prometheus.GaugeOpts{
	Name: "ctrlmesh_manager_released_owners", Help: "Owners that have a place under a Hold rule, by state: Rolling or Stuck.",
}, []string{"config_namespace", "breaker", "rule", "state"})

func forgetHoldMetrics(namespace string) {
	releasedOwners.DeletePartialMatch(prometheus.Labels{"config_namespace": namespace})
}

// reportHolds adds to a status that has its rules.
func reportHolds(status *v1alpha1.CircuitBreakerStatus, breaker *v1alpha1.CircuitBreaker, entry *rules.Breaker, lease *coordinationv1.Lease, pods []member) {
	state, err := holds.Decode(lease.Annotations)
	if err != nil {
		state = holdsOfStatus(breaker)
	}
	status.Holds = nil
	for i, rule := range entry.Rules {
		if rule.Action != rules.Hold {
			continue
		}
		release := &v1alpha1.ReleaseStatus{Held: int32(total(pods, entry.UID, rule.Name).Held)}
		if r := state[rule.Name]; r != nil {
			status.Holds = append(status.Holds, describeRelease(release, rule.Name, r)...)
		}
		if status.Rules[i].Release = release; release.Held+release.Rolling > 0 {
			status.Rules[i].State = map[bool]v1alpha1.RuleState{false: v1alpha1.StateHolding, true: v1alpha1.StateWouldHold}[entry.Audit]
			if status.State == v1alpha1.StateClosed {
				status.State = status.Rules[i].State
			}
		}
	}
	for _, hold := range status.Holds {
		releasedOwners.WithLabelValues(breaker.Namespace, breaker.Name, hold.Rule, string(hold.State)).Inc()
	}
	var held []v1alpha1.Hold
	for _, pod := range pods {
		held = append(held, trafficspec.Held(breaker, status, pod.revision, pod.report.Traffic.Holds)...)
	}
	slices.SortStableFunc(held, func(a, b v1alpha1.Hold) int { return a.Since.Compare(b.Since.Time) })
	status.Holds = append(status.Holds, held[:min(len(held), holds.MaxReported)]...)
}

// describeRelease fills in a rule's status, and returns its rolling owners.
func describeRelease(release *v1alpha1.ReleaseStatus, name string, r *holds.Rule) (rolling []v1alpha1.Hold) {
	if !r.OpensAt.IsZero() {
		release.NextWindow = stamp(r.OpensAt)
	}
	for _, revision := range slices.Sorted(maps.Keys(r.Waves)) {
		release.Waves = append(release.Waves, v1alpha1.Wave{ID: r.Waves[revision].ID, Revision: revision})
		release.Released += int32(len(r.Waves[revision].Released))
	}
	for _, place := range r.Places {
		if place.Begun == 0 || place.Since.IsZero() {
			continue
		}
		hold := v1alpha1.Hold{Rule: name, Owner: v1alpha1.Owner(place.Owner), State: v1alpha1.HoldRolling, Since: *stamp(place.Since), WaitingFor: place.WaitingFor}
		if place.Stuck {
			hold.State = v1alpha1.HoldStuck
		}
		rolling = append(rolling, hold)
	}
	release.Rolling = int32(len(rolling))
	return rolling
}

// holdsOfStatus stands in for a state that is lost.
func holdsOfStatus(breaker *v1alpha1.CircuitBreaker) holds.State {
	state := holds.State{}
	for _, rule := range breaker.Status.Rules {
		if rule.Release == nil || breaker.Spec.Mode == v1alpha1.ModeAudit {
			continue
		}
		r := &holds.Rule{Round: roundOf(breaker.Status.ObservedReset), Waves: map[string]*holds.Wave{}}
		for _, wave := range rule.Release.Waves {
			r.Waves[wave.Revision] = &holds.Wave{ID: wave.ID}
		}
		for _, hold := range breaker.Status.Holds {
			if hold.Rule == rule.Name && hold.State.Released() {
				r.Places = append(r.Places, &holds.Place{Owner: holds.Owner(hold.Owner), Granted: true, Since: hold.Since.Time, Begun: 1, Ended: 1, Operands: holds.Operands{Lost: true}})
			}
		}
		state[rule.Name] = r
	}
	return state
}

// reportWorking gives a breaker with a Hold rule its Working condition.
func reportWorking(status *v1alpha1.CircuitBreakerStatus, breaker *v1alpha1.CircuitBreaker) {
	if !wantsHolds(*breaker) {
		meta.RemoveStatusCondition(&status.Conditions, v1alpha1.ConditionWorking)
		return
	}
	working := metav1.Condition{
		Type: v1alpha1.ConditionWorking, Status: metav1.ConditionTrue, ObservedGeneration: breaker.Generation,
		Reason: "NothingStuck", Message: "No released owner has been rolling for longer than its rule's timeout.",
	}
	var stuck []string
	for _, hold := range status.Holds {
		if hold.State == v1alpha1.HoldStuck {
			stuck = append(stuck, fmt.Sprintf("%s (%s)", holds.Owner(hold.Owner), cmp.Or(hold.WaitingFor, "it has not been ready and quiet for long enough")))
		}
	}
	if len(stuck) > 0 {
		working.Status, working.Reason = metav1.ConditionFalse, v1alpha1.ReasonReleaseStuck
		working.Message = fmt.Sprintf("Released, and not ready in time: %.1500s. Each keeps its place. Roll the operator back, or to go on regardless: "+
			"ctrlmesh breaker reset -n %s %s", strings.Join(stuck, ", "), breaker.Namespace, breaker.Name)
	}
	meta.SetStatusCondition(&status.Conditions, working)
}

// announceRefusals records Events for what Deny and Hold rules have done since the old status.
func (r *reconciler) announceRefusals(breaker *v1alpha1.CircuitBreaker, old *v1alpha1.CircuitBreakerStatus) {
	for _, rule := range breaker.Status.Rules {
		var before v1alpha1.BreakerRuleStatus
		if i := slices.IndexFunc(old.Rules, func(other v1alpha1.BreakerRuleStatus) bool { return other.Name == rule.Name }); i >= 0 {
			before = old.Rules[i]
		}
		verb, reason := "refused", "Refused"
		if breaker.Spec.Mode == v1alpha1.ModeAudit {
			verb, reason = "would have refused", "WouldRefuse"
		}
		switch {
		case rule.State == v1alpha1.StateHolding && before.State != rule.State:
			r.events.Eventf(breaker, nil, corev1.EventTypeNormal, "Holding", "Hold/"+rule.Name, "Rule %s has begun to hold owners: ctrlmesh hold list -n %s", rule.Name, breaker.Namespace)
		case rule.State == v1alpha1.StateActive && rule.Refused > before.Refused && len(rule.LastRefused) > 0:
			last := rule.LastRefused[len(rule.LastRefused)-1]
			r.events.Eventf(breaker, nil, corev1.EventTypeWarning, reason, "Refuse/"+rule.Name, "Rule %s %s a request to %s %s %s. See ctrlmesh status -n %s",
				rule.Name, verb, last.Verb, last.Resource, strings.TrimPrefix(last.Namespace+"/"+last.Name, "/"), breaker.Namespace)
		}
	}
	for _, hold := range breaker.Status.Holds {
		known := slices.ContainsFunc(old.Holds, func(other v1alpha1.Hold) bool { return other.Owner == hold.Owner && other.State == hold.State })
		owner := holds.Owner(hold.Owner).String()
		switch action := "Release/" + string(holds.DigestOf(owner)); {
		case known:
		case hold.State == v1alpha1.HoldRolling:
			r.events.Eventf(breaker, nil, corev1.EventTypeNormal, "Released", action, "Rule %s has released %s.", hold.Rule, owner)
		case hold.State == v1alpha1.HoldStuck:
			r.events.Eventf(breaker, nil, corev1.EventTypeWarning, v1alpha1.ReasonReleaseStuck, action, "%s is not ready in time, and keeps its place: %s.", owner, hold.WaitingFor)
		}
	}
}

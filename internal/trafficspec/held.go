package trafficspec

import (
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"ctrlmesh.dev/ctrlmesh/api/v1alpha1"
	"ctrlmesh.dev/ctrlmesh/internal/holds"
)

// Held describes those of a pod's entries that are a breaker's. It leaves out owners that the status has as rolling.
func Held(breaker *v1alpha1.CircuitBreaker, status *v1alpha1.CircuitBreakerStatus, revision string, entries []holds.Entry) (held []v1alpha1.Hold) {
	approvals := breaker.Approvals()
	for _, entry := range entries {
		spec := slices.IndexFunc(breaker.Spec.Rules, func(r v1alpha1.BreakerRule) bool { return r.Name == entry.Rule })
		rule := slices.IndexFunc(status.Rules, func(r v1alpha1.BreakerRuleStatus) bool { return r.Name == entry.Rule && r.Release != nil })
		rolls := slices.ContainsFunc(status.Holds, func(h v1alpha1.Hold) bool {
			return h.Rule == entry.Rule && holds.Owner(h.Owner) == entry.Owner && h.State.Released()
		})
		if entry.Breaker != string(breaker.UID) || spec < 0 || rule < 0 || rolls {
			continue
		}
		hold := v1alpha1.Hold{
			Rule: entry.Rule, Owner: v1alpha1.Owner(entry.Owner), State: v1alpha1.HoldForPlace, Since: metav1.NewTime(entry.Since.Truncate(time.Second)),
			Write: entry.Write, Fields: entry.Fields, Edited: entry.Edited,
		}
		policy, release := breaker.Spec.Rules[spec].Release, status.Rules[rule].Release
		approved := approvals[release.WaveOf(revision)]
		switch {
		case breaker.Spec.Mode == v1alpha1.ModeAudit:
			hold.State = v1alpha1.HoldWouldHold
		case policy != nil && policy.Approval == v1alpha1.ApprovalManual && !slices.Contains(approved, v1alpha1.AllOwners) && !slices.Contains(approved, entry.Owner.String()):
			hold.State = v1alpha1.HoldForApproval
		case release.NextWindow != nil:
			hold.State = v1alpha1.HoldForWindow
		}
		held = append(held, hold)
	}
	return held
}

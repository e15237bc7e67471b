package status

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"ctrlmesh.dev/ctrlmesh/api/v1alpha1"
	"ctrlmesh.dev/ctrlmesh/cli/internal/session"
)

type breakerReport struct {
	session.Identity
	Mode v1alpha1.BreakerMode `json:"mode"`
	v1alpha1.CircuitBreakerStatus
}

type faultReport struct {
	session.Identity
	v1alpha1.FaultInjectionStatus
}

type filterReport struct {
	session.Identity
	v1alpha1.Enforcement
}

func (r *statusReport) addTraffic(ctx context.Context, c *session.Session, namespace string, concerned func(*metav1.LabelSelector) bool) error {
	var breakers v1alpha1.CircuitBreakerList
	var faults v1alpha1.FaultInjectionList
	for _, list := range []client.ObjectList{&breakers, &faults} {
		if err := c.List(ctx, list, client.InNamespace(namespace)); err != nil {
			return err
		}
	}
	for _, b := range breakers.Items {
		if concerned(&b.Spec.Selector) {
			r.Breakers = append(r.Breakers, breakerReport{session.Identify(&b), b.Spec.Mode, b.Status})
		}
	}
	for _, f := range faults.Items {
		if concerned(&f.Spec.Selector) {
			r.Faults = append(r.Faults, faultReport{session.Identify(&f), f.Status})
		}
	}
	filters, err := c.CacheFilters(ctx, namespace)
	for _, f := range filters {
		if concerned(&f.Spec.Selector) {
			r.Filters = append(r.Filters, filterReport{session.Identify(&f), f.Status.Enforcement})
		}
	}
	return err
}

// summary calls a breaker Refusing, rather than Closed, while a rule has refused something lately.
func (b breakerReport) summary() (state string, notes []string) {
	state, notes = string(b.State), session.Troubles(b.Conditions)
	for _, rule := range b.Rules {
		switch {
		case rule.State == v1alpha1.StateOpen || rule.State == v1alpha1.StateWouldOpen:
			notes = append(notes, fmt.Sprintf("rule %s is %s, %d refused", rule.Name, rule.State, rule.Refused))
		case rule.State == v1alpha1.StateHolding || rule.State == v1alpha1.StateWouldHold:
			notes = append(notes, fmt.Sprintf("rule %s: %d held, %d rolling; see `ctrlmesh hold list`", rule.Name, rule.Release.Held, rule.Release.Rolling))
		case rule.Release == nil && len(rule.LastRefused) > 0:
			verb, refusing := "has refused", "Refusing"
			if b.Mode == v1alpha1.ModeAudit {
				verb, refusing = "would have refused", "WouldRefuse"
			}
			notes = append(notes, fmt.Sprintf("rule %s %s %d", rule.Name, verb, rule.Refused))
			if b.State == v1alpha1.StateClosed && rule.State == v1alpha1.StateActive && time.Since(rule.LastRefused[len(rule.LastRefused)-1].Time.Time) < 20*time.Minute {
				state = refusing
			}
		}
	}
	return state, notes
}

func (b breakerReport) refusalsText(p *session.Page) {
	if !slices.ContainsFunc(b.Rules, func(rule v1alpha1.BreakerRuleStatus) bool { return len(rule.LastRefused) > 0 }) {
		return
	}
	p.Line("")
	p.Line("The last requests that %s %s:", b.Identity, map[bool]string{false: "has refused", true: "would have refused"}[b.Mode == v1alpha1.ModeAudit])
	p.Row("TIME", "RULE", "VERB", "RESOURCE", "OBJECT")
	for _, rule := range b.Rules {
		for _, r := range rule.LastRefused {
			p.Row(r.Time.UTC().Format(time.RFC3339), rule.Name, r.Verb, r.Resource, strings.TrimPrefix(r.Namespace+"/"+r.Name, "/"))
		}
	}
}

func (r statusReport) trafficText(p *session.Page) {
	if len(r.Breakers) > 0 {
		p.Line("")
		p.Row("NAMESPACE", "BREAKER", "STATE", "ENFORCING", "NOTE")
		for _, b := range r.Breakers {
			state, notes := b.summary()
			p.Row(b.Namespace, b.Name, state, b.Enforcing, strings.Join(notes, "; "))
		}
	}
	for _, b := range r.Breakers {
		b.refusalsText(p)
	}
	for _, b := range r.Breakers {
		if len(b.Spent) > 0 {
			p.Line("")
			p.Line("The last requests that spent a budget of %s:", b.Identity)
			p.Row("TIME", "RULE", "POD", "VERB", "RESOURCE", "OBJECT", "RESULT")
		}
		for _, s := range b.Spent {
			p.Row(s.Time.UTC().Format(time.RFC3339), s.Rule, s.Pod, s.Verb, s.Resource, strings.TrimPrefix(s.Namespace+"/"+s.Name, "/"), cmp.Or(s.Result, "not known"))
		}
	}
	if len(r.Filters) > 0 {
		p.Line("")
		p.Row("NAMESPACE", "CACHE FILTER", "FILTERING", "NOTE")
		for _, f := range r.Filters {
			p.Row(f.Namespace, f.Name, f.Enforcing, strings.Join(session.Troubles(f.Conditions), "; "))
		}
	}
	if len(r.Faults) > 0 {
		p.Line("")
		p.Row("NAMESPACE", "FAULT", "STATE", "ENFORCING", "ENDS", "NOTE")
		for _, f := range r.Faults {
			ends := ""
			if f.EndsAt != nil {
				ends = f.EndsAt.Format(time.RFC3339)
			}
			p.Row(f.Namespace, f.Name, string(f.State), f.Enforcing, ends, strings.Join(session.Troubles(f.Conditions), "; "))
		}
	}
}

package status

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"ctrlmesh.dev/ctrlmesh/api/v1alpha1"
	"ctrlmesh.dev/ctrlmesh/cli/internal/session"
)

type breakerReport struct {
	session.Identity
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
			r.Breakers = append(r.Breakers, breakerReport{session.Identify(&b), b.Status})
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

func (r statusReport) trafficText(p *session.Page) {
	if len(r.Breakers) > 0 {
		p.Line("")
		p.Row("NAMESPACE", "BREAKER", "STATE", "ENFORCING", "NOTE")
		for _, b := range r.Breakers {
			notes := session.Troubles(b.Conditions)
			for _, rule := range b.Rules {
				if rule.State == v1alpha1.StateOpen || rule.State == v1alpha1.StateWouldOpen {
					notes = append(notes, fmt.Sprintf("rule %s is %s, %d refused", rule.Name, rule.State, rule.Refused))
				}
			}
			p.Row(b.Namespace, b.Name, string(b.State), b.Enforcing, strings.Join(notes, "; "))
		}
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

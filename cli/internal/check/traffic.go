package check

import (
	"context"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"ctrlmesh.dev/ctrlmesh/api/v1alpha1"
	"ctrlmesh.dev/ctrlmesh/cli/internal/session"
)

// concerns reports whether a breaker or a filter is for the workload that is being checked, if there is one.
func (c *checker) concerns(selector *metav1.LabelSelector) bool {
	return c.workload.Object == nil || session.Selects(selector, c.workload.Template.Labels) ||
		slices.ContainsFunc(c.pods, func(pod corev1.Pod) bool { return session.Selects(selector, pod.Labels) })
}

// troubles reports a breaker or a filter that is not ready.
func (c *checker) troubles(object metav1.Object, conditions []metav1.Condition) {
	report := c.warn
	if slices.ContainsFunc(conditions, func(condition metav1.Condition) bool {
		return condition.Reason == v1alpha1.ReasonHidesOwnObjects || condition.Reason == v1alpha1.ReasonNoTraffic || condition.Reason == v1alpha1.ReasonReleaseStuck
	}) {
		report = c.fail
	}
	for _, trouble := range session.Troubles(conditions) {
		report(fmt.Sprintf("%s: %s", session.Identify(object), trouble), "")
	}
}

func (c *checker) filters(ctx context.Context) error {
	filters, err := c.CacheFilters(ctx, c.scope)
	for _, filter := range filters {
		if c.concerns(&filter.Spec.Selector) {
			c.troubles(&filter, filter.Status.Conditions)
		}
	}
	return err
}

func (c *checker) breakers(ctx context.Context) error {
	var breakers v1alpha1.CircuitBreakerList
	if err := c.List(ctx, &breakers, client.InNamespace(c.scope)); !session.Absent(err) {
		return err
	}
	for _, breaker := range breakers.Items {
		if !c.concerns(&breaker.Spec.Selector) {
			continue
		}
		c.troubles(&breaker, breaker.Status.Conditions)
		for _, rule := range breaker.Status.Rules {
			if verdict, open := map[v1alpha1.RuleState]result{v1alpha1.StateOpen: failed, v1alpha1.StateWouldOpen: warned}[rule.State]; open {
				c.add(verdict, fmt.Sprintf("%s: rule %s is %s, %d refused", session.Identify(&breaker), rule.Name, rule.State, rule.Refused),
					fmt.Sprintf("find out why the operator spent its budget, then run `ctrlmesh breaker reset %s -n %s`", breaker.Name, breaker.Namespace))
			}
		}
	}
	return nil
}

// loops reports what the sidecars' journals have found. Finding none proves nothing, so it has no "ok".
func (c *checker) loops(ctx context.Context) error {
	pods, err := c.MeshedPods(ctx, c.scope)
	if err != nil {
		return err
	}
	pods = slices.DeleteFunc(pods, func(pod corev1.Pod) bool { return c.workload.Object != nil && !c.workload.Owns(&pod) })
	described, err := c.DescribePods(ctx, c.scope, pods)
	for _, pod := range described {
		for _, finding := range pod.Report.Findings {
			c.warn(fmt.Sprintf("%s: in pod %s, %s", finding.Kind, pod.Identity, finding),
				strings.TrimSuffix(fmt.Sprintf("see its writes with `ctrlmesh why %s/%s -n %s", finding.Resource, finding.Name, finding.Namespace), " -n ")+"`")
		}
	}
	return err
}

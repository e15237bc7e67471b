package cli

import (
	"context"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"ctrlmesh.dev/ctrlmesh/api/v1alpha1"
	"ctrlmesh.dev/ctrlmesh/internal/election"
	"ctrlmesh.dev/ctrlmesh/internal/shardspec"
	"ctrlmesh.dev/ctrlmesh/internal/webhooks"
)

// checkOperators looks at every ShardingConfig and CircuitBreaker in a namespace, or in all.
func (c *cluster) checkOperators(ctx context.Context, namespace string) (findings []finding) {
	configs, err := c.configs(ctx, namespace)
	if !absent(err) {
		return []finding{unchecked("sharding", err)}
	}
	for i := range configs {
		findings = append(findings, c.checkConfig(ctx, &configs[i])...)
	}
	return append(findings, c.checkTraffic(ctx, namespace, func(*metav1.LabelSelector) bool { return true })...)
}

func (c *cluster) checkConfig(ctx context.Context, config *v1alpha1.ShardingConfig) []finding {
	var pods corev1.PodList
	if err := c.List(ctx, &pods, client.InNamespace(config.Namespace), client.MatchingLabelsSelector{Selector: shardspec.Selector(&config.Spec.Selector)}); err != nil {
		return append(checkConditions(config), unchecked("sharding", err))
	}
	findings := slices.Concat(checkConditions(config), c.checkSpec(config), checkLoad(config), c.checkLock(ctx, config, pods.Items), c.checkServices(ctx, config, pods.Items))
	for i := range findings {
		findings[i].Message = identify(config).String() + ": " + findings[i].Message
	}
	return findings
}

func checkConditions(config *v1alpha1.ShardingConfig) (findings []finding) {
	const check = "sharding"
	if meta.IsStatusConditionTrue(config.Status.Conditions, v1alpha1.ConditionReady) {
		findings = append(findings, finding{check, passed, fmt.Sprintf("the ShardingConfig serves its %d shards", len(shardOrder(config))), ""})
	}
	for _, condition := range config.Status.Conditions {
		switch {
		case condition.Status == metav1.ConditionFalse:
			verdict := failed
			// Missing labels cost only speed.
			if condition.Type == v1alpha1.ConditionLabelled && condition.Reason != "ResourceNotFound" {
				verdict = warned
			}
			findings = append(findings, finding{check, verdict, troubles([]metav1.Condition{condition})[0], ""})
		case condition.Status == metav1.ConditionUnknown && condition.Type == v1alpha1.ConditionWorking:
			findings = append(findings, finding{check, warned, condition.Message, ""})
		}
	}
	if r := config.Status.Rollout; r != nil && r.Phase == v1alpha1.RolloutHalted {
		findings = append(findings, finding{"rollout", failed, r.Message, ""})
	} else if r != nil && r.Failure != nil {
		findings = append(findings, finding{"rollout", warned, r.Message, "push a fixed revision"})
	} else if r != nil && r.WaitingFor != "" {
		findings = append(findings, finding{"rollout", warned, r.Message, ""})
	}
	report := configReport{identify(config), config.Status}
	report.Conditions = nil
	for _, remark := range report.remarks() {
		findings = append(findings, finding{check, warned, remark, ""})
	}
	return findings
}

// checkSpec repeats admission's warnings, which a GitOps tool shows to nobody.
func (c *cluster) checkSpec(config *v1alpha1.ShardingConfig) (findings []finding) {
	const check = "config"
	if reason, message := shardspec.Invalid(config); reason != "" {
		findings = append(findings, finding{check, failed, message, ""})
	}
	catalog, err := c.catalog()
	if err != nil {
		return append(findings, unchecked(check, err))
	}
	for _, warning := range shardspec.Warnings(&config.Spec, catalog) {
		findings = append(findings, finding{check, warned, warning, ""})
	}
	return findings
}

// checkLock finds an operator that holds a Lease, and not the one that the config names.
func (c *cluster) checkLock(ctx context.Context, config *v1alpha1.ShardingConfig, pods []corev1.Pod) []finding {
	lock, held := shardspec.LockOf(config), c.heldLeases(ctx, pods)
	leaders := slices.ContainsFunc(config.Status.Shards, func(s v1alpha1.ShardStatus) bool { return s.Leader != "" })
	if len(held) == 0 || leaders && lock.Kind != election.None {
		return nil
	}
	for _, lease := range held {
		if lock == (election.Lock{Kind: election.Lease, Namespace: lease.Namespace, Name: lease.Name}) {
			return nil
		}
	}
	return []finding{{"lock", failed, fmt.Sprintf("the operator holds the Lease %s/%s, which the config does not name", held[0].Namespace, held[0].Name), "set " + lockSetting(&held[0])}}
}

// checkServices finds what sends requests to sharded pods, each of which would answer from a partial cache.
func (c *cluster) checkServices(ctx context.Context, config *v1alpha1.ShardingConfig, pods []corev1.Pod) (findings []finding) {
	const check = "services"
	if !slices.ContainsFunc(config.Spec.Resources, func(r v1alpha1.ShardedResources) bool { return r.Read != v1alpha1.ReadAll }) {
		return nil
	}
	var services corev1.ServiceList
	if err := c.List(ctx, &services, client.InNamespace(config.Namespace)); err != nil {
		return []finding{unchecked(check, err)}
	}
	hooks, _ := webhooks.List(ctx, c) // the Service is worth naming without them
	for _, service := range services.Items {
		if !slices.ContainsFunc(pods, func(pod corev1.Pod) bool { return serves(&service, &pod) }) {
			continue
		}
		what := "the Service " + service.Name
		var callers []string
		for _, hook := range hooks {
			if hook.Service == client.ObjectKeyFromObject(&service) {
				callers = append(callers, hook.Name)
			}
		}
		if len(callers) > 0 {
			what += ", and through it the webhook " + strings.Join(callers, ", ") + ","
		}
		findings = append(findings, finding{check, warned, what + " selects sharded pods, each of which has only its own shard in its cache",
			"nothing, if it serves only metrics or answers without its cache; otherwise set read: All on what it consults, or serve it from an unsharded Deployment"})
	}
	return findings
}

func serves(service *corev1.Service, pod *corev1.Pod) bool {
	return len(service.Spec.Selector) > 0 && service.Namespace == pod.Namespace && selects(&metav1.LabelSelector{MatchLabels: service.Spec.Selector}, pod.Labels)
}

// severity is that of a breaker or a filter that is not ready.
func severity(conditions []metav1.Condition) result {
	if slices.ContainsFunc(conditions, func(c metav1.Condition) bool {
		return c.Reason == v1alpha1.ReasonHidesOwnObjects || c.Reason == v1alpha1.ReasonNoTraffic
	}) {
		return failed
	}
	return warned
}

func (c *cluster) checkTraffic(ctx context.Context, namespace string, concerns func(*metav1.LabelSelector) bool) (findings []finding) {
	const check = "breaker"
	filters, err := c.cacheFilters(ctx, namespace)
	if err != nil {
		findings = append(findings, unchecked("filter", err))
	}
	for _, filter := range filters {
		for _, trouble := range troubles(filter.Status.Conditions) {
			if concerns(&filter.Spec.Selector) {
				findings = append(findings, finding{"filter", severity(filter.Status.Conditions), fmt.Sprintf("%s: %s", identify(&filter), trouble), ""})
			}
		}
	}
	var breakers v1alpha1.CircuitBreakerList
	if err := c.List(ctx, &breakers, client.InNamespace(namespace)); !absent(err) {
		return append(findings, unchecked(check, err))
	}
	for _, breaker := range breakers.Items {
		if !concerns(&breaker.Spec.Selector) {
			continue
		}
		for _, trouble := range troubles(breaker.Status.Conditions) {
			findings = append(findings, finding{check, severity(breaker.Status.Conditions), fmt.Sprintf("%s: %s", identify(&breaker), trouble), ""})
		}
		for _, rule := range breaker.Status.Rules {
			verdict, open := map[v1alpha1.RuleState]result{v1alpha1.StateOpen: failed, v1alpha1.StateWouldOpen: warned}[rule.State]
			if open {
				findings = append(findings, finding{check, verdict, fmt.Sprintf("%s: rule %s is %s, %d refused", identify(&breaker), rule.Name, rule.State, rule.Refused),
					fmt.Sprintf("find out why the operator spent its budget, then run `ctrlmesh breaker reset %s -n %s`", breaker.Name, breaker.Namespace)})
			}
		}
	}
	return findings
}

package cli

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	appsv1 "k8s.io/api/apps/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"ctrlmesh.dev/ctrlmesh/internal/ledger"
)

// stalledAfter is far longer than a working manager takes to answer a change, or to renew its Lease.
const stalledAfter = time.Minute

// checkProgress finds a manager whose pods run, and that does no work.
func (c *cluster) checkProgress(ctx context.Context, manager *appsv1.Deployment) []finding {
	const check = "progress"
	if manager.Status.AvailableReplicas == 0 {
		return nil
	}
	signs, err := c.signsOfStall(ctx, manager.Namespace)
	switch {
	case len(signs) > 0:
		return []finding{{check, failed, "the manager has stalled: " + firstOf(signs),
			fmt.Sprintf("read `kubectl -n %s logs -l app.kubernetes.io/name=ctrlmesh`; running operators keep working meanwhile", manager.Namespace)}}
	case err != nil:
		return []finding{unchecked(check, err)}
	}
	return []finding{{check, passed, "the manager has dealt with every config and meshed pod", ""}}
}

func (c *cluster) signsOfStall(ctx context.Context, meshNamespace string) (signs []string, err error) {
	var lease coordinationv1.Lease
	if err := c.Get(ctx, client.ObjectKey{Namespace: meshNamespace, Name: ledger.ManagerLockName}, &lease); client.IgnoreNotFound(err) != nil {
		return nil, err
	}
	if renewed := lease.Spec.RenewTime; renewed != nil && time.Since(renewed.Time) > stalledAfter {
		signs = append(signs, "no pod has led it since "+renewed.Format(time.RFC3339))
	}
	configs, err := c.configs(ctx, metav1.NamespaceAll)
	if err != nil {
		return signs, err
	}
	for _, config := range configs {
		if config.Status.ObservedGeneration < config.Generation && time.Since(lastEdit(&config)) > stalledAfter {
			signs = append(signs, "it has not seen the spec of ShardingConfig "+identify(&config).String())
		}
	}
	pods, err := c.meshedPods(ctx, metav1.NamespaceAll)
	ledgers := map[string]*ledger.Ledger{}
	for _, pod := range pods {
		if ledgers[pod.Namespace] == nil {
			if ledgers[pod.Namespace], err = c.ledger(ctx, pod.Namespace); err != nil {
				return signs, err
			}
		}
		if pod.DeletionTimestamp == nil && time.Since(pod.CreationTimestamp.Time) > stalledAfter && ledgers[pod.Namespace].Pods[string(pod.UID)] == nil {
			signs = append(signs, "pod "+pod.Namespace+"/"+pod.Name+" has no rules")
		}
	}
	return signs, err
}

// lastEdit is when anything but the status was last written.
func lastEdit(object metav1.Object) time.Time {
	last := object.GetCreationTimestamp().Time
	for _, entry := range object.GetManagedFields() {
		if entry.Subresource == "" && entry.Time != nil && entry.Time.After(last) {
			last = entry.Time.Time
		}
	}
	return last
}

// admissionWebhook is what mutating and validating webhooks have in common.
type admissionWebhook struct {
	name string
	// configuration is written as kubectl takes it.
	configuration string
	// service is zero for a webhook with a URL.
	service             client.ObjectKey
	failsClosed         bool
	rules               []admissionv1.RuleWithOperations
	namespaces, objects *metav1.LabelSelector
}

func (c *cluster) webhooks(ctx context.Context) (hooks []admissionWebhook, err error) {
	var mutating admissionv1.MutatingWebhookConfigurationList
	var validating admissionv1.ValidatingWebhookConfigurationList
	if err := errors.Join(c.List(ctx, &mutating), c.List(ctx, &validating)); err != nil {
		return nil, err
	}
	add := func(hook admissionWebhook, target admissionv1.WebhookClientConfig, policy *admissionv1.FailurePolicyType) {
		if target.Service != nil {
			hook.service = client.ObjectKey{Namespace: target.Service.Namespace, Name: target.Service.Name}
		}
		hook.failsClosed = *policy == admissionv1.Fail
		hooks = append(hooks, hook)
	}
	for _, configuration := range mutating.Items {
		for _, h := range configuration.Webhooks {
			add(admissionWebhook{name: h.Name, configuration: "mutatingwebhookconfiguration/" + configuration.Name,
				rules: h.Rules, namespaces: h.NamespaceSelector, objects: h.ObjectSelector}, h.ClientConfig, h.FailurePolicy)
		}
	}
	for _, configuration := range validating.Items {
		for _, h := range configuration.Webhooks {
			add(admissionWebhook{name: h.Name, configuration: "validatingwebhookconfiguration/" + configuration.Name,
				rules: h.Rules, namespaces: h.NamespaceSelector, objects: h.ObjectSelector}, h.ClientConfig, h.FailurePolicy)
		}
	}
	return hooks, nil
}

func (h admissionWebhook) admitsPods() bool {
	has := func(list []string, item string) bool {
		return slices.Contains(list, item) || slices.Contains(list, "*") || slices.Contains(list, "*/*")
	}
	return slices.ContainsFunc(h.rules, func(rule admissionv1.RuleWithOperations) bool {
		creates := slices.Contains(rule.Operations, admissionv1.Create) || slices.Contains(rule.Operations, admissionv1.OperationAll)
		return creates && has(rule.APIGroups, corev1.GroupName) && has(rule.Resources, "pods")
	})
}

// checkWebhookDeadlock finds a webhook that the manager's pods need in order to start, and whose own pods need the manager.
func (c *cluster) checkWebhookDeadlock(ctx context.Context, manager *appsv1.Deployment) (findings []finding) {
	const check = "deadlock"
	var home corev1.Namespace
	hooks, err := c.webhooks(ctx)
	if err = errors.Join(err, c.Get(ctx, client.ObjectKey{Name: manager.Namespace}, &home)); err != nil {
		return []finding{unchecked(check, err)}
	}
	for _, hook := range hooks {
		if !hook.failsClosed || hook.service.Name == "" || !hook.admitsPods() || !selects(hook.namespaces, home.Labels) || !selects(hook.objects, manager.Spec.Template.Labels) {
			continue
		}
		var service corev1.Service
		pods, err := c.meshedPods(ctx, hook.service.Namespace)
		if err = errors.Join(err, client.IgnoreNotFound(c.Get(ctx, hook.service, &service))); err != nil {
			findings = append(findings, unchecked(check, err))
		} else if slices.ContainsFunc(pods, func(pod corev1.Pod) bool { return serves(&service, &pod) }) {
			findings = append(findings, finding{check, failed,
				fmt.Sprintf("the webhook %s fails closed on the manager's pods, and is served by meshed pods: if both are down, neither can start, nor any pod that it covers", hook.name),
				fmt.Sprintf("leave the namespace %s out of the namespaceSelector of %s", manager.Namespace, hook.configuration)})
		}
	}
	return findings
}

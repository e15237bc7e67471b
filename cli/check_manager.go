package cli

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	appsv1 "k8s.io/api/apps/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"ctrlmesh.dev/ctrlmesh/internal/ledger"
	"ctrlmesh.dev/ctrlmesh/internal/webhooks"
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

// checkWebhookDeadlock finds the webhooks that the manager's pods need in order to start, and whose own pods are meshed.
func (c *cluster) checkWebhookDeadlock(ctx context.Context, manager *appsv1.Deployment) (findings []finding) {
	const check = "deadlock"
	var injection admissionv1.MutatingWebhookConfiguration
	hooks, err := webhooks.List(ctx, c)
	needed, neededErr := webhooks.NeededByManager(ctx, c, hooks, manager.Namespace)
	if err = errors.Join(err, neededErr, client.IgnoreNotFound(c.Get(ctx, client.ObjectKey{Name: webhooks.InjectConfiguration}, &injection))); err != nil {
		return []finding{unchecked(check, err)}
	}
	for _, backend := range needed {
		pods, err := c.meshedPods(ctx, backend.Namespace)
		exempt := slices.ContainsFunc(injection.Webhooks, func(hook admissionv1.MutatingWebhook) bool {
			return hook.Name == webhooks.Strict && slices.ContainsFunc(hook.MatchConditions, func(condition admissionv1.MatchCondition) bool {
				return strings.Contains(condition.Expression, backend.Expression())
			})
		})
		needs := "the manager needs the webhook " + backend.Hook + " in order to start, and meshed pods serve it"
		switch {
		case err != nil:
			findings = append(findings, unchecked(check, err))
		case !slices.ContainsFunc(pods, func(pod corev1.Pod) bool { return backend.Selector.AsSelector().Matches(labels.Set(pod.Labels)) }):
		case exempt:
			findings = append(findings, finding{check, passed, needs + ": while the manager is down they start unmeshed, and it replaces them afterwards", ""})
		default:
			findings = append(findings, finding{check, failed, needs + ": if both are down, neither can start, nor any pod that the webhook covers",
				"the manager exempts those pods by itself: read its log, and see that nothing resets the webhooks of " + webhooks.InjectConfiguration})
		}
	}
	return findings
}

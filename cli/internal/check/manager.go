package check

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"ctrlmesh.dev/ctrlmesh/cli/internal/session"
	"ctrlmesh.dev/ctrlmesh/internal/ledger"
	"ctrlmesh.dev/ctrlmesh/internal/webhooks"
)

// stalledAfter is far longer than a working manager takes to answer a change, or to renew its Lease.
const stalledAfter = time.Minute

// findManager also decides which checks come next.
func (c *checker) findManager(ctx context.Context) (err error) {
	if c.manager, err = c.Manager(ctx); err != nil {
		return err
	}
	if c.notInstalled = c.manager == nil; c.notInstalled {
		c.warn("the mesh is not installed", "ctrlmesh install")
		return nil
	}
	trouble, err := c.ManagerTrouble(ctx, c.manager)
	switch fix, available := "kubectl -n "+c.manager.Namespace+" describe pods", c.manager.Status.AvailableReplicas; {
	case err != nil:
	case trouble == "":
		c.pass(fmt.Sprintf("%d pods of %s are available", available, session.ImagesOf(c.manager).Manager))
	case available == 0:
		c.fail(trouble, fix)
	default:
		c.warn(trouble, fix)
	}
	return err
}

// progress finds a manager whose pods run, and that does no work.
func (c *checker) progress(ctx context.Context) error {
	if c.manager.Status.AvailableReplicas == 0 {
		return nil
	}
	signs, err := c.signsOfStall(ctx, c.manager.Namespace)
	if len(signs) > 0 {
		c.fail("the manager has stalled: "+session.FirstOf(signs),
			fmt.Sprintf("read `kubectl -n %s logs -l app.kubernetes.io/name=ctrlmesh`; running operators keep working meanwhile", c.manager.Namespace))
	} else if err == nil {
		c.pass("the manager has dealt with every config and meshed pod")
	}
	return err
}

// deadlock finds the webhooks that the manager's pods need in order to start, and whose own pods are meshed.
func (c *checker) deadlock(ctx context.Context) error {
	var injection admissionv1.MutatingWebhookConfiguration
	hooks, err := webhooks.List(ctx, c)
	needed, neededErr := webhooks.NeededByManager(ctx, c, hooks, c.manager.Namespace)
	err = errors.Join(err, neededErr, client.IgnoreNotFound(c.Get(ctx, client.ObjectKey{Name: webhooks.InjectConfiguration}, &injection)))
	if err != nil {
		return err
	}
	for _, backend := range needed {
		pods, err := c.MeshedPods(ctx, backend.Namespace)
		exempt := slices.ContainsFunc(injection.Webhooks, func(hook admissionv1.MutatingWebhook) bool {
			return hook.Name == webhooks.Strict && slices.ContainsFunc(hook.MatchConditions, func(condition admissionv1.MatchCondition) bool {
				return strings.Contains(condition.Expression, backend.Expression())
			})
		})
		needs := "the manager needs the webhook " + backend.Hook + " in order to start, and meshed pods serve it"
		switch {
		case err != nil:
			return err
		case !slices.ContainsFunc(pods, func(pod corev1.Pod) bool { return backend.Selector.AsSelector().Matches(labels.Set(pod.Labels)) }):
		case exempt:
			c.pass(needs + ": while the manager is down they start unmeshed, and it replaces them afterwards")
		default:
			c.fail(needs+": if both are down, neither can start, nor any pod that the webhook covers",
				"the manager exempts those pods by itself: read its log, and see that nothing resets the webhooks of "+webhooks.InjectConfiguration)
		}
	}
	return nil
}

func (c *checker) signsOfStall(ctx context.Context, meshNamespace string) (signs []string, err error) {
	var lease coordinationv1.Lease
	if err := c.Get(ctx, client.ObjectKey{Namespace: meshNamespace, Name: ledger.ManagerLockName}, &lease); client.IgnoreNotFound(err) != nil {
		return nil, err
	}
	if renewed := lease.Spec.RenewTime; renewed != nil && time.Since(renewed.Time) > stalledAfter {
		signs = append(signs, "no pod has led it since "+renewed.Format(time.RFC3339))
	}
	configs, err := c.Configs(ctx, metav1.NamespaceAll)
	if err != nil {
		return signs, err
	}
	for _, config := range configs {
		if config.Status.ObservedGeneration < config.Generation && time.Since(lastEdit(&config)) > stalledAfter {
			signs = append(signs, "it has not seen the spec of ShardingConfig "+session.Identify(&config).String())
		}
	}
	pods, err := c.MeshedPods(ctx, metav1.NamespaceAll)
	ledgers := map[string]*ledger.Ledger{}
	for _, pod := range pods {
		if ledgers[pod.Namespace] == nil {
			if ledgers[pod.Namespace], err = c.Ledger(ctx, pod.Namespace); err != nil {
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

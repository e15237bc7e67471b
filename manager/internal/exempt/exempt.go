// Package exempt keeps the cluster from locking itself out. A policy engine's webhook may be needed to start the manager's
// pods, while the engine's pods need the manager to be injected. Such pods are moved to an injection webhook that fails open,
// and any that have started unmeshed are replaced.
package exempt

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/events"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"ctrlmesh.dev/ctrlmesh/internal/meshpod"
	"ctrlmesh.dev/ctrlmesh/internal/podspec"
	"ctrlmesh.dev/ctrlmesh/internal/webhooks"
)

const (
	conditionName = "needed-by-the-manager"
	// recheckEvery is how soon a change of a Service or a namespace is noticed. Webhook configurations are watched.
	recheckEvery = time.Minute
	// replaceEvery paces the replacement of unmeshed pods. leastAge keeps a pod that cannot be meshed from being replaced without pause.
	replaceEvery = 3 * time.Second
	leastAge     = 15 * time.Second
)

type reconciler struct {
	// client reads webhook configurations from the cache, and api reads the rest from the apiserver.
	client    client.Client
	api       client.Reader
	events    events.EventRecorder
	namespace string
}

// Setup adds the controller. namespace is the mesh's own.
func Setup(mgr manager.Manager, namespace string) error {
	once := handler.EnqueueRequestsFromMapFunc(func(context.Context, client.Object) []reconcile.Request { return []reconcile.Request{{}} })
	return builder.ControllerManagedBy(mgr).Named("exempt").
		Watches(&admissionv1.MutatingWebhookConfiguration{}, once).
		Watches(&admissionv1.ValidatingWebhookConfiguration{}, once).
		WithOptions(controller.Options{RateLimiter: workqueue.NewTypedItemExponentialFailureRateLimiter[reconcile.Request](time.Second/10, replaceEvery)}).
		Complete(&reconciler{client: mgr.GetClient(), api: mgr.GetAPIReader(), events: mgr.GetEventRecorder("ctrlmesh-manager"), namespace: namespace})
}

func (r *reconciler) Reconcile(ctx context.Context, _ reconcile.Request) (reconcile.Result, error) {
	var configuration admissionv1.MutatingWebhookConfiguration
	if err := r.client.Get(ctx, client.ObjectKey{Name: webhooks.InjectConfiguration}, &configuration); err != nil {
		return reconcile.Result{}, client.IgnoreNotFound(err)
	}
	hooks, err := webhooks.List(ctx, r.client)
	if err != nil {
		return reconcile.Result{}, err
	}
	needed, err := webhooks.NeededByManager(ctx, r.api, hooks, r.namespace)
	if err != nil {
		return reconcile.Result{}, fmt.Errorf("find the pods that the manager needs: %w", err)
	}
	if wanted := withExempt(&configuration, needed); !equality.Semantic.DeepEqual(wanted, &configuration) {
		if err := r.client.Update(ctx, wanted); err != nil {
			return reconcile.Result{}, fmt.Errorf("update the MutatingWebhookConfiguration %s: %w", wanted.Name, err)
		}
	}
	result := reconcile.Result{RequeueAfter: recheckEvery}
	for _, backend := range needed {
		more, failure := r.replaceUnmeshed(ctx, backend)
		if err = errors.Join(err, failure); more {
			result.RequeueAfter = replaceEvery
		}
	}
	if err != nil {
		return reconcile.Result{}, err
	}
	return result, nil
}

// withExempt returns the configuration in which the backends' pods, and no others, go to the lenient webhook.
func withExempt(configuration *admissionv1.MutatingWebhookConfiguration, backends []webhooks.Backend) *admissionv1.MutatingWebhookConfiguration {
	configuration = configuration.DeepCopy()
	hooks := map[string]*admissionv1.MutatingWebhook{}
	for i := range configuration.Webhooks {
		hooks[configuration.Webhooks[i].Name] = &configuration.Webhooks[i]
	}
	strict, lenient := hooks[webhooks.Strict], hooks[webhooks.Lenient]
	if strict == nil || lenient == nil {
		return configuration
	}
	strict.MatchConditions = slices.DeleteFunc(strict.MatchConditions, func(c admissionv1.MatchCondition) bool { return c.Name == conditionName })
	lenient.Rules, lenient.MatchConditions = nil, nil
	if len(backends) == 0 {
		return configuration
	}
	var terms []string
	for _, backend := range backends {
		terms = append(terms, backend.Expression())
	}
	slices.Sort(terms)
	needed := strings.Join(terms, " || ")
	lenient.Rules = strict.Rules
	lenient.MatchConditions = append(slices.Clone(strict.MatchConditions), admissionv1.MatchCondition{Name: conditionName, Expression: needed})
	strict.MatchConditions = append(strict.MatchConditions, admissionv1.MatchCondition{Name: conditionName, Expression: "!(" + needed + ")"})
	return configuration
}

// replaceUnmeshed evicts one pod that asks for the mesh and lacks it, once the last replacement is through. It reports
// whether there are any such pods.
func (r *reconciler) replaceUnmeshed(ctx context.Context, backend webhooks.Backend) (more bool, err error) {
	var pods corev1.PodList
	if err := r.api.List(ctx, &pods, client.InNamespace(backend.Namespace), client.MatchingLabels(backend.Selector)); err != nil {
		return false, fmt.Errorf("list the pods of the webhook %s: %w", backend.Hook, err)
	}
	var next *corev1.Pod
	busy := false
	for i := range pods.Items {
		switch pod := &pods.Items[i]; {
		case pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed:
		case pod.DeletionTimestamp == nil && podspec.AsksForMesh(pod) && meshpod.Sidecar(pod) == nil && metav1.GetControllerOf(pod) != nil:
			next, busy = pod, busy || time.Since(pod.CreationTimestamp.Time) < leastAge
		case pod.DeletionTimestamp != nil:
			busy = busy || time.Now().Before(pod.DeletionTimestamp.Time)
		default:
			// A sharded pod may stay unready for as long as any pod is unmeshed, so it is not waited for for ever.
			busy = busy || !meshpod.Is(pod, corev1.PodReady) && time.Since(pod.CreationTimestamp.Time) < recheckEvery
		}
	}
	if next == nil || busy {
		return next != nil, nil
	}
	eviction := &policyv1.Eviction{DeleteOptions: metav1.NewPreconditionDeleteOptions(string(next.UID))}
	switch err := r.client.SubResource("eviction").Create(ctx, next, eviction); {
	case err == nil:
		r.events.Eventf(next, nil, corev1.EventTypeWarning, "StartedUnmeshed", "Evict",
			"The pod started without its sidecar while the manager was down, because the manager needs its webhook %s. It is replaced now.", backend.Hook)
	case !apierrors.IsTooManyRequests(err) && !apierrors.IsNotFound(err):
		return true, fmt.Errorf("evict pod %s/%s: %w", next.Namespace, next.Name, err)
	}
	return true, nil
}

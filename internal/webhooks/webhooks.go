// Package webhooks reads the cluster's admission webhooks, and finds those that the mesh's manager depends on.
package webhooks

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"ctrlmesh.dev/ctrlmesh/internal/shardspec"
)

// The mesh's own webhook configurations.
const (
	InjectConfiguration   = "ctrlmesh-inject"
	SlotsConfiguration    = "ctrlmesh-slots"
	ValidateConfiguration = "ctrlmesh-validate"
)

// Injection has a webhook that fails closed, and one for pods that must not wait.
const (
	Strict  = "inject.ctrlmesh.dev"
	Lenient = "needed-by-the-manager.ctrlmesh.dev"
)

// ManagerLabels are those of the manager's pods.
var ManagerLabels = labels.Set{"app.kubernetes.io/name": "ctrlmesh"}

// Hook is what mutating and validating webhooks have in common.
type Hook struct {
	Name string
	// Service is zero for a webhook with a URL.
	Service client.ObjectKey
	Port    int32

	failsClosed         bool
	rules               []admissionv1.RuleWithOperations
	namespaces, objects *metav1.LabelSelector
}

// List returns all of the cluster's webhooks.
func List(ctx context.Context, reader client.Reader) (hooks []Hook, err error) {
	var mutating admissionv1.MutatingWebhookConfigurationList
	var validating admissionv1.ValidatingWebhookConfigurationList
	if err := errors.Join(reader.List(ctx, &mutating), reader.List(ctx, &validating)); err != nil {
		return nil, err
	}
	add := func(hook Hook, target admissionv1.WebhookClientConfig, policy *admissionv1.FailurePolicyType) {
		if target.Service != nil {
			hook.Service, hook.Port = client.ObjectKey{Namespace: target.Service.Namespace, Name: target.Service.Name}, *target.Service.Port
		}
		hook.failsClosed = *policy == admissionv1.Fail
		hooks = append(hooks, hook)
	}
	for _, configuration := range mutating.Items {
		for _, h := range configuration.Webhooks {
			add(Hook{Name: h.Name, rules: h.Rules, namespaces: h.NamespaceSelector, objects: h.ObjectSelector}, h.ClientConfig, h.FailurePolicy)
		}
	}
	for _, configuration := range validating.Items {
		for _, h := range configuration.Webhooks {
			add(Hook{Name: h.Name, rules: h.Rules, namespaces: h.NamespaceSelector, objects: h.ObjectSelector}, h.ClientConfig, h.FailurePolicy)
		}
	}
	return hooks, nil
}

func (h Hook) admits(operation admissionv1.OperationType, resource schema.GroupResource) bool {
	has := func(list []string, item string) bool {
		return slices.Contains(list, item) || slices.Contains(list, "*") || slices.Contains(list, "*/*")
	}
	return slices.ContainsFunc(h.rules, func(rule admissionv1.RuleWithOperations) bool {
		return (slices.Contains(rule.Operations, operation) || slices.Contains(rule.Operations, admissionv1.OperationAll)) &&
			has(rule.APIGroups, resource.Group) && has(rule.Resources, resource.Resource)
	})
}

// stops reports whether the webhook, while it is down, keeps a pod from being created or from renewing its Lease.
func (h Hook) stops(namespace, pod labels.Set) bool {
	objects := shardspec.Selector(h.objects)
	return h.failsClosed && shardspec.Selector(h.namespaces).Matches(namespace) &&
		(h.admits(admissionv1.Create, corev1.Resource("pods")) && objects.Matches(pod) ||
			h.admits(admissionv1.Update, coordinationv1.Resource("leases")) && objects.Matches(labels.Set{}))
}

// Backend is the pods behind a webhook's Service.
type Backend struct {
	Hook, Namespace string
	Selector        labels.Set
}

// NeededByManager returns the backends without which the manager's pods cannot start or lead, and those that these need in turn.
func NeededByManager(ctx context.Context, reader client.Reader, hooks []Hook, meshNamespace string) ([]Backend, error) {
	needed, seen := []Backend{{Namespace: meshNamespace, Selector: ManagerLabels}}, map[client.ObjectKey]bool{}
	for i := 0; i < len(needed); i++ {
		namespace := &metav1.PartialObjectMetadata{TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "Namespace"}}
		var pods corev1.PodList
		err := errors.Join(client.IgnoreNotFound(reader.Get(ctx, client.ObjectKey{Name: needed[i].Namespace}, namespace)),
			reader.List(ctx, &pods, client.InNamespace(needed[i].Namespace), client.MatchingLabels(needed[i].Selector), client.Limit(1)))
		if err != nil {
			return nil, err
		}
		podLabels := needed[i].Selector
		for _, pod := range pods.Items {
			podLabels = pod.Labels
		}
		for _, hook := range hooks {
			if hook.Service.Name == "" || hook.Service.Namespace == meshNamespace || seen[hook.Service] || !hook.stops(namespace.Labels, podLabels) {
				continue
			}
			seen[hook.Service] = true
			var services corev1.ServiceList
			if err := reader.List(ctx, &services, client.InNamespace(hook.Service.Namespace)); err != nil {
				return nil, err
			}
			j := slices.IndexFunc(services.Items, func(s corev1.Service) bool { return s.Name == hook.Service.Name && len(s.Spec.Selector) > 0 })
			if j >= 0 {
				needed = append(needed, Backend{hook.Name, hook.Service.Namespace, services.Items[j].Spec.Selector})
			}
		}
	}
	return needed[1:], nil
}

// Expression is true, in CEL, of the admission of one of the backend's pods.
func (b Backend) Expression() string {
	terms := []string{"request.namespace == " + strconv.Quote(b.Namespace), "has(object.metadata.labels)"}
	for _, key := range slices.Sorted(maps.Keys(b.Selector)) {
		terms = append(terms, fmt.Sprintf("%[1]q in object.metadata.labels && object.metadata.labels[%[1]q] == %q", key, b.Selector[key]))
	}
	return "(" + strings.Join(terms, " && ") + ")"
}

package backfill

import (
	"context"
	"fmt"
	"maps"
	"slices"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/util/retry"

	"ctrlmesh.dev/ctrlmesh/api/v1alpha1"
	"ctrlmesh.dev/ctrlmesh/internal/ownership"
	"ctrlmesh.dev/ctrlmesh/internal/shardspec"
	"ctrlmesh.dev/ctrlmesh/internal/webhooks"
)

// webhookNames says which webhook stamps each label.
var webhookNames = map[string]string{
	ownership.NamespaceSlotLabel: "namespace-slot.ctrlmesh.dev",
	ownership.NameSlotLabel:      "name-slot.ctrlmesh.dev",
}

// watchWebhooks asks for a sync whenever the configuration changes, as when the manifest is applied again.
func (b *Backfill) watchWebhooks(ctx context.Context) {
	webhooks.Follow(ctx, b.client.AdmissionregistrationV1().RESTClient(), "mutatingwebhookconfigurations",
		types.NamespacedName{Name: webhooks.SlotsConfiguration}, &admissionv1.MutatingWebhookConfiguration{}, b.resync)
}

// syncWebhooks writes only rules and match conditions. The configuration is installed with the mesh.
func (b *Backfill) syncWebhooks(ctx context.Context, configs []v1alpha1.ShardingConfig) error {
	api := b.client.AdmissionregistrationV1().MutatingWebhookConfigurations()
	err := retry.RetryOnConflict(retry.DefaultBackoff, func() error {
		have, err := api.Get(ctx, webhooks.SlotsConfiguration, metav1.GetOptions{})
		if err != nil {
			return err
		}
		want := have.DeepCopy()
		for _, label := range slices.Sorted(maps.Keys(webhookNames)) {
			i := slices.IndexFunc(want.Webhooks, func(w admissionv1.MutatingWebhook) bool { return w.Name == webhookNames[label] })
			if i < 0 {
				return fmt.Errorf("it lacks the webhook %s; install the mesh again", webhookNames[label])
			}
			want.Webhooks[i].Rules = webhookRules(configs, label)
			want.Webhooks[i].MatchConditions = []admissionv1.MatchCondition{missingOrChanged(label)}
		}
		if !equality.Semantic.DeepEqual(have, want) {
			_, err = api.Update(ctx, want, metav1.UpdateOptions{})
		}
		return err
	})
	if err != nil {
		return fmt.Errorf("update the MutatingWebhookConfiguration %s: %w", webhooks.SlotsConfiguration, err)
	}
	return nil
}

// webhookRules leaves it to the rules' scope to tell cluster-scoped resources apart, so they hold from the moment that a
// CRD is installed.
func webhookRules(configs []v1alpha1.ShardingConfig, label string) []admissionv1.RuleWithOperations {
	scopes := map[admissionv1.ScopeType]map[string]sets.Set[string]{}
	for i := range configs {
		labelled, _ := shardspec.Labelled(&configs[i].Spec)
		for _, resource := range labelled {
			scope := admissionv1.NamespacedScope
			switch {
			case label == ownership.NameSlotLabel && resource.ByName:
				scope = admissionv1.AllScopes
			case label == ownership.NameSlotLabel:
				scope = admissionv1.ClusterScope
			case resource.ByName:
				continue
			}
			if scopes[scope] == nil {
				scopes[scope] = map[string]sets.Set[string]{}
			}
			scopes[scope][resource.Group] = sets.New(resource.Resource).Union(scopes[scope][resource.Group])
		}
	}
	var result []admissionv1.RuleWithOperations
	for _, scope := range slices.Sorted(maps.Keys(scopes)) {
		for _, group := range slices.Sorted(maps.Keys(scopes[scope])) {
			result = append(result, admissionv1.RuleWithOperations{
				Operations: []admissionv1.OperationType{admissionv1.Create, admissionv1.Update},
				Rule: admissionv1.Rule{
					APIGroups: []string{group}, APIVersions: []string{"*"}, Resources: sets.List(scopes[scope][group]), Scope: &scope,
				},
			})
		}
	}
	return result
}

// missingOrChanged keeps ordinary updates away from the webhook.
func missingOrChanged(label string) admissionv1.MatchCondition {
	return admissionv1.MatchCondition{
		Name: "label-missing-or-changed",
		Expression: fmt.Sprintf(`oldObject == null || `+
			`!has(object.metadata.labels) || !(%[1]q in object.metadata.labels) || `+
			`!has(oldObject.metadata.labels) || !(%[1]q in oldObject.metadata.labels) || `+
			`object.metadata.labels[%[1]q] != oldObject.metadata.labels[%[1]q]`, label),
	}
}

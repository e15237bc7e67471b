package trafficspec

import (
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"ctrlmesh.dev/ctrlmesh/api/v1alpha1"
	"ctrlmesh.dev/ctrlmesh/internal/ledger"
	"ctrlmesh.dev/ctrlmesh/internal/podspec"
	"ctrlmesh.dev/ctrlmesh/internal/rules"
)

// Filter converts a CacheFilter. The Source has no Pods.
func Filter(object *v1alpha1.CacheFilter) (source rules.Source, list []rules.FilterRule, errs field.ErrorList) {
	var c converter
	if source = c.source(object, &object.Spec.Selector); strings.Contains(source.Selector, podspec.ShardLabel) || strings.Contains(source.Selector, podspec.MeshedLabel) {
		c.invalid(field.NewPath("spec", "selector"), source.Selector, "a pod gets its filters before the mesh labels it: use a label of the pod template")
	}
	for i, spec := range object.Spec.Rules {
		path, rule := field.NewPath("spec", "rules").Index(i), rules.FilterRule(spec)
		c.resources(path, v1alpha1.ResourceMatch{APIGroups: spec.APIGroups, Resources: spec.Resources})
		if j := slices.IndexFunc(spec.Resources, func(name string) bool { return strings.Contains(name, "/") }); j >= 0 {
			c.invalid(path.Child("resources").Index(j), spec.Resources[j], "a subresource cannot be listed")
		}
		if spec.FieldSelector+spec.LabelSelector != "" && slices.Contains(slices.Concat(spec.APIGroups, spec.Resources), "*") {
			c.invalid(path, "*", "name the groups and resources that a selector is for")
		}
		if selector, err := labels.Parse(spec.LabelSelector); err != nil {
			c.invalid(path.Child("labelSelector"), spec.LabelSelector, err.Error())
		} else {
			rule.LabelSelector = selector.String()
		}
		// The apiserver would take the spaces in "type != x" for part of the field and the value.
		selector, err := fields.ParseAndTransformSelector(spec.FieldSelector, func(name, value string) (string, string, error) {
			return strings.TrimSpace(name), strings.TrimSpace(value), nil
		})
		if err != nil {
			c.invalid(path.Child("fieldSelector"), spec.FieldSelector, err.Error())
		} else if rule.FieldSelector = selector.String(); strings.ContainsAny(rule.FieldSelector, `"'`) {
			c.invalid(path.Child("fieldSelector"), spec.FieldSelector, "quotes would be part of the value: leave them out")
		}
		if source.Protocol = max(source.Protocol, ledger.ProtocolKeys); rule.StripManagedFields {
			source.Protocol = ledger.ProtocolEvidence
		}
		list = append(list, rule)
	}
	return source, list, c.errs
}

// FiltersFor returns the valid filters that select a pod.
func FiltersFor(all []v1alpha1.CacheFilter, podLabels labels.Set) rules.Filters {
	filters := rules.Filters{}
	for i := range all {
		source, list, errs := Filter(&all[i])
		if selector, err := labels.Parse(source.Selector); err == nil && len(errs) == 0 && all[i].DeletionTimestamp == nil && selector.Matches(podLabels) {
			filters[source.Name] = list
		}
	}
	return filters
}

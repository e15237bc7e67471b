package validate

import (
	"context"
	"fmt"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/client-go/discovery"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"

	"ctrlmesh.dev/ctrlmesh/api/v1alpha1"
	"ctrlmesh.dev/ctrlmesh/internal/apiresources"
	"ctrlmesh.dev/ctrlmesh/internal/rules"
	"ctrlmesh.dev/ctrlmesh/internal/trafficspec"
)

// probeName is the one name that the manager may list in every resource.
const probeName = "ctrlmesh-selector-probe"

// CacheFilters admits CacheFilters.
type CacheFilters struct {
	Reader    client.Reader
	Discovery discovery.DiscoveryInterface
}

// Handle implements admission.Handler.
func (v *CacheFilters) Handle(ctx context.Context, req admission.Request) admission.Response {
	return judge(ctx, req, v.check)
}

func (v *CacheFilters) check(ctx context.Context, object, _ *v1alpha1.CacheFilter, found *verdict) error {
	_, list, problems := trafficspec.Filter(object)
	if found.problems = problems; len(problems) > 0 {
		return nil
	}
	var others v1alpha1.CacheFilterList
	if err := v.Reader.List(ctx, &others, client.InNamespace(found.Namespace)); err != nil {
		return fmt.Errorf("list the namespace's CacheFilters: %w", err)
	}
	all := rules.Filters{}
	for i := range others.Items {
		_, all[others.Items[i].Name], _ = trafficspec.Filter(&others.Items[i])
	}
	path := field.NewPath("spec", "rules")
	if all[object.Name] = list; len(all.Encode()) > rules.MaxFilterBytes {
		found.problems = append(found.problems, field.Forbidden(path, fmt.Sprintf("too large: the CacheFilters of a namespace may take %d KiB together", rules.MaxFilterBytes>>10)))
	}
	catalog, err := apiresources.Discover(v.Discovery, nil)
	for i := 0; err == nil && i < len(list); i++ {
		found.checkNames(catalog, list[i].APIGroups, list[i].Resources, path.Index(i).Child("resources"))
		err = v.checkFieldSelector(ctx, catalog, list[i], path.Index(i).Child("fieldSelector"), found)
	}
	return err
}

// checkFieldSelector asks the apiserver, which alone knows the fields that a resource can be selected by.
func (v *CacheFilters) checkFieldSelector(ctx context.Context, catalog apiresources.Catalog, rule rules.FilterRule, path *field.Path, found *verdict) error {
	for _, group := range rule.APIGroups {
		for _, resource := range rule.Resources {
			served, exists := catalog[schema.GroupResource{Group: group, Resource: resource}]
			if !exists || rule.FieldSelector == "" {
				continue
			}
			list := &metav1.PartialObjectMetadataList{}
			list.SetGroupVersionKind(schema.GroupVersionKind{Group: group, Version: served.Version, Kind: served.Kind + "List"})
			options := &client.ListOptions{Namespace: metav1.NamespaceDefault, Raw: &metav1.ListOptions{FieldSelector: "metadata.name=" + probeName + "," + rule.FieldSelector}}
			if err := v.Reader.List(ctx, list, options); apierrors.IsBadRequest(err) {
				found.problems = append(found.problems, field.Invalid(path, rule.FieldSelector, fmt.Sprintf("the apiserver rejects it for %s: %v", resource, err)))
			} else if err != nil {
				return fmt.Errorf("try the field selector on %s: %w", resource, err)
			}
		}
	}
	return nil
}

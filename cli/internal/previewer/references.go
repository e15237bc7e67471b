package previewer

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"ctrlmesh.dev/ctrlmesh/internal/ownership"
	"ctrlmesh.dev/ctrlmesh/internal/preview"
)

// An operator may look at what an object refers to only when something changes, as cert-manager looks at an issuer only to
// issue. No copy shows that, so this file reads the references themselves.

const pageSize = 500

// Each visits every object of a resource, samples included. Of Secrets and ConfigMaps it reads only the metadata.
func (p *Previewer) Each(ctx context.Context, name schema.GroupResource, visit func(*unstructured.Unstructured)) error {
	for _, sample := range p.samples {
		if object := (&unstructured.Unstructured{}); sample.Resource == name.String() && sample.Stored == nil && object.UnmarshalJSON(sample.Wanted) == nil {
			visit(object)
		}
	}
	served, exists := p.Resources[name]
	for token := ""; exists; exists = token != "" {
		var list client.ObjectList = &unstructured.UnstructuredList{}
		if name.Group == "" && (name.Resource == "secrets" || name.Resource == "configmaps") {
			list = &metav1.PartialObjectMetadataList{}
		}
		list.GetObjectKind().SetGroupVersionKind(schema.GroupVersionKind{Group: served.Group, Version: served.Version, Kind: served.Kind + "List"})
		if err := p.List(ctx, list, client.Limit(pageSize), client.Continue(token)); err != nil {
			return fmt.Errorf("list %s: %w", name, err)
		}
		if err := meta.EachListItem(list, func(item runtime.Object) error {
			content, err := runtime.DefaultUnstructuredConverter.ToUnstructured(item)
			if err == nil {
				visit(&unstructured.Unstructured{Object: content})
			}
			return err
		}); err != nil {
			return err
		}
		token = list.GetContinue()
	}
	return nil
}

// reference names an object by its kind.
type reference struct{ kind, namespace, name string }

// findHidden finds the objects that refer to one which exists, and which their shard would not see. layout may be nil.
func (p *Previewer) findHidden(ctx context.Context, layout *ownership.Layout) *Result {
	result := &Result{}
	if layout == nil {
		return result
	}
	type referrer struct {
		preview.Object
		shard string
		to    []reference
	}
	type target struct {
		resource *ownership.Resource
		object   ownership.Object
	}
	var referrers []referrer
	var clusterKinds []string
	for _, resource := range layout.Resources {
		if served, ok := p.Resources[resource.GroupResource()]; ok && !served.Namespaced && !resource.IsNamespaces() {
			clusterKinds = append(clusterKinds, served.Kind)
		}
	}
	targets := map[reference]target{}
	for i := range layout.Resources {
		resource := &layout.Resources[i]
		name := resource.GroupResource()
		err := p.Each(ctx, name, func(object *unstructured.Unstructured) {
			id := resource.ObjectOf(object)
			targets[reference{p.Resources[name].Kind, id.Namespace, id.Name}] = target{resource, id}
			if shard := layout.Owner(resource, id).Shard; shard != "" {
				referrers = append(referrers, referrer{preview.Object{Resource: name.String(), Namespace: id.Namespace, Name: id.Name}, shard, referencesOf(object, clusterKinds)})
			}
		})
		if err != nil {
			result.Incomplete, result.Notes = true, append(result.Notes, fmt.Sprintf("Incomplete: references between objects were not checked: %v.", err))
		}
	}
	views := map[string]*ownership.View{}
	for _, shard := range layout.Shards {
		views[shard.Name] = layout.View(shard.Name)
	}
	for _, from := range referrers {
		for _, to := range from.to {
			found, exists := targets[to]
			if !exists {
				found, exists = targets[reference{to.kind, "", to.name}]
			}
			if exists && !views[from.shard].Reads(found.resource, found.object) {
				target := preview.Object{Resource: found.resource.GroupResource().String(), Namespace: found.object.Namespace, Name: to.name}
				result.add(Finding{Shard: from.shard, Target: &target, Finding: preview.Finding{
					Action: Hide, Object: from.Object, Message: to.kind + " " + target.Path(),
				}})
				break
			}
		}
	}
	return result
}

// referencesOf finds what an object's owner references, annotations and spec name: by a kind beside a name, or, for the
// cluster-scoped kinds, by a key such as "storageClassName" or "example.com/cluster-issuer".
func referencesOf(object *unstructured.Unstructured, clusterKinds []string) (found []reference) {
	var walk func(key string, value any)
	walk = func(key string, value any) {
		switch value := value.(type) {
		case []any:
			for _, element := range value {
				walk(key, element)
			}
		case map[string]any:
			kind, _ := value["kind"].(string)
			namespace, _ := value["namespace"].(string)
			if name, _ := value["name"].(string); kind != "" && name != "" {
				found = append(found, reference{kind, cmp.Or(namespace, object.GetNamespace()), name})
			}
			for key, member := range value {
				walk(key, member)
			}
		case string:
			key = strings.TrimSuffix(strings.ToLower(strings.ReplaceAll(key, "-", "")), "name")
			if i := slices.IndexFunc(clusterKinds, func(kind string) bool { return strings.HasSuffix(key, strings.ToLower(kind)) }); i >= 0 {
				found = append(found, reference{kind: clusterKinds[i], name: value})
			}
		}
	}
	for _, path := range [][]string{{"metadata", "ownerReferences"}, {"metadata", "annotations"}, {"spec"}} {
		value, _, _ := unstructured.NestedFieldNoCopy(object.Object, path...)
		walk("", value)
	}
	return found
}

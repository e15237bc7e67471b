package previewer

import (
	"context"
	"slices"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"ctrlmesh.dev/ctrlmesh/internal/apiresources"
	"ctrlmesh.dev/ctrlmesh/internal/preview"
)

// maxCounted bounds the deletes whose contents are counted, since each takes a list of every resource.
const maxCounted = 20

// addContents says how many objects would go with a deleted Namespace or definition, or with an owner that the user deletes.
func (p *Previewer) addContents(ctx context.Context, change *Change, control *Copy, result *Result) {
	counted := 0
	for i := range result.Findings {
		f := &result.Findings[i]
		var err error
		switch {
		case f.Action != preview.Delete && f.Action != preview.Replace || counted == maxCounted:
			continue
		case f.Resource == "namespaces":
			f.Contents, err = p.count(ctx, f.Name, slices.DeleteFunc(p.Resources.Names(), func(name schema.GroupResource) bool {
				return !p.Resources[name].Namespaced || name.Resource == "events" || !slices.Contains(p.Resources[name].Verbs, "delete")
			})...)
		case f.Resource == "customresourcedefinitions.apiextensions.k8s.io":
			f.Contents, err = p.count(ctx, "", schema.ParseGroupResource(f.Name))
		case slices.ContainsFunc(change.Edits, func(edit preview.Edit) bool { return edit.Object == f.Object }):
			err = p.addDependents(ctx, *f, control, result)
		default:
			continue
		}
		if counted++; err != nil {
			result.note("What would go with %s was not counted: %v.", result.Findings[i].Object, err)
		}
	}
}

func (p *Previewer) count(ctx context.Context, namespace string, resources ...schema.GroupResource) (n int, err error) {
	for _, name := range resources {
		list, err := p.ListMetadata(ctx, apiresources.KindOf(p.Resources[name]), client.InNamespace(namespace), client.Limit(pageSize))
		if err != nil {
			return n, err
		}
		n += len(list.Items) + int(ptr.Deref(list.RemainingItemCount, 0))
	}
	return n, nil
}

// addDependents adds what the garbage collector would delete after an owner, of the kinds that the operator knows.
func (p *Previewer) addDependents(ctx context.Context, owner Finding, control *Copy, result *Result) error {
	resources := sets.KeySet(control.Objects).Insert("pods", "persistentvolumeclaims", "replicasets.apps")
	for _, written := range control.Written {
		resources.Insert(written.Resource)
	}
	children := map[preview.Owner][]preview.Object{}
	for _, resource := range sets.List(resources) {
		list, err := p.ListMetadata(ctx, apiresources.KindOf(p.Resources[schema.ParseGroupResource(resource)]), client.InNamespace(owner.Namespace))
		if err != nil {
			return err
		}
		for _, item := range list.Items {
			if len(item.OwnerReferences) == 1 { // With another owner, it stays.
				parent := preview.Owner{Kind: preview.KindOf(item.OwnerReferences[0]), Name: item.OwnerReferences[0].Name}
				children[parent] = append(children[parent], preview.Object{Resource: resource, Namespace: item.Namespace, Name: item.Name})
			}
		}
	}
	for queue := []preview.Object{owner.Object}; len(queue) > 0; queue = queue[1:] {
		parent := preview.Owner{Kind: p.kindOf(queue[0].Resource), Name: queue[0].Name}
		for _, child := range children[parent] {
			result.add(Finding{Finding: preview.Finding{Action: preview.Delete, Object: child, Owner: &parent, Message: "by the garbage collector, with its owner"}})
		}
		queue = append(queue, children[parent]...)
		delete(children, parent)
	}
	return nil
}

package previewer

import (
	"context"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"ctrlmesh.dev/ctrlmesh/cli/internal/session"
	"ctrlmesh.dev/ctrlmesh/internal/apiresources"
	"ctrlmesh.dev/ctrlmesh/internal/preview"
)

// maxCounted bounds the deletes whose contents are counted, since each takes a list of every resource.
const maxCounted = 20

const namespaceResource, definitionResource = "namespaces", "customresourcedefinitions.apiextensions.k8s.io"

// addContents says how many objects would go with a deleted Namespace or definition, or with an owner that the user deletes.
// Whatever it cannot count makes the result incomplete.
func (p *Previewer) addContents(ctx context.Context, change *Change, control *Copy, result *Result) {
	counted := 0
	for i := 0; i < len(result.Findings); i++ { // The dependents that are added may be Namespaces too.
		f := result.Findings[i]
		if f.Action != preview.Delete && f.Action != preview.Replace {
			continue
		}
		isGiven := slices.ContainsFunc(change.Edits, func(edit preview.Edit) bool { return edit.Object == f.Object })
		if !isGiven && f.Resource != namespaceResource && f.Resource != definitionResource {
			continue
		}
		if counted++; counted > maxCounted {
			result.Incomplete = true
			result.note("Incomplete: what goes with a deleted object was counted for the first %d only.", maxCounted)
			return
		}
		var failures []error
		switch f.Resource {
		case namespaceResource:
			result.Findings[i].Contents, failures = p.count(ctx, f.Name, slices.DeleteFunc(p.Resources.Names(), func(name schema.GroupResource) bool {
				return !p.Resources[name].Namespaced || name.Resource == "events" || !slices.Contains(p.Resources[name].Verbs, "delete")
			})...)
		case definitionResource:
			result.Findings[i].Contents, failures = p.count(ctx, "", schema.ParseGroupResource(f.Name))
		default:
			failures = p.addDependents(ctx, f, control, result)
		}
		if len(failures) > 0 {
			result.Incomplete = true
			result.note("Incomplete: more may go with %s, since %d of the lists failed. The first: %v.", f.Object, len(failures), failures[0])
		}
	}
}

type listsByResource map[schema.GroupResource]*metav1.PartialObjectMetadataList

// listEach goes on past a resource that it cannot list. One that has gone since the command began has no objects.
func (p *Previewer) listEach(ctx context.Context, resources []schema.GroupResource, options ...client.ListOption) (lists listsByResource, failures []error) {
	lists = listsByResource{}
	for _, name := range resources {
		served, exists := p.Resources[name]
		if !exists {
			continue
		}
		if list, err := p.ListMetadata(ctx, apiresources.KindOf(served), options...); err == nil {
			lists[name] = list
		} else if !session.Absent(err) {
			failures = append(failures, err)
		}
	}
	return lists, failures
}

func (p *Previewer) count(ctx context.Context, namespace string, resources ...schema.GroupResource) (n int, failures []error) {
	lists, failures := p.listEach(ctx, resources, client.InNamespace(namespace), client.Limit(pageSize))
	for _, list := range lists {
		n += len(list.Items) + int(ptr.Deref(list.RemainingItemCount, 0))
	}
	return n, failures
}

// addDependents adds what the garbage collector would delete after an owner, of the kinds that the operator knows.
func (p *Previewer) addDependents(ctx context.Context, owner Finding, control *Copy, result *Result) (failures []error) {
	resources := sets.KeySet(control.Objects).Insert("pods", "persistentvolumeclaims", "replicasets.apps")
	for _, written := range control.Written {
		resources.Insert(written.Resource)
	}
	known := slices.DeleteFunc(p.Resources.Names(), func(name schema.GroupResource) bool { return !resources.Has(name.String()) })
	lists, failures := p.listEach(ctx, known, client.InNamespace(owner.Namespace))
	children := map[preview.Owner][]preview.Object{}
	for resource, list := range lists {
		for _, item := range list.Items {
			if len(item.OwnerReferences) == 1 { // With another owner, it stays.
				parent := preview.Owner{Kind: preview.KindOf(item.OwnerReferences[0]), Name: item.OwnerReferences[0].Name}
				children[parent] = append(children[parent], preview.Object{Resource: resource.String(), Namespace: item.Namespace, Name: item.Name})
			}
		}
	}
	for queue := []preview.Object{owner.Object}; len(queue) > 0; queue = queue[1:] {
		parent := preview.Owner{Kind: p.kindOf(queue[0].Resource), Name: queue[0].Name}
		for _, child := range children[parent] {
			// An owner reference names no namespace, so others may have an owner of the same name.
			if isOwned := queue[0].Namespace == "" || queue[0].Namespace == child.Namespace; isOwned && child != owner.Object {
				result.add(Finding{Finding: preview.Finding{Action: preview.Delete, Object: child, Owner: &parent, Message: "by the garbage collector, with its owner"}})
				queue = append(queue, child)
			}
		}
	}
	return failures
}

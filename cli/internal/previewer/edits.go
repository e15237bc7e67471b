package previewer

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/jsonmergepatch"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"ctrlmesh.dev/ctrlmesh/api/v1alpha1"
	"ctrlmesh.dev/ctrlmesh/internal/apiresources"
	"ctrlmesh.dev/ctrlmesh/internal/preview"
)

// These change what the apiserver does, which no overlay can. The second kinds do so for the operator if they are in its namespace.
var (
	apiserverGroups = []string{"apiextensions.k8s.io", "admissionregistration.k8s.io", "apiregistration.k8s.io", "flowcontrol.apiserver.k8s.io", v1alpha1.GroupVersion.Group}
	apiserverKinds  = []string{"ClusterRole", "ClusterRoleBinding", "ResourceQuota", "LimitRange"}
	accessKinds     = []string{"Role", "RoleBinding", "ServiceAccount", "NetworkPolicy"}
)

// AddSamples gives every copy the objects in the user's files, as if they were in the cluster.
func (p *Previewer) AddSamples(ctx context.Context) error {
	documents, err := p.readFiles()
	if err != nil {
		return err
	}
	var unrehearsed []string
	if p.samples, unrehearsed, err = p.edits(ctx, documents); len(unrehearsed) > 0 {
		return (&Result{Unrehearsed: unrehearsed}).Doubt()
	}
	return err
}

// edits has the apiserver say what each document would make of its object. It leaves out those that would change nothing.
func (p *Previewer) edits(ctx context.Context, documents []document) (edits []preview.Edit, unrehearsed []string, err error) {
	given := map[preview.Object]bool{}
	// Namespaces come first, since other objects may be in them.
	slices.SortStableFunc(documents, func(a, b document) int { return cmp.Compare(priority(a), priority(b)) })
	for _, d := range documents {
		mapping, err := p.RESTMapper().RESTMapping(d.GroupVersionKind().GroupKind(), d.GroupVersionKind().Version)
		if meta.IsNoMatchError(err) {
			unrehearsed = append(unrehearsed, fmt.Sprintf("%s, since the cluster has no such kind in %s", d, d.GetAPIVersion()))
			continue
		} else if err != nil {
			return nil, nil, err
		}
		if d.SetNamespace(cmp.Or(d.GetNamespace(), p.options.ObjectNamespace, p.Namespace)); mapping.Scope.Name() == meta.RESTScopeNameRoot {
			d.SetNamespace("")
		}
		edit := preview.Edit{Object: preview.Object{Resource: mapping.Resource.GroupResource().String(), Namespace: d.GetNamespace(), Name: d.GetName()}}
		if given[edit.Object] && edit.Name != "" {
			return nil, nil, fmt.Errorf("%s: %s is given twice", d.file, d)
		}
		given[edit.Object] = true
		stored, wanted, err := p.tryApply(ctx, d.Unstructured, given[preview.Object{Resource: namespaceResource, Name: d.GetNamespace()}])
		switch {
		case err != nil:
			return nil, nil, fmt.Errorf("%s: %s would be refused: %w", d.file, d, err)
		case stored != nil && equality.Semantic.DeepEqual(essence(stored), essence(wanted)):
		case slices.Contains(apiserverGroups, mapping.Resource.Group) || slices.Contains(apiserverKinds, d.GetKind()) ||
			slices.Contains(accessKinds, d.GetKind()) && d.GetNamespace() == p.Namespace:
			unrehearsed = append(unrehearsed, d.String()+", which takes effect only once it is applied")
			p.Say("warning: %s cannot be rehearsed", d)
		default:
			edit.Name, edit.Stored, edit.Wanted = wanted.GetName(), encode(stored), encode(wanted)
			edits = append(edits, edit)
		}
	}
	return edits, unrehearsed, nil
}

func priority(d document) int {
	if d.GetKind() == "Namespace" {
		return 0
	}
	return 1
}

func encode(object *unstructured.Unstructured) json.RawMessage {
	if object == nil {
		return nil
	}
	text, _ := json.Marshal(object.Object) // It came from JSON.
	return text
}

// essence leaves out what any apply changes.
func essence(object *unstructured.Unstructured) *unstructured.Unstructured {
	object = object.DeepCopy()
	object.SetManagedFields(nil)
	object.SetResourceVersion("")
	annotations := object.GetAnnotations()
	if delete(annotations, corev1.LastAppliedConfigAnnotation); len(annotations) == 0 {
		annotations = nil
	}
	object.SetAnnotations(annotations)
	return object
}

// tryApply makes a dry run of the way in which the object has been kept up so far, so that a field which the file drops goes too.
func (p *Previewer) tryApply(ctx context.Context, given *unstructured.Unstructured, namespaceGiven bool) (stored, wanted *unstructured.Unstructured, err error) {
	dry := client.WithFieldOwner(client.WithFieldValidation(client.NewDryRunClient(p.Client), metav1.FieldValidationStrict), "kubectl")
	stored, wanted = given.DeepCopy(), given.DeepCopy()
	if err = p.Get(ctx, client.ObjectKeyFromObject(given), stored); given.GetName() == "" || apierrors.IsNotFound(err) {
		wanted.SetResourceVersion("")
		if err = dry.Create(ctx, wanted); apierrors.IsNotFound(err) && namespaceGiven {
			wanted.SetNamespace(p.Namespace)
			err = dry.Create(ctx, wanted)
			wanted.SetNamespace(given.GetNamespace())
		}
		return nil, wanted, err
	} else if err != nil {
		return nil, nil, err
	}
	if given.GetResourceVersion() != "" { // It is the edited output of kubectl get.
		wanted.SetResourceVersion(stored.GetResourceVersion())
		return stored, wanted, dry.Update(ctx, wanted)
	}
	if last := stored.GetAnnotations()[corev1.LastAppliedConfigAnnotation]; last != "" {
		patch, err := jsonmergepatch.CreateThreeWayJSONMergePatch([]byte(last), encode(given), encode(stored))
		if err != nil {
			return nil, nil, err
		}
		return stored, wanted, dry.Patch(ctx, wanted, client.RawPatch(types.MergePatchType, patch))
	}
	options := []client.ApplyOption{client.ForceOwnership}
	if i := slices.IndexFunc(stored.GetManagedFields(), func(e metav1.ManagedFieldsEntry) bool {
		return e.Operation == metav1.ManagedFieldsOperationApply && e.Subresource == ""
	}); i >= 0 {
		options = append(options, client.FieldOwner(stored.GetManagedFields()[i].Manager))
	}
	return stored, wanted, dry.Apply(ctx, client.ApplyConfigurationFromUnstructured(wanted), options...)
}

func (p *Previewer) deletion(ctx context.Context, arg string) (edit preview.Edit, err error) {
	named, err := p.FindObject(arg, p.options.ObjectNamespace)
	if err != nil {
		return edit, err
	}
	stored := &unstructured.Unstructured{}
	stored.SetGroupVersionKind(apiresources.KindOf(named.APIResource))
	if err := p.Get(ctx, named.ObjectKey, stored); err != nil {
		return edit, fmt.Errorf("%w; its namespace is taken to be %q, which --object-namespace changes", err, named.Namespace)
	}
	return preview.Edit{Object: preview.Object{Resource: named.Resource(), Namespace: named.Namespace, Name: stored.GetName()}, Stored: encode(stored)}, nil
}

package fence

import (
	"fmt"
	"net/http"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"ctrlmesh.dev/ctrlmesh/internal/ledger"
	"ctrlmesh.dev/ctrlmesh/internal/ownership"
	"ctrlmesh.dev/ctrlmesh/proxy/internal/objects"
	"ctrlmesh.dev/ctrlmesh/proxy/internal/request"
)

// Every shard sees all objects of a resource that the config does not list, and only its own parents. An operator that
// deletes children whose parent it cannot find would therefore delete those of the other shards.

// guardUnlisted refuses to delete an object of an unlisted resource that belongs to another shard.
func (f *Fence) guardUnlisted(w write, view *ownership.View) (*http.Response, error) {
	info := request.From(w.r.Context())
	namespaceOwner := view.OtherOwnerOfNamespace(info.Namespace)
	if !info.IsDelete() || info.IsEvent() || namespaceOwner == "" && info.Namespace != "" && view.Layout.GoesByNamespace() {
		return nil, nil
	}
	targets, known, err := objects.Of(info).Targets()
	if !known && err == nil {
		targets = []metav1.PartialObjectMetadata{{}} // Its namespace is all there is to go by.
	}
	for i := 0; i < len(targets) && err == nil; i++ {
		var why string
		if why, err = whoseChild(info, &targets[i], view, namespaceOwner); why != "" {
			why = fmt.Sprintf("%s, and this pod serves shard %q. The config does not list %s, so every shard sees all of them", why, view.Shard, w.target.Resource)
			return f.forbid(w, ledger.RefusedUnlisted, why), nil
		}
	}
	if err != nil {
		return nil, fmt.Errorf("%w: look up whose object it is: %w", request.ErrNotSent, err)
	}
	return nil, nil
}

// whoseChild says why an object belongs to another shard, or returns "". Its nearest sharded owner decides, or else its namespace.
func whoseChild(info *request.Info, child *metav1.PartialObjectMetadata, view *ownership.View, namespaceOwner string) (string, error) {
	for owner, err := range objects.Of(info).Owners(child) {
		if err != nil {
			return "", err
		}
		resource, object := view.Layout.Resource(owner.Resource), ownership.Object{Namespace: owner.Namespace, Name: owner.Name}
		if resource == nil || resource.HasKeys() && owner.Stored().Metadata == nil {
			continue
		}
		if resource.HasKeys() {
			object = resource.ObjectOf(owner.Stored().Metadata)
		}
		if view.Writes(resource, object) {
			return "", nil
		}
		return fmt.Sprintf("%s belongs to the %s %q of shard %q", child.Name, owner.Kind, owner.Name, view.Layout.Owner(resource, object).Shard), nil
	}
	if namespaceOwner == "" {
		return "", nil
	}
	return fmt.Sprintf("its namespace belongs to shard %q", namespaceOwner), nil
}

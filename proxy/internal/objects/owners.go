package objects

import (
	"cmp"
	"iter"
	"net/http"
	"slices"
	"strings"
	"sync"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"ctrlmesh.dev/ctrlmesh/proxy/internal/request"
)

// maxGenerations bounds a chain of owners, which may be a circle.
const maxGenerations = 8

// Owner is an object that another names in an owner reference.
type Owner struct {
	metav1.OwnerReference
	Resource schema.GroupResource
	// Namespace is "" for a cluster-scoped owner.
	Namespace string
	// Stored reads it, once.
	Stored func() Stored
}

// Owners yields an object's controller, or else its first owner, then that one's, and so on up. It reads an owner only to go
// past it. The chain ends at an owner that is gone or may not be read.
func (o *Object) Owners(object *metav1.PartialObjectMetadata) iter.Seq2[Owner, error] {
	return func(yield func(Owner, error) bool) {
		for range maxGenerations {
			if object == nil || len(object.OwnerReferences) == 0 {
				return
			}
			reference := cmp.Or(metav1.GetControllerOfNoCopy(object), &object.OwnerReferences[0])
			owner, served, err := o.resolve(*reference, cmp.Or(object.Namespace, o.info().ObjectNamespace()))
			if !served && err == nil || !yield(owner, err) || err != nil {
				return
			}
			if object = owner.Stored().Metadata; owner.Stored().Err != nil {
				yield(Owner{}, owner.Stored().Err)
				return
			}
		}
	}
}

func (o *Object) resolve(reference metav1.OwnerReference, namespace string) (owner Owner, served bool, err error) {
	version, err := schema.ParseGroupVersion(reference.APIVersion)
	if err != nil {
		return owner, false, nil // No such owner can exist.
	}
	resource, served, err := o.served(version, func(r metav1.APIResource) bool { return r.Kind == reference.Kind })
	if !resource.Namespaced {
		namespace = ""
	}
	r := o.about(version.WithResource(resource.Name), namespace)
	read := sync.OnceValue(func() Stored { return readMetadata(r, o.next, reference.Name) })
	return Owner{OwnerReference: reference, Resource: version.WithResource(resource.Name).GroupResource(), Namespace: namespace, Stored: read}, served, err
}

// about returns a request with the operator's credentials, from which lookups of another resource can be made.
func (o *Object) about(resource schema.GroupVersionResource, namespace string) *http.Request {
	info := *o.info()
	info.APIPrefix, info.APIGroup, info.APIVersion, info.Resource = "apis", resource.Group, resource.Version, resource.Resource
	if info.Namespace, info.Lock = namespace, false; resource.Group == "" {
		info.APIPrefix = "api"
	}
	return o.r.WithContext(request.With(o.r.Context(), &info))
}

// discovery remembers the resources of each group and version.
type discovery struct {
	mu    sync.Mutex
	known map[schema.GroupVersion][]metav1.APIResource
}

// served finds a resource. It asks the apiserver only for one that it does not remember.
func (o *Object) served(version schema.GroupVersion, wanted func(metav1.APIResource) bool) (resource metav1.APIResource, found bool, err error) {
	fits := func(r metav1.APIResource) bool { return wanted(r) && !strings.Contains(r.Name, "/") }
	d := &o.source.discovery
	d.mu.Lock()
	list := metav1.APIResourceList{APIResources: d.known[version]}
	d.mu.Unlock()
	if !slices.ContainsFunc(list.APIResources, fits) {
		list.APIResources = nil
		_, err = get(request.NewLookup(o.about(version.WithResource(""), ""), "", nil, "application/json"), o.next, &list)
	}
	i := slices.IndexFunc(list.APIResources, fits)
	if i < 0 {
		return resource, false, err
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.known == nil {
		d.known = map[schema.GroupVersion][]metav1.APIResource{}
	}
	d.known[version] = list.APIResources
	return list.APIResources[i], true, nil
}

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
	info := *o.info()
	info.APIPrefix, info.APIGroup, info.APIVersion, info.Resource, info.Namespace, info.Lock = "apis", version.Group, version.Version, "", "", false
	if version.Group == "" {
		info.APIPrefix = "api"
	}
	r := o.r.WithContext(request.With(o.r.Context(), &info))
	resource, served, err := o.source.kinds.find(r, o.next, version.WithKind(reference.Kind))
	if info.Resource = resource.Name; resource.Namespaced {
		info.Namespace = namespace
	}
	read := sync.OnceValue(func() Stored { return readMetadata(r, o.next, reference.Name) })
	return Owner{OwnerReference: reference, Resource: info.GroupResource(), Namespace: info.Namespace, Stored: read}, served, err
}

// kinds remembers which resource each kind is served as.
type kinds struct {
	mu    sync.Mutex
	known map[schema.GroupVersionKind]metav1.APIResource
}

// find takes a request whose Info names the kind's group and version, and no resource.
func (k *kinds) find(r *http.Request, next http.RoundTripper, kind schema.GroupVersionKind) (metav1.APIResource, bool, error) {
	k.mu.Lock()
	resource, known := k.known[kind]
	k.mu.Unlock()
	if known {
		return resource, true, nil
	}
	var list metav1.APIResourceList
	_, err := get(request.NewLookup(r, "", nil, "application/json"), next, &list)
	i := slices.IndexFunc(list.APIResources, func(r metav1.APIResource) bool { return r.Kind == kind.Kind && !strings.Contains(r.Name, "/") })
	if i < 0 {
		return resource, false, err
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.known == nil {
		k.known = map[schema.GroupVersionKind]metav1.APIResource{}
	}
	k.known[kind] = list.APIResources[i]
	return list.APIResources[i], true, nil
}

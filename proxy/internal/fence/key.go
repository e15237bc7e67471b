package fence

import (
	"fmt"
	"net/http"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"ctrlmesh.dev/ctrlmesh/internal/ownership"
	"ctrlmesh.dev/ctrlmesh/proxy/internal/request"
	"ctrlmesh.dev/ctrlmesh/proxy/internal/wire"
)

// findKey returns the key of the object that a write is for, or the zero Key if that cannot be known. With a response, the
// write is not to be sent.
func (f *Fence) findKey(r *http.Request, resource *ownership.Resource, next http.RoundTripper) (ownership.Key, *http.Response, error) {
	info := request.From(r.Context())
	switch {
	case info.Verb == request.DeleteCollection:
		// A selector that names one key can only hit that key's objects.
		if selector, err := labels.Parse(info.Query.Get("labelSelector")); err == nil && resource.Key.Label != "" {
			if value, _ := selector.RequiresExactMatch(resource.Key.Label); value != "" {
				return ownership.Key{From: resource.Key, Value: value}, nil, nil
			}
		}
		return ownership.Key{}, nil, nil
	case info.Verb == request.Create && info.Subresource == "":
		return keyInBody(info, resource)
	}
	if key, known := f.Keys.Table(resource).Key(info.ObjectNamespace(), info.Name); known {
		return key, nil, nil
	}
	stored, readable, err := request.ReadMetadata(r, next)
	switch {
	case err != nil:
		return ownership.Key{}, nil, fmt.Errorf("%w: look up the object's key: %w", request.ErrNotSent, err)
	case !readable:
		return ownership.Key{}, nil, nil
	case stored != nil:
		return resource.ObjectOf(stored).Key, nil, nil
	case info.MayCreate():
		return keyInBody(info, resource)
	}
	// Were it sent, it could meet an object that another shard has just made.
	return ownership.Key{}, request.Refuse(http.StatusNotFound, metav1.StatusReasonNotFound, fmt.Sprintf("%s %q not found", info.GroupResource(), info.Name)), nil
}

func keyInBody(info *request.Info, resource *ownership.Resource) (ownership.Key, *http.Response, error) {
	var object metav1.PartialObjectMetadata
	if err := wire.Decode(info.ContentType, info.Body, &object, object.Unmarshal); err != nil {
		return ownership.Key{}, request.BadRequest("cannot find the object's key in the request's body", err), nil
	}
	return resource.ObjectOf(&object).Key, nil, nil
}

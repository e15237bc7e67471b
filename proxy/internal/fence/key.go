package fence

import (
	"fmt"
	"net/http"

	"k8s.io/apimachinery/pkg/labels"

	"ctrlmesh.dev/ctrlmesh/internal/ownership"
	"ctrlmesh.dev/ctrlmesh/proxy/internal/objects"
	"ctrlmesh.dev/ctrlmesh/proxy/internal/request"
)

// findKey returns the key of the object that a write is for, or the zero Key if that cannot be known. With a response, the
// write is not to be sent.
func findKey(info *request.Info, resource *ownership.Resource) (ownership.Key, *http.Response, error) {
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
	if key, known := objects.Of(info).DeliveredKey(resource); known {
		return key, nil, nil
	}
	switch stored := objects.Of(info).Stored(); {
	case stored.Err != nil:
		return ownership.Key{}, nil, fmt.Errorf("%w: look up the object's key: %w", request.ErrNotSent, stored.Err)
	case !stored.Known:
		return ownership.Key{}, nil, nil
	case stored.Metadata != nil:
		return resource.ObjectOf(stored.Metadata).Key, nil, nil
	case info.MayCreate():
		return keyInBody(info, resource)
	}
	// Were it sent, it could meet an object that another shard has just made.
	return ownership.Key{}, request.NotFound(info.GroupResource(), info.Name), nil
}

func keyInBody(info *request.Info, resource *ownership.Resource) (ownership.Key, *http.Response, error) {
	object, err := info.MetadataInBody()
	if err != nil {
		return ownership.Key{}, request.BadRequest("cannot find the object's key in the request's body", err), nil
	}
	return resource.ObjectOf(object).Key, nil, nil
}

package fence

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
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
	stored, readable, err := readMetadata(r, next)
	switch creates := info.Subresource == "" && (info.Verb == request.Update || strings.HasPrefix(info.ContentType, "application/apply-patch")); {
	case err != nil:
		return ownership.Key{}, nil, fmt.Errorf("%w: look up the object's key: %w", request.ErrNotSent, err)
	case !readable:
		return ownership.Key{}, nil, nil
	case stored != nil:
		return resource.ObjectOf(stored).Key, nil, nil
	case creates:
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

// readMetadata reads the stored object with the caller's credentials. It is nil if there is none.
func readMetadata(r *http.Request, next http.RoundTripper) (stored *metav1.PartialObjectMetadata, readable bool, err error) {
	const asMetadata = "application/json;g=meta.k8s.io;v=v1;as=PartialObjectMetadata"
	name := request.From(r.Context()).Name
	stored = &metav1.PartialObjectMetadata{}
	code, err := get(request.NewLookup(r, name, nil, asMetadata+",application/json"), next, stored)
	if code == http.StatusNotFound {
		return nil, true, err
	} else if code != http.StatusForbidden {
		return stored, code == http.StatusOK, err
	}
	// Many operators may list and watch, but not get.
	var list metav1.PartialObjectMetadataList
	byName := url.Values{"fieldSelector": {fields.OneTermEqualSelector(metav1.ObjectNameField, name).String()}}
	if code, err = get(request.NewLookup(r, "", byName, asMetadata+"List,application/json"), next, &list); len(list.Items) == 0 {
		return nil, code == http.StatusOK, err
	}
	return &list.Items[0], true, err
}

func get[T any](r *http.Request, next http.RoundTripper, into *T) (code int, err error) {
	resp, err := next.RoundTrip(r)
	if err != nil {
		return 0, err
	}
	body, err := request.ReadAll(resp)
	switch {
	case err != nil:
	case resp.StatusCode == http.StatusOK:
		err = json.Unmarshal(body, into)
	case resp.StatusCode == http.StatusTooManyRequests || resp.StatusCode >= http.StatusInternalServerError:
		err = fmt.Errorf("the apiserver answered %d", resp.StatusCode)
	}
	return resp.StatusCode, err
}

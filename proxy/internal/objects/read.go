package objects

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"ctrlmesh.dev/ctrlmesh/proxy/internal/request"
)

// The Accept headers that ask for metadata only.
const (
	asMetadata     = "application/json;g=meta.k8s.io;v=v1;as=PartialObjectMetadata,application/json"
	asMetadataList = "application/json;g=meta.k8s.io;v=v1;as=PartialObjectMetadataList,application/json"
)

// readMetadata reads an object of r's resource and namespace.
func readMetadata(r *http.Request, next http.RoundTripper, name string) Stored {
	object := &metav1.PartialObjectMetadata{}
	switch code, err := get(request.NewLookup(r, name, nil, asMetadata), next, object); {
	case err != nil:
		return Stored{Err: err}
	case code == http.StatusOK:
		return Stored{Metadata: object, Known: true}
	case code != http.StatusForbidden:
		return Stored{Known: code == http.StatusNotFound}
	}
	// Many operators may list and watch, but not get.
	list, known, err := List(r, next, request.ByName(name))
	if len(list) == 0 {
		return Stored{Known: known, Err: err}
	}
	return Stored{Metadata: &list[0], Known: true}
}

// List returns the objects of r's resource and namespace that a query selects. known is false if the apiserver refuses that list.
func List(r *http.Request, next http.RoundTripper, query url.Values) (found []metav1.PartialObjectMetadata, known bool, err error) {
	query.Set("limit", "500")
	for {
		var page metav1.PartialObjectMetadataList
		if code, err := get(request.NewLookup(r, "", query, asMetadataList), next, &page); err != nil || code != http.StatusOK {
			return nil, false, err
		}
		for _, item := range page.Items {
			item.ManagedFields = nil // They are most of the metadata, and nobody asks for them.
			found = append(found, item)
		}
		if page.Continue == "" {
			return found, true, nil
		}
		query.Set("continue", page.Continue)
	}
}

// Targets returns the existing objects that a delete or a deletecollection would remove.
func (o *Object) Targets() (found []metav1.PartialObjectMetadata, known bool, err error) {
	info := o.info()
	if info.Name == "" {
		return List(o.r, o.next, url.Values{"labelSelector": {info.Query.Get("labelSelector")}, "fieldSelector": {info.Query.Get("fieldSelector")}})
	}
	stored := o.Stored()
	if stored.Metadata != nil {
		found = append(found, *stored.Metadata)
	}
	return found, stored.Known, stored.Err
}

// get returns an error for an answer that may be another next time.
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

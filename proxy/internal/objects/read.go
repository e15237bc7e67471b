package objects

import (
	"fmt"
	"net/http"
	"net/url"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	utiljson "k8s.io/apimachinery/pkg/util/json"

	"ctrlmesh.dev/ctrlmesh/proxy/internal/request"
)

// form says how much of an object is asked for.
type form struct{ accept, acceptList, pageSize string }

var (
	metadataOnly = form{
		"application/json;g=meta.k8s.io;v=v1;as=PartialObjectMetadata,application/json",
		"application/json;g=meta.k8s.io;v=v1;as=PartialObjectMetadataList,application/json", "500",
	}
	whole = form{"application/json", "application/json", "100"}
)

// readMetadata reads an object of r's resource and namespace.
func readMetadata(r *http.Request, next http.RoundTripper, name string) (s Stored) {
	s.Metadata, s.Known, s.Err = read[metav1.PartialObjectMetadata](r, next, name, metadataOnly)
	return s
}

// read returns nil for an object that does not exist, or is not known.
func read[T any](r *http.Request, next http.RoundTripper, name string, as form) (object *T, known bool, err error) {
	object = new(T)
	switch code, err := get(request.NewLookup(r, name, nil, as.accept), next, object); {
	case err != nil:
		return nil, false, err
	case code == http.StatusOK:
		return object, true, nil
	case code != http.StatusForbidden:
		return nil, code == http.StatusNotFound, nil
	}
	// Many operators may list and watch, but not get.
	object = nil
	known, err = each(r, next, request.ByName(name), as, func(item T) { object = &item })
	return object, known, err
}

// List returns the objects of r's resource and namespace that a query selects. known is false if the apiserver refuses that list.
func List(r *http.Request, next http.RoundTripper, query url.Values) (found []metav1.PartialObjectMetadata, known bool, err error) {
	known, err = each(r, next, query, metadataOnly, func(item metav1.PartialObjectMetadata) {
		item.ManagedFields = nil // They are most of the metadata, and nobody asks for them.
		found = append(found, item)
	})
	if !known {
		found = nil
	}
	return found, known, err
}

func each[T any](r *http.Request, next http.RoundTripper, query url.Values, as form, visit func(T)) (known bool, err error) {
	query.Set("limit", as.pageSize)
	for {
		var page struct {
			Metadata metav1.ListMeta `json:"metadata"`
			Items    []T             `json:"items"`
		}
		if code, err := get(request.NewLookup(r, "", query, as.acceptList), next, &page); err != nil || code != http.StatusOK {
			return false, err
		}
		for _, item := range page.Items {
			visit(item)
		}
		if page.Metadata.Continue == "" {
			return true, nil
		}
		query.Set("continue", page.Metadata.Continue)
	}
}

// selectors are those of a deletecollection.
func (o *Object) selectors() url.Values {
	return url.Values{"labelSelector": {o.info().Query.Get("labelSelector")}, "fieldSelector": {o.info().Query.Get("fieldSelector")}}
}

// Targets returns the existing objects that a delete or a deletecollection would remove.
func (o *Object) Targets() (found []metav1.PartialObjectMetadata, known bool, err error) {
	info := o.info()
	if info.Name == "" {
		return List(o.r, o.next, o.selectors())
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
	case resp.StatusCode == http.StatusOK || resp.StatusCode == http.StatusCreated:
		err = utiljson.Unmarshal(body, into)
	case resp.StatusCode == http.StatusTooManyRequests || resp.StatusCode >= http.StatusInternalServerError:
		err = fmt.Errorf("the apiserver answered %d", resp.StatusCode)
	}
	return resp.StatusCode, err
}

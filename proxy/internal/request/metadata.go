package request

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
)

// ReadMetadata reads the stored object with the caller's credentials. It is nil if there is none.
func ReadMetadata(r *http.Request, next http.RoundTripper) (stored *metav1.PartialObjectMetadata, readable bool, err error) {
	const asMetadata = "application/json;g=meta.k8s.io;v=v1;as=PartialObjectMetadata"
	name := From(r.Context()).Name
	stored = &metav1.PartialObjectMetadata{}
	code, err := get(NewLookup(r, name, nil, asMetadata+",application/json"), next, stored)
	if code == http.StatusNotFound {
		return nil, true, err
	} else if code != http.StatusForbidden {
		return stored, code == http.StatusOK, err
	}
	// Many operators may list and watch, but not get.
	var list metav1.PartialObjectMetadataList
	byName := url.Values{"fieldSelector": {fields.OneTermEqualSelector(metav1.ObjectNameField, name).String()}}
	if code, err = get(NewLookup(r, "", byName, asMetadata+"List,application/json"), next, &list); len(list.Items) == 0 {
		return nil, code == http.StatusOK, err
	}
	return &list.Items[0], true, err
}

func get[T any](r *http.Request, next http.RoundTripper, into *T) (code int, err error) {
	resp, err := next.RoundTrip(r)
	if err != nil {
		return 0, err
	}
	body, err := ReadAll(resp)
	switch {
	case err != nil:
	case resp.StatusCode == http.StatusOK:
		err = json.Unmarshal(body, into)
	case resp.StatusCode == http.StatusTooManyRequests || resp.StatusCode >= http.StatusInternalServerError:
		err = fmt.Errorf("the apiserver answered %d", resp.StatusCode)
	}
	return resp.StatusCode, err
}

package labelled

import (
	"cmp"
	"encoding/json"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"ctrlmesh.dev/ctrlmesh/proxy/internal/request"
	"ctrlmesh.dev/ctrlmesh/proxy/internal/wire"
)

const jsonType = "application/json"

// withVersion returns a write's body with a resourceVersion as its precondition. It is nil if the client has named a
// version itself: that one was read no later than the labels, so it is the same or the write fails.
func withVersion(info *request.Info, version string) (contentType string, body []byte, err error) {
	switch {
	case info.IsEviction() || info.Verb == request.Delete:
		body, err = deleteWithVersion(info, version)
		return jsonType, body, err
	case strings.HasPrefix(info.ContentType, string(types.JSONPatchType)):
		var operations []json.RawMessage
		if err := json.Unmarshal(info.Body, &operations); err != nil {
			return "", nil, err
		}
		first, _ := json.Marshal(map[string]string{"op": "add", "path": "/metadata/resourceVersion", "value": version}) // Strings always encode.
		body, err = json.Marshal(append([]json.RawMessage{first}, operations...))
		return info.ContentType, body, err
	}
	if contentType, body, err = wire.Normalize(info.ContentType, info.Body); err == nil {
		body, err = wire.DefaultVersion(contentType, body, version)
	}
	return contentType, body, err
}

func deleteWithVersion(info *request.Info, version string) (body []byte, err error) {
	var options metav1.DeleteOptions
	switch {
	case info.IsEviction():
		options, err = wire.EvictionOptions(info.ContentType, info.Body)
	case len(info.Body) > 0:
		err = wire.Decode(info.ContentType, info.Body, &options, options.Unmarshal)
	default: // With a body, the apiserver ignores the options in the URL.
		err = metav1.Convert_url_Values_To_v1_DeleteOptions(&info.Query, &options, nil)
	}
	if options.Preconditions = cmp.Or(options.Preconditions, &metav1.Preconditions{}); err != nil || options.Preconditions.ResourceVersion != nil {
		return nil, err
	}
	if options.Preconditions.ResourceVersion = &version; !info.IsEviction() {
		return json.Marshal(options)
	}
	return json.Marshal(struct {
		metav1.PartialObjectMetadata
		Options metav1.DeleteOptions `json:"deleteOptions"`
	}{metav1.PartialObjectMetadata{
		TypeMeta: metav1.TypeMeta{APIVersion: "policy/v1", Kind: "Eviction"}, ObjectMeta: metav1.ObjectMeta{Namespace: info.Namespace, Name: info.Name},
	}, options})
}

package wire

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

var errNoItem = errors.New("the list is empty")

// WithFirstItem returns an event whose object is replaced by a list's first, under the given resourceVersion.
func WithFirstItem(format Format, event, list []byte, version string) ([]byte, error) {
	stamp := func(meta *metav1.ObjectMeta) { meta.ResourceVersion = version }
	if format == JSON {
		edited, err := editMembers(event, func(parts members) error {
			return parts.edit("object", func(object []byte) ([]byte, error) {
				item, err := firstJSONItem(object, list)
				if err != nil {
					return nil, err
				}
				return EditMeta(jsonType, item, stamp)
			})
		})
		return append(edited, '\n'), err
	}
	item, err := field(bytes.TrimPrefix(list, magic), unknownRaw, listItems)
	if err != nil || len(item) == 0 {
		return nil, cmp.Or(err, errNoItem)
	}
	edited, err := editField(format.Unframe(event), func(object []byte) ([]byte, error) {
		unknown, err := editField(bytes.TrimPrefix(object, magic), func([]byte) ([]byte, error) { return item, nil }, unknownRaw)
		if err != nil {
			return nil, err
		}
		return EditMeta(protobufType, slices.Concat(magic, unknown), stamp)
	}, eventObject, extensionRaw)
	return frame(edited), err
}

// firstJSONItem takes the kind from another object, since the items of a built-in list have none.
func firstJSONItem(like, list []byte) ([]byte, error) {
	var other members
	var parsed struct{ Items []members }
	if err := errors.Join(json.Unmarshal(like, &other), json.Unmarshal(list, &parsed)); err != nil {
		return nil, err
	}
	if len(parsed.Items) == 0 || parsed.Items[0] == nil {
		return nil, errNoItem
	}
	parsed.Items[0]["kind"], parsed.Items[0]["apiVersion"] = other["kind"], other["apiVersion"]
	return json.Marshal(parsed.Items[0])
}

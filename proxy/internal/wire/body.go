package wire

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	cbor "k8s.io/apimachinery/pkg/runtime/serializer/cbor/direct"
	"k8s.io/apimachinery/pkg/types"
	strictcase "k8s.io/apimachinery/pkg/util/json"
	"sigs.k8s.io/yaml"
)

// Normalize turns a request's body into JSON, unless it is protobuf, and returns the Content-Type to send it with.
func Normalize(contentType string, body []byte) (string, []byte, error) {
	var err error
	switch mediaType(contentType) {
	case "":
		contentType = jsonType
	case "application/yaml":
		contentType = jsonType
		body, err = yaml.YAMLToJSON(body)
	case string(types.ApplyYAMLPatchType):
		body, err = yaml.YAMLToJSON(body)
	case "application/cbor":
		contentType = jsonType
		body, err = cborToJSON(body)
	case string(types.ApplyCBORPatchType):
		contentType = string(types.ApplyYAMLPatchType)
		body, err = cborToJSON(body)
	}
	return contentType, body, err
}

func cborToJSON(body []byte) ([]byte, error) {
	var value any
	if err := cbor.Unmarshal(body, &value); err != nil {
		return nil, err
	}
	return json.Marshal(value)
}

// Meta is how a request's body names its object.
type Meta struct {
	Name         string `json:"name"`
	GenerateName string `json:"generateName"`
	Namespace    string `json:"namespace"`
}

// ObjectMeta reads the names in a request's body, in any encoding that the apiserver takes. Unlike the stream
// filter it reads to the end, since a caller may repeat a key and the apiserver then believes the last.
func ObjectMeta(contentType string, body []byte) (Meta, error) {
	var object struct {
		Metadata Meta `json:"metadata"`
	}
	err := Decode(contentType, body, &object, func(raw []byte) error {
		var partial metav1.PartialObjectMetadata
		err := partial.Unmarshal(raw)
		object.Metadata = Meta{Name: partial.Name, GenerateName: partial.GenerateName, Namespace: partial.Namespace}
		return err
	})
	return object.Metadata, err
}

// DeleteIsDryRun reports whether the DeleteOptions in a request's body ask for a dry run.
func DeleteIsDryRun(contentType string, body []byte) bool {
	var options metav1.DeleteOptions
	return Decode(contentType, body, &options, options.Unmarshal) == nil && len(options.DryRun) > 0
}

// EvictionIsDryRun reports whether the Eviction in a request's body asks for a dry run.
func EvictionIsDryRun(contentType string, body []byte) bool {
	options, err := EvictionOptions(contentType, body)
	return err == nil && len(options.DryRun) > 0
}

// EvictionOptions reads the DeleteOptions of the Eviction in a request's body.
func EvictionOptions(contentType string, body []byte) (metav1.DeleteOptions, error) {
	const evictionOptions = 2
	var eviction struct {
		Options metav1.DeleteOptions `json:"deleteOptions"`
	}
	err := Decode(contentType, body, &eviction, func(raw []byte) error {
		options, err := field(raw, evictionOptions)
		if err != nil {
			return err
		}
		return eviction.Options.Unmarshal(options)
	})
	return eviction.Options, err
}

// Decode reads a body into target or, if it is protobuf, hands the object's own message to fromProto.
func Decode[T any](contentType string, body []byte, target *T, fromProto func([]byte) error) error {
	contentType, body, err := Normalize(contentType, body)
	if err != nil {
		return err
	}
	switch mediaType(contentType) {
	case jsonType, string(types.ApplyYAMLPatchType), string(types.MergePatchType), string(types.StrategicMergePatchType):
		return strictcase.Unmarshal(body, target)
	case protobufType:
		if body, err = envelope(body); err != nil {
			return err
		}
		if body, err = field(body, unknownRaw); err != nil {
			return err
		}
		return fromProto(body)
	}
	return fmt.Errorf("the encoding %q is unknown", contentType)
}

// EditMeta changes the metadata of the object in a body that is JSON or protobuf; see Normalize.
func EditMeta(contentType string, body []byte, edit func(*metav1.ObjectMeta)) ([]byte, error) {
	var meta metav1.ObjectMeta
	if mediaType(contentType) != protobufType {
		return editMembers(body, func(object members) error {
			return object.edit("metadata", func(text []byte) ([]byte, error) {
				if err := strictcase.Unmarshal(text, &meta); err != nil {
					return nil, err
				}
				edit(&meta)
				return json.Marshal(&meta)
			})
		})
	}
	unknown, err := envelope(body)
	if err != nil {
		return nil, err
	}
	unknown, err = editField(unknown, func(raw []byte) ([]byte, error) {
		if err := meta.Unmarshal(raw); err != nil {
			return nil, err
		}
		edit(&meta)
		return meta.Marshal()
	}, unknownRaw, objectMetadata)
	return slices.Concat(magic, unknown), err
}

// DefaultVersion gives a resourceVersion to the object or merge patch in a body that is JSON or protobuf, and changes
// nothing else. It returns nil if the body has one.
func DefaultVersion(contentType string, body []byte, version string) (edited []byte, err error) {
	var own string
	if mediaType(contentType) == protobufType {
		edited, err = EditMeta(contentType, body, func(meta *metav1.ObjectMeta) { own, meta.ResourceVersion = meta.ResourceVersion, version })
	} else {
		var object, meta members
		if err = json.Unmarshal(body, &object); err == nil && object["metadata"] != nil {
			err = json.Unmarshal(object["metadata"], &meta)
		}
		if err != nil || object == nil {
			return nil, cmp.Or(err, errMalformed)
		}
		if own = meta.text("resourceVersion"); meta == nil {
			meta = members{}
		}
		meta["resourceVersion"], _ = json.Marshal(version) // A string always encodes, and so does what was just decoded.
		object["metadata"], _ = json.Marshal(meta)
		edited, err = json.Marshal(object)
	}
	if own != "" && own != "0" {
		return nil, err
	}
	return edited, err
}

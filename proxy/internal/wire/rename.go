package wire

import (
	"encoding/json"
	"slices"
	"strconv"
	"strings"

	"google.golang.org/protobuf/encoding/protowire"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

// Rename gives one object another name and namespace wherever a message mentions it. It keeps fields that it
// does not know, and leaves a name or namespace that is absent, or is not From's, for the apiserver to judge.
type Rename struct{ From, To types.NamespacedName }

// Reverse returns the opposite renaming.
func (r Rename) Reverse() Rename { return Rename{From: r.To, To: r.From} }

// Body renames an object, patch, list, Table or Status that is JSON or protobuf; see Normalize.
func (r Rename) Body(contentType string, body []byte) ([]byte, error) {
	switch mediaType(contentType) {
	case protobufType:
		return r.proto(body)
	case string(types.JSONPatchType):
		return editElements(body, r.jsonPatchOperation)
	}
	return r.json(body)
}

// Event renames the object of a watch event.
func (r Rename) Event(format Format, event []byte) ([]byte, error) {
	if format == Protobuf {
		event, err := editField(format.Unframe(event), r.proto, eventObject, extensionRaw)
		return frame(event), err
	}
	var parts struct {
		Type   string          `json:"type"`
		Object json.RawMessage `json:"object"`
	}
	err := json.Unmarshal(event, &parts)
	if err != nil {
		return nil, err
	}
	if parts.Object, err = r.json(parts.Object); err != nil {
		return nil, err
	}
	event, err = json.Marshal(parts)
	return append(event, '\n'), err
}

func (r Rename) status(status *metav1.Status) {
	status.Message = strings.ReplaceAll(status.Message, strconv.Quote(r.From.Name), strconv.Quote(r.To.Name))
	if status.Details != nil && status.Details.Name == r.From.Name {
		status.Details.Name = r.To.Name
	}
}

func (r Rename) proto(encoded []byte) ([]byte, error) {
	unknown, err := envelope(encoded)
	if err != nil {
		return nil, err
	}
	kind, err := field(unknown, unknownType, typeKind)
	if err != nil {
		return nil, err
	}
	switch {
	case string(kind) == "Status":
		unknown, err = editField(unknown, r.protoStatus, unknownRaw)
	case strings.HasSuffix(string(kind), "List"):
		unknown, err = editField(unknown, r.protoMeta, unknownRaw, listItems, objectMetadata)
	default:
		unknown, err = editField(unknown, r.protoMeta, unknownRaw, objectMetadata)
	}
	return slices.Concat(magic, unknown), err
}

func (r Rename) protoStatus(raw []byte) ([]byte, error) {
	var status metav1.Status
	if err := status.Unmarshal(raw); err != nil {
		return nil, err
	}
	r.status(&status)
	return status.Marshal()
}

func (r Rename) protoMeta(meta []byte) ([]byte, error) {
	meta, err := swapField(meta, metaName, r.From.Name, r.To.Name)
	if err != nil {
		return nil, err
	}
	return swapField(meta, metaNamespace, r.From.Namespace, r.To.Namespace)
}

func swapField(msg []byte, num protowire.Number, from, to string) ([]byte, error) {
	return editField(msg, func(value []byte) ([]byte, error) {
		if string(value) == from {
			return []byte(to), nil
		}
		return value, nil
	}, num)
}

func (r Rename) json(text []byte) ([]byte, error) {
	return editMembers(text, func(object members) error {
		if object.text("kind") == "Status" {
			return r.jsonStatus(object)
		}
		if err := object.edit("items", func(items []byte) ([]byte, error) { return editElements(items, r.json) }); err != nil {
			return err
		}
		if err := object.edit("rows", func(rows []byte) ([]byte, error) { return editElements(rows, r.jsonRow) }); err != nil {
			return err
		}
		return object.edit("metadata", r.jsonMeta)
	})
}

func (r Rename) jsonStatus(object members) error {
	if message := object.text("message"); message != "" {
		status := metav1.Status{Message: message}
		r.status(&status)
		object.swap("message", message, status.Message)
	}
	return object.edit("details", r.jsonMeta)
}

func (r Rename) jsonMeta(text []byte) ([]byte, error) {
	return editMembers(text, func(meta members) error {
		meta.swap("name", r.From.Name, r.To.Name)
		meta.swap("namespace", r.From.Namespace, r.To.Namespace)
		return nil
	})
}

func (r Rename) jsonRow(text []byte) ([]byte, error) {
	return editMembers(text, func(row members) error {
		err := row.edit("cells", func(cells []byte) ([]byte, error) {
			return editElements(cells, func(cell []byte) ([]byte, error) { return swapText(cell, r.From.Name, r.To.Name), nil })
		})
		if err != nil {
			return err
		}
		return row.edit("object", r.json)
	})
}

func (r Rename) jsonPatchOperation(text []byte) ([]byte, error) {
	return editMembers(text, func(operation members) error {
		switch operation.text("path") {
		case "":
			return operation.edit("value", r.json)
		case "/metadata":
			return operation.edit("value", r.jsonMeta)
		case "/metadata/name":
			operation.swap("value", r.From.Name, r.To.Name)
		case "/metadata/namespace":
			operation.swap("value", r.From.Namespace, r.To.Namespace)
		}
		return nil
	})
}

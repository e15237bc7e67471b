package wire

import (
	"bytes"
	"iter"

	"google.golang.org/protobuf/encoding/protowire"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
)

// magic begins every object in Kubernetes' protobuf encoding. A runtime.Unknown follows it.
var magic = []byte("k8s\x00")

// Field numbers, which are the same for every built-in type.
const (
	unknownType protowire.Number = 1 // runtime.Unknown
	unknownRaw  protowire.Number = 2
	typeKind    protowire.Number = 2 // runtime.TypeMeta

	objectMetadata protowire.Number = 1 // any object or list
	listItems      protowire.Number = 2

	metaName      protowire.Number = 1 // ObjectMeta
	metaNamespace protowire.Number = 3

	listContinue  protowire.Number = 3 // ListMeta
	listRemaining protowire.Number = 4

	eventType    protowire.Number = 1 // WatchEvent
	eventObject  protowire.Number = 2
	extensionRaw protowire.Number = 1 // runtime.RawExtension

	// unused is a field that lists and their metadata lack, so decoders skip it. Its tag takes one byte, like those it replaces.
	unused protowire.Number = 15
)

// nextField splits off the first field of a message. Only a length-delimited field has a payload.
func nextField(msg []byte) (num protowire.Number, payload, rest []byte, err error) {
	num, typ, n := protowire.ConsumeTag(msg)
	if n < 0 {
		return 0, nil, nil, errMalformed
	}
	msg = msg[n:]
	if typ == protowire.BytesType {
		payload, n = protowire.ConsumeBytes(msg)
	} else {
		n = protowire.ConsumeFieldValue(num, typ, msg)
	}
	if n < 0 {
		return 0, nil, nil, errMalformed
	}
	return num, payload, msg[n:], nil
}

// Fields yields a message's fields, for as far as it can be read: the payload of one that has a length, or else its encoded value.
func Fields(msg []byte) iter.Seq2[protowire.Number, []byte] {
	return func(yield func(protowire.Number, []byte) bool) {
		for len(msg) > 0 {
			num, value, rest, err := nextField(msg)
			if err != nil {
				return
			}
			if value == nil {
				_, _, tag := protowire.ConsumeTag(msg)
				value = msg[tag : len(msg)-len(rest)]
			}
			if msg = rest; !yield(num, value) {
				return
			}
		}
	}
}

// field follows a path of fields into nested messages. The result is empty if one of them is absent.
func field(msg []byte, path ...protowire.Number) ([]byte, error) {
	for _, want := range path {
		var found []byte
		for len(msg) > 0 {
			num, payload, rest, err := nextField(msg)
			if err != nil {
				return nil, err
			}
			if msg = rest; num == want {
				found = payload
				break
			}
		}
		msg = found
	}
	return msg, nil
}

// editField returns a copy of msg in which edit has replaced each payload at the end of path.
func editField(msg []byte, edit func([]byte) ([]byte, error), path ...protowire.Number) ([]byte, error) {
	if len(path) == 0 {
		return edit(msg)
	}
	var out []byte
	for len(msg) > 0 {
		num, payload, rest, err := nextField(msg)
		if err != nil {
			return nil, err
		}
		if num != path[0] || payload == nil {
			out = append(out, msg[:len(msg)-len(rest)]...)
		} else if payload, err = editField(payload, edit, path[1:]...); err == nil {
			out = appendField(out, num, payload)
		} else {
			return nil, err
		}
		msg = rest
	}
	return out, nil
}

func appendField(msg []byte, num protowire.Number, payload []byte) []byte {
	return protowire.AppendBytes(protowire.AppendTag(msg, num, protowire.BytesType), payload)
}

// envelope returns the runtime.Unknown of an encoded object.
func envelope(encoded []byte) ([]byte, error) {
	unknown, ok := bytes.CutPrefix(encoded, magic)
	if !ok {
		return nil, errMalformed
	}
	return unknown, nil
}

// protoIdentity peeks into an object's own message.
func protoIdentity(object []byte) (id identity, err error) {
	meta, err := field(object, objectMetadata)
	if err != nil {
		return id, err
	}
	id.metadata = meta
	if id.name, err = field(meta, metaName); err != nil {
		return id, err
	}
	id.namespace, err = field(meta, metaNamespace)
	return id, err
}

// ProtoType returns the apiVersion and kind of an encoded object, which are empty if they cannot be read.
func ProtoType(encoded []byte) metav1.TypeMeta {
	var t runtime.TypeMeta
	unknown, _ := envelope(encoded)
	raw, _ := field(unknown, unknownType)
	_ = t.Unmarshal(raw)
	return metav1.TypeMeta{APIVersion: t.APIVersion, Kind: t.Kind}
}

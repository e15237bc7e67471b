package wire

import (
	"io"
	"slices"

	"google.golang.org/protobuf/encoding/protowire"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// The field is taken out, never emptied. An update without it leaves the stored one as it is, while an empty entry
// would clear it.
//
// An object that anyone has applied keeps all of its entries. A client that applies reads its own entry to see what it has
// to change, and an update with only some of the entries would drop the others from the stored object.

// StripList copies a list without its objects' managed fields, and tells stripped how many bytes each had.
func StripList(dst io.Writer, src io.Reader, format Format, stripped func(bytes int)) error {
	return (&list{src: source{r: src}, dst: dst, stripped: stripped, format: format}).run()
}

// StripEvent returns a watch event without its object's managed fields.
func StripEvent(format Format, event []byte) ([]byte, error) {
	if format == JSON {
		from, to := findManagedFields(event, "object", "metadata")
		if from == to {
			return event, nil
		}
		return slices.Concat(event[:from], event[to:]), nil
	}
	if typ, err := field(format.Unframe(event), eventType); err != nil || aboutNoObject(typ) {
		return event, err
	}
	edited, err := editField(format.Unframe(event), func(encoded []byte) ([]byte, error) {
		unknown, err := envelope(encoded)
		if err == nil {
			unknown, err = editField(unknown, stripProto, unknownRaw)
		}
		return slices.Concat(magic, unknown), err
	}, eventObject, extensionRaw)
	return frame(edited), err
}

func (l *list) emitJSONObject(object []byte) {
	if l.keep == nil {
		from, to := findManagedFields(object, "metadata")
		l.stripped(to - from)
		l.emit(object[:from])
		object = object[to:]
	}
	l.emit(object)
}

// findManagedFields returns the bytes to cut, one comma included, from the metadata at the end of a path.
func findManagedFields(text []byte, path ...string) (from, to int) {
	c := cursor{b: text}
	for _, member := range path {
		if !c.find(member) {
			return 0, 0
		}
	}
	if !c.enter('{') {
		return 0, 0
	}
	for first := true; ; first = false {
		if from = c.i; !c.more('}') {
			return 0, 0
		}
		key := c.key()
		entries := c
		if c.skip(); string(key) != "managedFields" || c.err != nil {
			continue
		}
		for found := entries.enter('['); found && entries.more(']'); entries.skip() {
			if jsonText(entries.b[entries.i:], "operation") == string(metav1.ManagedFieldsOperationApply) {
				return 0, 0
			}
		}
		if first && c.peek() == ',' {
			c.i++
		}
		return from, c.i
	}
}

// stripProto takes an object's own message.
func stripProto(object []byte) ([]byte, error) {
	const operation protowire.Number = 2
	return editField(object, func(meta []byte) (kept []byte, err error) {
		if protoLookup(meta, metaManagedFields, operation, string(metav1.ManagedFieldsOperationApply), operation) != "" {
			return meta, nil
		}
		for len(meta) > 0 {
			number, _, rest, err := nextField(meta)
			if err != nil {
				return nil, err
			}
			if number != metaManagedFields {
				kept = append(kept, meta[:len(meta)-len(rest)]...)
			}
			meta = rest
		}
		return kept, nil
	}, objectMetadata)
}

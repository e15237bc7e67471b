package wire

import (
	"slices"
	"strconv"

	"google.golang.org/protobuf/encoding/protowire"
	"k8s.io/apimachinery/pkg/watch"
)

// Item is one object of a list or a watch. Its strings are views of a buffer, valid only while Keep runs.
type Item struct {
	Namespace, Name string
	// Event is "" in a list.
	Event watch.EventType

	format Format
	// metadata is read only when asked. In JSON it may go on past the metadata's end.
	metadata []byte
}

// Verdict says what becomes of an Item.
type Verdict int

// The verdicts. The last three change an event's type, and are for watches only.
const (
	Drop Verdict = iota
	Pass
	PassAsAdded
	PassAsModified
	PassAsDeleted
)

// Keep judges an object.
type Keep func(Item) Verdict

// More field numbers of ObjectMeta, of a map's entry and of an OwnerReference.
const (
	metaGeneration, metaManagedFields                    protowire.Number = 7, 17
	metaVersion, metaLabels, metaAnnotations, metaOwners protowire.Number = 6, 11, 12, 13
	entryKey, entryValue                                 protowire.Number = 1, 2
	ownerKind, ownerName, ownerVersion                   protowire.Number = 1, 3, 5
)

// Peek returns the object in a response's body, which it does not copy. The Item has no name if there is none to be read.
func Peek(contentType string, body []byte) Item {
	var id identity
	format := JSON
	if mediaType(contentType) == protobufType {
		unknown, _ := envelope(body)
		object, _ := field(unknown, unknownRaw)
		id, _ = protoIdentity(object)
		format = Protobuf
	} else if _, text, err := Normalize(contentType, body); err == nil {
		id = (&cursor{b: text}).object(false)
	}
	return Item{Namespace: borrow(id.namespace), Name: borrow(id.name), format: format, metadata: id.metadata}
}

// Version returns the resourceVersion as a number, or 0.
func (i Item) Version() uint64 {
	version, _ := strconv.ParseUint(i.ResourceVersion(), 10, 64)
	return version
}

// ResourceVersion returns the object's.
func (i Item) ResourceVersion() string {
	if i.format == Protobuf {
		version, _ := field(i.metadata, metaVersion) // The message has been read up to the name, and is whole.
		return borrow(version)
	}
	return jsonText(i.metadata, "resourceVersion")
}

// Generation returns the object's, or 0.
func (i Item) Generation() int64 {
	if i.format == JSON {
		return jsonInteger(i.metadata, "generation")
	}
	for number, value := range Fields(i.metadata) {
		if number == metaGeneration {
			generation, _ := protowire.ConsumeVarint(value)
			return int64(generation)
		}
	}
	return 0
}

// Label returns a label's value, or "".
func (i Item) Label(key string) string { return i.entry("labels", metaLabels, key) }

// Annotation returns an annotation's value, or "".
func (i Item) Annotation(key string) string { return i.entry("annotations", metaAnnotations, key) }

func (i Item) entry(member string, number protowire.Number, key string) string {
	if i.format == Protobuf {
		return protoLookup(i.metadata, number, entryKey, key, entryValue)
	}
	return jsonText(i.metadata, member, key)
}

// Owner returns the name in the first owner reference of a kind, or "".
func (i Item) Owner(kind string) string {
	if i.format == Protobuf {
		return protoLookup(i.metadata, metaOwners, ownerKind, kind, ownerName)
	}
	c := cursor{b: i.metadata}
	if c.find("ownerReferences") && c.enter('[') {
		for c.more(']') {
			if owner := c.b[c.i:]; jsonText(owner, "kind") == kind {
				return jsonText(owner, "name")
			}
			c.skip()
		}
	}
	return ""
}

// FirstOwner returns the apiVersion and name in the first owner reference, if there is one.
func (i Item) FirstOwner() (apiVersion, name string) {
	if i.format == Protobuf {
		version, _ := field(i.metadata, metaOwners, ownerVersion) // What cannot be read is no owner.
		owner, _ := field(i.metadata, metaOwners, ownerName)
		return borrow(version), borrow(owner)
	}
	if c := (cursor{b: i.metadata}); c.find("ownerReferences") && c.enter('[') && c.more(']') {
		return jsonText(c.b[c.i:], "apiVersion"), jsonText(c.b[c.i:], "name")
	}
	return "", ""
}

// Lacks reports whether the object has no status condition of a type that is True for its generation. It is false for
// protobuf, in which a status cannot be read without its schema.
func (i Item) Lacks(condition string) bool {
	if i.format == Protobuf {
		return false
	}
	// The apiserver writes the status after the metadata.
	c := cursor{b: i.metadata}
	for c.skip(); c.more('}'); c.skip() {
		if string(c.key()) != "status" {
			continue
		}
		for found := c.find("conditions") && c.enter('['); found && c.more(']'); c.skip() {
			if entry := c.b[c.i:]; jsonText(entry, "type") == condition {
				observed := jsonInteger(entry, "observedGeneration")
				return jsonText(entry, "status") != "True" || observed > 0 && observed < i.Generation()
			}
		}
		break
	}
	return true
}

func jsonInteger(object []byte, member string) int64 {
	c := cursor{b: object}
	if !c.find(member) {
		return 0
	}
	start := c.i
	c.skip()
	value, _ := strconv.ParseInt(borrow(c.b[start:c.i]), 10, 64)
	return value
}

// jsonText follows a path of members to a string.
func jsonText(object []byte, path ...string) string {
	c := cursor{b: object}
	for _, member := range path {
		if !c.find(member) {
			return ""
		}
	}
	return borrow(c.text())
}

// protoLookup finds, among a repeated field's messages, the first in which one field has a value, and returns another.
func protoLookup(msg []byte, repeated, match protowire.Number, value string, want protowire.Number) string {
	for number, payload := range Fields(msg) {
		if number != repeated {
			continue
		}
		if found, _ := field(payload, match); string(found) == value {
			wanted, _ := field(payload, want)
			return borrow(wanted)
		}
	}
	return ""
}

// withType returns a copy of an event with another type.
func withType(format Format, event []byte, typ watch.EventType) ([]byte, error) {
	if format == Protobuf {
		edited, err := editField(format.Unframe(event), func([]byte) ([]byte, error) { return []byte(typ), nil }, eventType)
		return frame(edited), err
	}
	c := cursor{b: event}
	if !c.find("type") {
		return nil, errMalformed
	}
	start := c.i
	c.skip()
	return slices.Concat(event[:start], []byte(`"`+typ+`"`), event[c.i:]), c.err
}

package wire

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"errors"
	"io"
	"slices"
	"strconv"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
)

// lengthPrefix is the size of the big-endian length before each protobuf event.
const lengthPrefix = 4

// Events splits a watch into events. A JSON event is a line, and a protobuf event has its length before it.
type Events struct {
	src    source
	format Format
}

// NewEvents reads the events of r.
func NewEvents(format Format, r io.Reader) *Events {
	idle := make([]byte, idleBuffer)
	return &Events{src: source{r: r, buf: idle, idle: idle}, format: format}
}

// Next returns one whole event with its framing, valid until the next call. The error is io.EOF only if the
// stream ended between two events.
func (e *Events) Next() ([]byte, error) {
	for searched := 0; ; {
		pending, size := e.src.pending(), 0
		if e.format == JSON {
			if n := bytes.IndexByte(pending[searched:], '\n'); n >= 0 {
				size = searched + n + 1
			}
			searched = len(pending)
		} else if len(pending) >= lengthPrefix {
			size = lengthPrefix + int(min(binary.BigEndian.Uint32(pending), maxObject))
		}
		if size > 0 {
			return e.src.take(size)
		}
		if err := e.src.read(); err != nil {
			if len(pending) > 0 {
				err = unexpected(err)
			}
			return nil, err
		}
	}
}

// Unframe returns an event as a WebSocket message carries it.
func (f Format) Unframe(event []byte) []byte {
	if f == Protobuf && len(event) >= lengthPrefix {
		return event[lengthPrefix:]
	}
	return event
}

func frame(event []byte) []byte {
	return append(binary.BigEndian.AppendUint32(nil, uint32(len(event))), event...)
}

// ErrorEvent returns the ERROR event that carries status.
func (f Format) ErrorEvent(status *metav1.Status) ([]byte, error) {
	if f == JSON {
		object, err := json.Marshal(status)
		return slices.Concat([]byte(`{"type":"ERROR","object":`), object, []byte("}\n")), err
	}
	raw, err := status.Marshal()
	if err != nil {
		return nil, err
	}
	unknown, err := (&runtime.Unknown{TypeMeta: runtime.TypeMeta{APIVersion: "v1", Kind: "Status"}, Raw: raw}).Marshal()
	if err != nil {
		return nil, err
	}
	event, err := (&metav1.WatchEvent{Type: "ERROR", Object: runtime.RawExtension{Raw: slices.Concat(magic, unknown)}}).Marshal()
	return frame(event), err
}

// EventFilter filters the events of one watch. Bookmarks and errors always pass.
type EventFilter struct {
	Keep Keep
	// Table says that the watch may be of a Table. Only its first event names the columns, so if that one is
	// dropped they are moved to the next.
	Table bool
	// Bookmark, unless nil, is called with the resourceVersion of each one.
	Bookmark func(version uint64)

	columns []byte
	begun   bool
}

// Filter returns the event to send in place of the given one, or nil for none.
func (f *EventFilter) Filter(format Format, event []byte) ([]byte, error) {
	peek := peekJSONEvent
	if format == Protobuf {
		peek = peekProtoEvent
	}
	typ, id, err := peek(event)
	verdict := Pass
	if err == nil && !aboutNoObject(typ) {
		verdict, err = id.judged(f.Keep, format, typ)
	} else if f.Bookmark != nil && string(typ) == string(watch.Bookmark) {
		f.Bookmark(eventVersion(format, event))
	}
	switch verdict {
	case PassAsAdded:
		event, err = withType(format, event, watch.Added)
	case PassAsModified:
		event, err = withType(format, event, watch.Modified)
	case PassAsDeleted:
		event, err = withType(format, event, watch.Deleted)
	}
	if err != nil {
		return nil, err
	}
	kept := verdict != Drop
	if f.Table && format == JSON && !f.begun {
		event = f.moveColumns(event, kept)
	}
	if !kept {
		return nil, nil
	}
	return event, nil
}

func (f *EventFilter) moveColumns(event []byte, kept bool) []byte {
	c := cursor{b: event}
	if !c.find("object") || !c.find("columnDefinitions") {
		return event
	}
	start := c.i
	if c.skip(); c.err != nil {
		return event
	}
	if f.columns == nil {
		f.columns = slices.Clone(event[start:c.i])
	}
	if !kept {
		return event
	}
	f.begun = true
	return slices.Concat(event[:start], f.columns, event[c.i:])
}

// eventVersion returns the resourceVersion of an event's object, or 0.
func eventVersion(format Format, event []byte) uint64 {
	if format == Protobuf {
		object, _ := field(format.Unframe(event), eventObject, extensionRaw)
		return Peek(protobufType, object).Version()
	}
	version, _ := strconv.ParseUint(jsonText(event, "object", "metadata", "resourceVersion"), 10, 64)
	return version
}

func aboutNoObject(eventType []byte) bool {
	return string(eventType) == "BOOKMARK" || string(eventType) == "ERROR"
}

func peekJSONEvent(event []byte) (typ []byte, id identity, err error) {
	c := cursor{b: event}
	if c.expect('{'); c.err == nil {
		for c.more('}') {
			switch string(c.key()) {
			case "type":
				if typ = c.text(); aboutNoObject(typ) {
					return typ, id, nil
				}
			case "object":
				if id = c.object(typ == nil); typ != nil {
					return typ, id, c.err
				}
			default:
				c.skip()
			}
		}
	}
	if errors.Is(c.err, errShort) {
		return typ, id, errMalformed
	}
	return typ, id, c.err
}

func peekProtoEvent(event []byte) (typ []byte, id identity, err error) {
	event = Protobuf.Unframe(event)
	typ, err = field(event, eventType)
	if err != nil || aboutNoObject(typ) {
		return typ, id, err
	}
	object, err := field(event, eventObject, extensionRaw)
	if err != nil {
		return typ, id, err
	}
	if object, err = envelope(object); err != nil {
		return typ, id, err
	}
	if object, err = field(object, unknownRaw); err != nil {
		return typ, id, err
	}
	id, err = protoIdentity(object)
	return typ, id, err
}

// Package wire reads and edits the Kubernetes API's encodings without knowing any object's type.
//
// Lists and watches are filtered as they stream by: the filter peeks at each object's name and namespace, and its key if asked,
// decodes nothing else, and holds one object at a time. What it cannot understand is an error, never output.
package wire

import (
	"errors"
	"fmt"
	"strings"
	"unsafe"

	"k8s.io/apimachinery/pkg/watch"
)

// Format is an encoding that this package can filter.
type Format int

// The formats.
const (
	JSON Format = iota
	Protobuf
)

const (
	jsonType     = "application/json"
	protobufType = "application/vnd.kubernetes.protobuf"

	// maxObject bounds one object or event. etcd stores 1.5 MiB by default, which JSON escapes can make six times that.
	maxObject = 64 << 20
)

var (
	errMalformed = errors.New("malformed data")
	errNameless  = errors.New("an object has no name, so its shard is unknown")
	errTooLarge  = fmt.Errorf("an object is larger than %d MiB", maxObject>>20)
)

// identity is an object's name, namespace and metadata, still in the buffer that it was read into.
type identity struct{ namespace, name, metadata []byte }

func (id identity) judged(keep Keep, format Format, event []byte) (Verdict, error) {
	if len(id.name) == 0 {
		return Drop, errNameless
	}
	return keep(Item{Namespace: borrow(id.namespace), Name: borrow(id.name), Event: watch.EventType(borrow(event)), format: format, metadata: id.metadata}), nil
}

func borrow(b []byte) string { return unsafe.String(unsafe.SliceData(b), len(b)) }

// FormatOf returns the format that a Content-Type names.
func FormatOf(contentType string) (Format, error) {
	switch mediaType(contentType) {
	case jsonType:
		return JSON, nil
	case protobufType:
		return Protobuf, nil
	}
	return 0, fmt.Errorf("the encoding %q is neither JSON nor protobuf", contentType)
}

// ContentType is that of an object or a list in this format.
func (f Format) ContentType() string {
	if f == Protobuf {
		return protobufType
	}
	return jsonType
}

// WatchContentType is the Content-Type of a watch in this format.
func (f Format) WatchContentType() string {
	if f == Protobuf {
		return protobufType + ";stream=watch"
	}
	return jsonType
}

// Negotiate narrows an Accept header to the formats that can be filtered. Any other choice, such as CBOR or
// YAML, becomes JSON with the same parameters, so a request for a Table or for metadata only stays one.
func Negotiate(accept string) string {
	if accept == "" {
		return jsonType
	}
	choices := strings.Split(accept, ",")
	for i, choice := range choices {
		if _, err := FormatOf(choice); err == nil {
			continue
		}
		choices[i] = jsonType
		if _, params, ok := strings.Cut(choice, ";"); ok {
			choices[i] += ";" + params
		}
	}
	return strings.Join(choices, ",")
}

func mediaType(contentType string) string {
	name, _, _ := strings.Cut(contentType, ";")
	return strings.ToLower(strings.TrimSpace(name))
}

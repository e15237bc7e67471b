// Package diff finds the fields in which two versions of an object differ.
package diff

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	"ctrlmesh.dev/ctrlmesh/internal/preview"
)

// maxValue is how much of a value is shown.
const maxValue = 200

// bookkeeping differs without meaning anything. The items of a list lack kind and apiVersion.
var bookkeeping = []string{
	"kind", "apiVersion", "metadata.managedFields", "metadata.resourceVersion", "metadata.generation", "metadata.uid", "metadata.creationTimestamp",
}

// Field is one difference.
type Field struct {
	// Path is as in "spec.containers[name=app].image".
	Path string
	// Old and New are JSON, or "" where the field is absent.
	Old, New string
}

type members = map[string]json.RawMessage

// Fields compares two objects in JSON, either of which may be nil.
func Fields(old, updated []byte) (fields []Field) {
	var walk func(path string, old, updated json.RawMessage)
	walk = func(path string, old, updated json.RawMessage) {
		if bytes.Equal(old, updated) || slices.Contains(bookkeeping, path) {
			return
		}
		before, after, ok := children(old, updated)
		found := len(fields)
		keys := slices.AppendSeq(slices.Collect(maps.Keys(before)), maps.Keys(after))
		slices.Sort(keys)
		for _, key := range slices.Compact(keys) {
			walk(strings.TrimPrefix(path+key, "."), before[key], after[key])
		}
		// What has the same parts, and is a list, differs in their order.
		if reordered := ok && len(fields) == found && bytes.HasPrefix(old, []byte("[")); !ok || reordered {
			if was, is := compact(old), compact(updated); was != is {
				fields = append(fields, Field{path, was, is})
			}
		}
	}
	walk("", old, updated)
	return fields
}

// children splits two values into parts that can be compared one by one, each under the end of its path. An absent value
// has no parts.
func children(old, updated json.RawMessage) (before, after members, ok bool) {
	before, okBefore := parts(old)
	after, okAfter := parts(updated)
	if sameKind := len(old) == 0 || len(updated) == 0 || old[0] == updated[0]; !okBefore || !okAfter || !sameKind || len(before)+len(after) == 0 {
		return nil, nil, false
	}
	return before, after, true
}

// parts returns an object's members, or the elements of a list that each have a name or a type of their own.
func parts(value json.RawMessage) (members, bool) {
	found := members{}
	var object members
	if value == nil || json.Unmarshal(value, &object) == nil {
		for key, member := range object {
			found["."+key] = member
		}
		return found, true
	}
	var elements []json.RawMessage
	if json.Unmarshal(value, &elements) != nil {
		return nil, false
	}
	for _, element := range elements {
		var id struct{ Name, Type string }
		if json.Unmarshal(element, &id) != nil || id.Name+id.Type == "" {
			return nil, false
		}
		if id.Name != "" {
			found["[name="+id.Name+"]"] = element
		} else {
			found["[type="+id.Type+"]"] = element
		}
	}
	return found, len(found) == len(elements)
}

func compact(value json.RawMessage) string {
	var text bytes.Buffer
	_ = json.Compact(&text, value) // An absent value gives "".
	return text.String()
}

// Shown returns a field's values as a person may see them: cut short around their first difference. Of a Secret only
// the labels are shown, since annotations often repeat the data.
func (f Field) Shown(secret bool) (old, updated string) {
	hide := secret && !strings.HasPrefix(f.Path, "metadata.labels")
	return show(f.Old, f.New, hide), show(f.New, f.Old, hide)
}

func show(value, other string, hide bool) string {
	if hide && value != "" {
		return preview.Hidden
	}
	same := 0
	for same < min(len(value), len(other)) && value[same] == other[same] {
		same++
	}
	if same > maxValue/2 && max(len(value), len(other)) > maxValue {
		value = "…" + strings.ToValidUTF8(value[same-maxValue/4:], "")
	}
	if short := fmt.Sprintf("%.*s", maxValue, value); short != value {
		return short + "…"
	}
	return value
}

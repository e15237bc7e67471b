package dryrun

import (
	"bytes"
	"crypto/sha256"
	"encoding/hex"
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
var bookkeeping = []string{"kind", "apiVersion", "metadata.managedFields", "metadata.resourceVersion", "metadata.generation"}

type members = map[string]json.RawMessage

// diff lists the fields in which two objects differ. Of a Secret it shows only labels, since annotations often repeat the data.
func (c *Copy) diff(old, updated []byte, secret bool) ([]preview.Field, error) {
	if !json.Valid(old) || !json.Valid(updated) {
		return nil, fmt.Errorf("the apiserver's answer is not JSON")
	}
	var fields []preview.Field
	var walk func(path string, old, updated json.RawMessage)
	walk = func(path string, old, updated json.RawMessage) {
		if bytes.Equal(old, updated) || slices.Contains(bookkeeping, path) {
			return
		}
		before, after, ok := children(old, updated)
		if !ok {
			hide := secret && !strings.HasPrefix(path, "metadata.labels")
			if was, is := compact(old), compact(updated); was != is {
				digest := sha256.Sum256([]byte(c.spec.Key + preview.Mask(is, c.pod)))
				was, is = show(was, is, hide), show(is, was, hide)
				fields = append(fields, preview.Field{Path: path, Old: was, New: is, Digest: hex.EncodeToString(digest[:8])})
			}
			return
		}
		keys := slices.AppendSeq(slices.Collect(maps.Keys(before)), maps.Keys(after))
		slices.Sort(keys)
		for _, key := range slices.Compact(keys) {
			walk(strings.TrimPrefix(path+key, "."), before[key], after[key])
		}
	}
	walk("", old, updated)
	return fields, nil
}

// children splits two values into parts that can be compared one by one, each under the end of its path. An absent value
// has no parts.
func children(old, updated json.RawMessage) (before, after members, ok bool) {
	before, okBefore := parts(old)
	after, okAfter := parts(updated)
	sameKind := old == nil || updated == nil || old[0] == updated[0]
	return before, after, okBefore && okAfter && sameKind && len(before)+len(after) > 0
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

// show cuts a value short around the first place in which it differs from the other.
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
	return shorten(value)
}

func shorten(text string) string {
	if short := fmt.Sprintf("%.*s", maxValue, text); short != text {
		return short + "…"
	}
	return text
}

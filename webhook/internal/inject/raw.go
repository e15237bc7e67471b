package inject

import (
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strconv"
	"strings"

	"gomodules.xyz/jsonpatch/v2"
	"k8s.io/apimachinery/pkg/runtime"
)

// object is a JSON object. The pod is edited in this form, and Go structs are only read from it or
// added to it, so fields newer than this build survive.
type object = map[string]any

func text(o object, key string) string {
	value, _ := o[key].(string)
	return value
}

// child returns the object under key, or nil.
func child(o object, key string) object {
	value, _ := o[key].(object)
	return value
}

// ensureChild returns the object under key, and adds it if it is missing.
func ensureChild(o object, key string) object {
	if child(o, key) == nil {
		o[key] = object{}
	}
	return child(o, key)
}

// items returns the objects in the list under key. They are shared with o, but the slice is not.
func items(o object, key string) []object {
	list, _ := o[key].([]any)
	var found []object
	for _, item := range list {
		if item, ok := item.(object); ok {
			found = append(found, item)
		}
	}
	return found
}

func setItems(o object, key string, objects []object) {
	if len(objects) == 0 {
		delete(o, key)
		return
	}
	list := make([]any, len(objects))
	for i, item := range objects {
		list[i] = item
	}
	o[key] = list
}

func appendItems(o object, key string, more ...object) {
	setItems(o, key, append(items(o, key), more...))
}

func named(names ...string) func(object) bool {
	return func(o object) bool { return slices.Contains(names, text(o, "name")) }
}

func find(objects []object, name string) object {
	if i := slices.IndexFunc(objects, named(name)); i >= 0 {
		return objects[i]
	}
	return nil
}

func toObjects[T any](values []T) ([]object, error) {
	objects := make([]object, len(values))
	for i := range values {
		var err error
		if objects[i], err = runtime.DefaultUnstructuredConverter.ToUnstructured(&values[i]); err != nil {
			return nil, fmt.Errorf("encode a %T: %w", values[i], err)
		}
	}
	return objects, nil
}

var pointerEscaper = strings.NewReplacer("~", "~0", "/", "~1")

// diff returns the JSON patch from before to after. Unlike a general differ it aligns lists by
// name, so that an insertion is one "add" rather than a rewrite of all that follows.
func diff(path string, before, after any) []jsonpatch.Operation {
	if reflect.DeepEqual(before, after) {
		return nil
	}
	switch before := before.(type) {
	case object:
		if after, ok := after.(object); ok {
			return diffObjects(path, before, after)
		}
	case []any:
		if after, ok := after.([]any); ok {
			return diffLists(path, before, after)
		}
	}
	return []jsonpatch.Operation{jsonpatch.NewOperation("replace", path, after)}
}

func diffObjects(path string, before, after object) (patch []jsonpatch.Operation) {
	for _, key := range slices.Sorted(maps.Keys(before)) {
		if _, kept := after[key]; !kept {
			patch = append(patch, jsonpatch.NewOperation("remove", path+"/"+pointerEscaper.Replace(key), nil))
		}
	}
	for _, key := range slices.Sorted(maps.Keys(after)) {
		at := path + "/" + pointerEscaper.Replace(key)
		if old, had := before[key]; had {
			patch = append(patch, diff(at, old, after[key])...)
		} else {
			patch = append(patch, jsonpatch.NewOperation("add", at, after[key]))
		}
	}
	return patch
}

func diffLists(path string, before, after []any) (patch []jsonpatch.Operation) {
	for i := 0; i < len(after) || len(before) > 0; {
		at := path + "/" + strconv.Itoa(i)
		switch {
		case len(before) > 0 && !slices.ContainsFunc(after[i:], func(item any) bool { return sameItem(before[0], item) }):
			patch = append(patch, jsonpatch.NewOperation("remove", at, nil))
			before = before[1:]
		case len(before) > 0 && sameItem(before[0], after[i]):
			patch = append(patch, diff(at, before[0], after[i])...)
			before, i = before[1:], i+1
		default:
			patch = append(patch, jsonpatch.NewOperation("add", at, after[i]))
			i++
		}
	}
	return patch
}

func sameItem(a, b any) bool {
	first, _ := a.(object)
	second, _ := b.(object)
	if name := text(first, "name"); name != "" {
		return name == text(second, "name")
	}
	return reflect.DeepEqual(a, b)
}

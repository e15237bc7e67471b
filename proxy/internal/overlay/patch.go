package overlay

import (
	"cmp"
	"errors"
	"maps"
	"reflect"
	"slices"
	"strings"

	jsonpatch "github.com/evanphx/json-patch/v5"
	"k8s.io/apimachinery/pkg/types"
)

// mergeKeys names the lists of the built-in kinds that a strategic merge patch merges, and the fields that may tell their
// elements apart. The library that knows this needs every kind's Go type, which the sidecar is kept free of.
var mergeKeys = map[string][]string{
	"containers": {"name"}, "initContainers": {"name"}, "ephemeralContainers": {"name"}, "env": {"name"}, "volumes": {"name"},
	"imagePullSecrets": {"name"}, "secrets": {"name"}, "webhooks": {"name"}, "resourceClaims": {"name"}, "schedulingGates": {"name"},
	"ports": {"containerPort", "port"}, "volumeMounts": {"mountPath"}, "volumeDevices": {"devicePath"}, "hostAliases": {"ip"},
	"topologySpreadConstraints": {"topologyKey"}, "conditions": {"type"}, "ownerReferences": {"uid"}, "finalizers": {},
}

// patch applies a patch in JSON. A server-side apply is merged in, and removes nothing.
func patch(current *object, contentType string, body []byte) (patched *object, err error) {
	var text []byte
	switch mediaType, _, _ := strings.Cut(contentType, ";"); types.PatchType(mediaType) {
	case types.JSONPatchType:
		var operations jsonpatch.Patch
		if operations, err = jsonpatch.DecodePatch(body); err == nil {
			text, err = operations.Apply(encode(current))
		}
	case types.MergePatchType:
		text, err = jsonpatch.MergePatch(encode(current), body)
	default:
		if changes := decode(body); changes != nil {
			text = encode(&object{Object: mergeFields(current.DeepCopy().Object, changes.Object)})
		}
	}
	if patched = decode(text); patched == nil {
		return nil, cmp.Or(err, errors.New("the patch does not give an object"))
	}
	return patched, nil
}

// carry returns onto with the changes that lead from one object to another.
func carry(from, to, onto *object) *object {
	changes, _ := jsonpatch.CreateMergePatch(encode(from), encode(to)) // Both are objects,
	carried, _ := jsonpatch.MergePatch(encode(onto), changes)          // and so is this.
	return decode(carried)
}

func mergeFields(fields, changes map[string]any) map[string]any {
	if fields == nil || changes["$patch"] == "replace" {
		fields = map[string]any{}
	}
	if retained, given := changes["$retainKeys"].([]any); given {
		maps.DeleteFunc(fields, func(key string, _ any) bool { return !slices.Contains(retained, any(key)) })
	}
	for key, value := range changes {
		members, isObject := value.(map[string]any)
		elements, isList := value.([]any)
		_, merges := mergeKeys[key]
		switch list, removes := strings.CutPrefix(key, "$deleteFromPrimitiveList/"); {
		case removes:
			existing, _ := fields[list].([]any)
			fields[list] = slices.DeleteFunc(existing, func(element any) bool { return indexIn(elements, list, element) >= 0 })
		case strings.HasPrefix(key, "$"):
		case value == nil || members["$patch"] == "delete":
			delete(fields, key)
		case isObject:
			existing, _ := fields[key].(map[string]any)
			fields[key] = mergeFields(existing, members)
		case isList && merges:
			existing, _ := fields[key].([]any)
			order, _ := changes["$setElementOrder/"+key].([]any)
			fields[key] = mergeElements(key, existing, elements, order)
		default:
			fields[key] = value
		}
	}
	return fields
}

func mergeElements(list string, existing, changes, order []any) []any {
	for _, element := range changes {
		members, isObject := element.(map[string]any)
		switch i := indexIn(existing, list, element); {
		case members["$patch"] == "delete" && i >= 0:
			existing = slices.Delete(existing, i, i+1)
		case members["$patch"] != nil:
		case i >= 0 && isObject:
			fields, _ := existing[i].(map[string]any)
			existing[i] = mergeFields(fields, members)
		case i < 0:
			existing = append(existing, element)
		}
	}
	slices.SortStableFunc(existing, func(a, b any) int { return indexIn(order, list, a) - indexIn(order, list, b) })
	return existing
}

func indexIn(elements []any, list string, wanted any) int {
	identity := func(element any) any {
		members, _ := element.(map[string]any)
		for _, key := range mergeKeys[list] {
			if members[key] != nil {
				return members[key]
			}
		}
		return element
	}
	return slices.IndexFunc(elements, func(element any) bool { return reflect.DeepEqual(identity(element), identity(wanted)) })
}

// within returns those of the fields that a shape has too.
func within(fields, shape map[string]any) map[string]any {
	kept := map[string]any{}
	for key, part := range shape {
		below, isObject := fields[key].(map[string]any)
		if parts, hasParts := part.(map[string]any); isObject && hasParts {
			kept[key] = within(below, parts)
		} else if fields[key] != nil {
			kept[key] = fields[key]
		}
	}
	return kept
}

package recorder

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"hash/maphash"
	"slices"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"ctrlmesh.dev/ctrlmesh/proxy/internal/diff"
	"ctrlmesh.dev/ctrlmesh/proxy/internal/objects"
	"ctrlmesh.dev/ctrlmesh/proxy/internal/observe"
)

// change is what one write did to its object. It is dropped with the request.
type change struct {
	fields []diff.Field
	uid    string
	// before and after are hashes of the object without its status.
	before, after uint64
	// otherWriter is the field manager that the write took fields from, or whose object it deleted.
	otherWriter string
}

// changeOf returns nil unless the object was read on both sides of the write, and the second read saw just that write.
func changeOf(r *observe.Request) *change {
	object, _ := r.Object.(*objects.Object)
	if object == nil || object.Comparison == nil {
		return nil
	}
	seen := object.Comparison
	var before, after metav1.PartialObjectMetadata
	_, _ = json.Unmarshal(seen.Before, &before), json.Unmarshal(seen.After, &after) // An absent object has no metadata.
	if !r.IsDelete() && after.ResourceVersion != r.Result.ResourceVersion() {
		return nil
	}
	c := &change{uid: string(after.UID), before: sumWithoutStatus(seen.Before), after: sumWithoutStatus(seen.After)}
	if !r.IsDelete() && !r.Unchanged {
		c.fields = diff.Fields(seen.Before, seen.After)
	}
	for _, was := range before.ManagedFields {
		keptAll := slices.ContainsFunc(after.ManagedFields, func(is metav1.ManagedFieldsEntry) bool { return equality.Semantic.DeepEqual(was, is) })
		if was.Manager != seen.Manager && !keptAll && c.otherWriter == "" {
			c.otherWriter = was.Manager
		}
	}
	return c
}

func inStatus(f diff.Field) bool { return strings.HasPrefix(f.Path+".", "status.") }

func sumWithoutStatus(object []byte) (sum uint64) {
	for _, field := range diff.Fields(nil, object) {
		if !inStatus(field) {
			sum += maphash.Comparable(seed, field)
		}
	}
	return sum
}

// paths returns those of the first few fields.
func (c *change) paths() []string {
	if c == nil {
		return nil
	}
	return pathsOf(c.fields)
}

func pathsOf(fields []diff.Field) (paths []string) {
	for _, field := range fields[:min(len(fields), maxFields)] {
		paths = append(paths, fmt.Sprintf("%.150s", field.Path))
	}
	return paths
}

// nature is what kind of thing a change is, which says what may have asked for it.
type nature int

const (
	// progress changes only the status, or numbers such as replicas. Any event nearby may ask for it, as in a rolling update.
	progress nature = iota
	// content changes anything else. It follows from an owner or a source, but not from the object's own status.
	content
	// reordering shuffles a list, which nothing asks for again and again but an owner.
	reordering
)

func (c *change) nature() (found nature) {
	for _, field := range c.fields {
		_, notNumber := strconv.Atoi(cmp.Or(field.New, field.Old))
		switch {
		case strings.HasPrefix(field.New, "[") && bytes.Equal(slices.Sorted(slices.Values([]byte(field.Old))), slices.Sorted(slices.Values([]byte(field.New)))):
			return reordering
		case !inStatus(field) && notNumber != nil:
			found = content
		}
	}
	return found
}

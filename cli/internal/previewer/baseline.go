package previewer

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"ctrlmesh.dev/ctrlmesh/internal/preview"
)

// baseline is what the controls did. Where they differ, a candidate is compared by shape only.
type baseline struct {
	usual map[findingKey]*usual
	// drawn counts the objects that not every control has, as those with random names, by action, resource and namespace.
	drawn map[findingKey]int
}

type findingKey struct {
	action preview.Action
	object preview.Object
}

func (k findingKey) class() findingKey {
	k.object.Name = ""
	return k
}

type usual struct {
	preview.Finding
	// by has the controls that did it, and fields those that set each path.
	by     map[*Copy]bool
	fields map[string]*usualField
}

type usualField struct {
	preview.Field
	by    map[*Copy]bool
	noisy bool
}

func (c *Copy) mask(text string) string { return preview.Mask(text, c.Pod) }

func (c *Copy) keyOf(f preview.Finding) findingKey {
	f.Name = c.mask(f.Name)
	return findingKey{f.Action, f.Object}
}

func newBaseline(controls []*Copy) *baseline {
	b := &baseline{usual: map[findingKey]*usual{}, drawn: map[findingKey]int{}}
	for _, c := range controls {
		for _, f := range c.Findings {
			u := cmp.Or(b.usual[c.keyOf(f)], &usual{Finding: f, by: map[*Copy]bool{}, fields: map[string]*usualField{}})
			b.usual[c.keyOf(f)], u.by[c] = u, true
			for _, field := range f.Fields {
				known := cmp.Or(u.fields[c.mask(field.Path)], &usualField{Field: field, by: map[*Copy]bool{}})
				// A status tells of times and of pods in too many ways, so there any value counts as the same.
				known.noisy = known.noisy || known.Digest != field.Digest || strings.HasPrefix(field.Path, "status.")
				u.fields[c.mask(field.Path)], known.by[c] = known, true
			}
		}
	}
	for key, u := range b.usual {
		if len(u.by) < len(controls) {
			b.drawn[key.class()]++
		}
	}
	for class := range b.drawn {
		b.drawn[class] = (b.drawn[class] + len(controls) - 1) / len(controls)
	}
	return b
}

// parent is the shape of a path whose last name is random.
func parent(path string) string {
	if i := strings.LastIndex(path, "["); i >= 0 {
		return path[:i]
	}
	return path[:max(0, strings.LastIndex(path, "."))]
}

// unusual returns what is left of a candidate's finding without what the controls do anyway. It uses up b.drawn.
func (b *baseline) unusual(c *Copy, f preview.Finding) (left preview.Finding, found bool) {
	key := c.keyOf(f)
	u := b.usual[key]
	if u == nil {
		b.drawn[key.class()]--
		return f, b.drawn[key.class()] < 0
	}
	shapes := map[string]bool{}
	for path, field := range u.fields {
		shapes[parent(path)] = shapes[parent(path)] || len(field.by) < len(u.by)
	}
	f.Fields = slices.DeleteFunc(slices.Clone(f.Fields), func(field preview.Field) bool {
		known := u.fields[c.mask(field.Path)]
		return known == nil && shapes[parent(c.mask(field.Path))] || known != nil && (known.noisy || known.Digest == field.Digest)
	})
	if !slices.ContainsFunc(f.Fields, func(field preview.Field) bool { return strings.HasPrefix(field.Path, "spec.") }) {
		f.Effects, f.Pods = nil, 0
	}
	f.Message = cmp.Or(f.Message, "today's operator would do that too, but not with these values")
	return f, len(f.Fields) > 0
}

// lacking returns the fields that every control sets, and that a candidate leaves out or sets otherwise.
func (u *usual) lacking(built map[string]string) (fields []preview.Field) {
	for _, path := range slices.Sorted(maps.Keys(u.fields)) {
		field := u.fields[path]
		if digest, set := built[path]; len(field.by) == len(u.by) && field.New != "" && (!set || !field.noisy && digest != field.Digest) {
			fields = append(fields, preview.Field{Path: field.Path, Old: field.New})
		}
	}
	return fields
}

package rules

import (
	"slices"
	"strconv"
	"strings"
)

// View is one shard's part of a layout. Its methods are safe for concurrent use; Reads and Writes neither allocate nor
// keep their arguments.
type View struct {
	Layout *Layout
	Shard  string

	slots slotSet
	// claims are the layout's namespace patterns, in order, less those that make no difference to this shard.
	claims []claim
	byName bool
}

type claim struct {
	pattern string
	own     bool
}

// View returns a shard's part, which is empty if the layout has no such shard.
func (l *Layout) View(shard string) *View {
	v := &View{Layout: l, Shard: shard}
	v.byName = slices.ContainsFunc(l.Resources, func(r Resource) bool { return r.ByName })
	if s := l.Shard(shard); s != nil {
		for _, slot := range s.Slots {
			v.slots.add(int(slot))
		}
	}
	// Going backwards, v.claims always holds what would decide if the pattern at hand were not there.
	for _, s := range slices.Backward(l.Shards) {
		for _, pattern := range slices.Backward(slices.Sorted(slices.Values(s.Namespaces))) {
			if own := s.Name == shard; own || v.mayOwnIn(pattern) {
				v.claims = slices.Insert(v.claims, 0, claim{pattern, own})
			}
		}
	}
	return v
}

// mayOwnIn reports whether the shard may own something in a namespace that matches the pattern.
func (v *View) mayOwnIn(pattern string, except ...claim) bool {
	for _, c := range v.claims {
		if c.own && meets(c.pattern, pattern) && !slices.ContainsFunc(except, func(e claim) bool { return covers(e.pattern, c.pattern) }) {
			return true
		}
		if !c.own && covers(c.pattern, pattern) {
			return false
		}
	}
	if v.byName || isGlob(pattern) {
		return v.slots.len() > 0
	}
	return v.slots.has(Slot(pattern))
}

// claimed reports whether a pattern decides who owns a namespace, and if so whether it is this shard.
func (v *View) claimed(namespace string) (own, decided bool) {
	if namespace != "" {
		for _, c := range v.claims {
			if MatchGlob(c.pattern, namespace) {
				return c.own, true
			}
		}
	}
	return false, false
}

func (v *View) owns(r *Resource, namespace, name string) bool {
	patternText, slotText := r.place(namespace, name)
	if own, decided := v.claimed(patternText); decided {
		return own
	}
	if slotText == "" {
		return v.slots.len() == SlotCount
	}
	return v.slots.has(Slot(slotText))
}

// Reads reports whether an object belongs in the shard's lists and watches. Namespace is "" for a cluster-scoped object.
func (v *View) Reads(r *Resource, namespace, name string) bool {
	return r.ReadAll || v.owns(r, namespace, name) || r.shares(namespace)
}

// Writes reports whether the shard may write an object. With name "" (a deletecollection in one namespace or of a
// cluster-scoped resource, or a create with generateName) it reports whether the shard may write it whatever its name.
func (v *View) Writes(r *Resource, namespace, name string) bool {
	switch {
	case r.Write == WriteAny || r.shares(namespace):
		return true
	case r.Write == WritePrimary:
		return v.Shard == PrimaryShard
	case name == "" && r.Group == "" && r.Resource == "namespaces":
		return v.ownsAll()
	}
	return v.owns(r, namespace, name)
}

func (v *View) ownsAll() bool {
	return v.slots.len() == SlotCount && !slices.ContainsFunc(v.claims, func(c claim) bool { return !c.own })
}

// ReadsAll reports whether Reads is true of every object, so that a response needs no filter.
func (v *View) ReadsAll(r *Resource) bool { return r.ReadAll || v.ownsAll() }

// Selector returns the label requirement to add to a list or watch, or "". It rules out the slots that the shard needs
// nothing from, and so lets unlabelled objects through: the response must still be filtered with Reads.
func (v *View) Selector(r *Resource) string {
	if r.Label == "" || r.ReadAll {
		return ""
	}
	patterns := slices.Clone(r.Shared)
	for _, c := range v.claims {
		if c.own {
			patterns = append(patterns, c.pattern)
		}
	}
	needed := v.slots
	for _, pattern := range patterns {
		if r.ByName || isGlob(pattern) {
			return ""
		}
		needed.add(Slot(pattern))
	}
	var unneeded []string
	for slot := range SlotCount {
		if !needed.has(slot) {
			unneeded = append(unneeded, strconv.Itoa(slot))
		}
	}
	if len(unneeded) == 0 {
		return ""
	}
	return r.Label + " notin (" + strings.Join(unneeded, ",") + ")"
}

func (v *View) sameTerms(other *View) bool {
	return v.Layout.Lock == other.Layout.Lock &&
		slices.EqualFunc(v.Layout.Resources, other.Layout.Resources, func(a, b Resource) bool { return a.sameSplit(&b) })
}

// Equal reports whether two views have the same shard and lock, and read and write the same objects.
func (v *View) Equal(other *View) bool {
	return v.Shard == other.Shard && v.slots == other.slots && slices.Equal(v.claims, other.claims) && v.sameTerms(other)
}

// Overlaps reports whether some object that should have one writer may be written under both views. It errs towards yes,
// but never for two shards of one layout.
func (v *View) Overlaps(other *View) bool {
	switch {
	case v.Layout == other.Layout:
		return v.Shard == other.Shard
	case !v.sameTerms(other), v.slots.intersects(&other.slots), v.Shard == PrimaryShard && other.Shard == PrimaryShard:
		return true
	}
	return v.claimsPartOf(other) || other.claimsPartOf(v)
}

func (v *View) claimsPartOf(other *View) bool {
	var ceded []claim
	for _, c := range v.claims {
		if !c.own {
			ceded = append(ceded, c)
		} else if other.mayOwnIn(c.pattern, ceded...) {
			return true
		}
	}
	return false
}

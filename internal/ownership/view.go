package ownership

import (
	"cmp"
	"slices"

	"ctrlmesh.dev/ctrlmesh/internal/glob"
)

// View is one shard's part of a layout: Layout.Owner, prepared for the many questions of one shard. Its methods are safe
// for concurrent use; Reads and Writes neither allocate nor keep their arguments.
type View struct {
	Layout *Layout
	Shard  string
	// Serving marks the view of a serving pod, which reads everything.
	Serving bool

	slots slotSet
	// patterns are those of the layout, in order of precedence, less those that make no difference to this shard.
	patterns []pattern
	// splitsNamespaces says that some resource's objects in one namespace can have different slots.
	splitsNamespaces bool
}

// pattern is one of a shard's patterns, on namespaces or on keys. It is this view's own, or another shard's.
type pattern struct {
	text   string
	onKeys bool
	own    bool
}

// covers reports whether p matches every object that other matches.
func (p pattern) covers(other pattern) bool {
	return p.onKeys == other.onKeys && glob.Covers(p.text, other.text)
}

// intersects reports whether some object may match both.
func (p pattern) intersects(other pattern) bool {
	return p.onKeys != other.onKeys || glob.Intersect(p.text, other.text)
}

// View returns a shard's part, which is empty if the layout has no such shard.
func (l *Layout) View(shard string) *View {
	v := &View{Layout: l, Shard: shard, Serving: l.IsServing(shard)}
	v.splitsNamespaces = slices.ContainsFunc(l.Resources, func(r Resource) bool { return r.ByName })
	if s := l.Shard(shard); s != nil {
		for _, slot := range s.Slots {
			v.slots.add(int(slot))
		}
	}
	// Going backwards, v.patterns always holds what would decide if the pattern at hand were not there.
	for _, s := range slices.Backward(l.Shards) {
		for i, texts := range [][]string{s.Keys, s.Namespaces} {
			for _, text := range slices.Backward(slices.Sorted(slices.Values(texts))) {
				if p := (pattern{text: text, onKeys: i == 0, own: s.Name == shard}); p.own || v.mayOwnIn(p) {
					v.patterns = slices.Insert(v.patterns, 0, p)
				}
			}
		}
	}
	return v
}

// mayOwnIn reports whether the shard may own an object that matches the given pattern and none of except.
func (v *View) mayOwnIn(given pattern, except ...pattern) bool {
	for _, p := range v.patterns {
		if p.own && p.intersects(given) && !slices.ContainsFunc(except, func(e pattern) bool { return e.covers(p) }) {
			return true
		}
		if !p.own && p.covers(given) {
			return false
		}
	}
	if v.splitsNamespaces && !given.onKeys || glob.HasWildcard(given.text) {
		return v.slots.len() > 0
	}
	return v.slots.has(Slot(given.text))
}

// owns reports whether the shard owns an object. If the key is not known, that is whether it does so whatever the key or,
// with orMight, for some key.
func (v *View) owns(r *Resource, o Object, orMight bool) bool {
	at := r.position(o)
	for _, p := range v.patterns {
		switch {
		case !p.onKeys && at.namespace != "" && glob.Match(p.text, at.namespace):
			return p.own
		case !p.onKeys || !at.matchesKeys:
		case at.key == "" && p.own == orMight, at.key != "" && glob.Match(p.text, at.key):
			return p.own
		}
	}
	if at.key == "" {
		return v.slots.len() == SlotCount || orMight && v.slots.len() > 0
	}
	return v.slots.has(Slot(at.key))
}

// Reads reports whether an object belongs in the shard's lists and watches.
func (v *View) Reads(r *Resource, o Object) bool {
	return r.ReadAll || v.Serving || v.owns(r, o, false) || r.shares(o)
}

// ReadsNothingIn reports whether Reads is false of every object in a namespace, so that the apiserver may leave it out.
func (v *View) ReadsNothingIn(r *Resource, namespace string) bool {
	o := Object{Namespace: namespace}
	return !r.ReadAll && !v.Serving && !r.KeylessShared && !r.shares(o) && !v.owns(r, o, true)
}

// OtherOwnerOfNamespace returns the shard that a namespace belongs to, or "" if this one may own or share something in it.
func (v *View) OtherOwnerOfNamespace(namespace string) (shard string) {
	for i := range v.Layout.Resources {
		r, o := &v.Layout.Resources[i], Object{Namespace: namespace}
		switch {
		case namespace == "" || r.ClusterScoped || r.IsNamespaces() || r.Write != WriteOwn:
		case r.sharesNamespace(o) || v.owns(r, o, true):
			return ""
		default:
			shard = cmp.Or(shard, v.Layout.Owner(r, o).Shard)
		}
	}
	return shard
}

// Writes reports whether the shard may write an object. For an Object without a name, it reports whether the shard may
// write it whatever its name.
func (v *View) Writes(r *Resource, o Object) bool {
	switch {
	case r.Write == WriteAny || r.shares(o):
		return true
	case r.Write == WritePrimary:
		return v.Shard == PrimaryShard
	case o.Name == "" && r.IsNamespaces():
		return v.ownsAll()
	}
	return v.owns(r, o, false)
}

// WritesAlone reports whether the shard is the only one that may write an object.
func (v *View) WritesAlone(r *Resource, o Object) bool {
	return r.Write != WriteAny && !r.shares(o) && v.Writes(r, o)
}

func (v *View) ownsAll() bool {
	return v.slots.len() == SlotCount && !slices.ContainsFunc(v.patterns, func(p pattern) bool { return !p.own })
}

// sameResources reports whether both layouts have the same lock, and split the same resources in the same way.
func (v *View) sameResources(other *View) bool {
	return v.Layout.Lock == other.Layout.Lock &&
		slices.EqualFunc(v.Layout.Resources, other.Layout.Resources, func(a, b Resource) bool { return a.sameSplit(&b) })
}

// Equal reports whether two views have the same shard and lock, and read and write the same objects.
func (v *View) Equal(other *View) bool {
	if v.Serving || other.Serving {
		return v.Serving == other.Serving && v.Layout.Lock == other.Layout.Lock
	}
	return v.Shard == other.Shard && v.slots == other.slots && slices.Equal(v.patterns, other.patterns) && v.sameResources(other)
}

// Overlaps reports whether some object that should have one writer may be written under both views. It errs towards yes,
// but never for two shards of one layout.
func (v *View) Overlaps(other *View) bool {
	switch {
	case v.Layout == other.Layout:
		return v.Shard == other.Shard
	case !v.sameResources(other), v.slots.intersects(&other.slots), v.Shard == PrimaryShard && other.Shard == PrimaryShard:
		return true
	}
	return v.patternsReachInto(other) || other.patternsReachInto(v)
}

// patternsReachInto reports whether one of this shard's own patterns may take an object that the other view owns.
func (v *View) patternsReachInto(other *View) bool {
	var earlier []pattern // of other shards, which win over this shard's later ones
	for _, p := range v.patterns {
		if !p.own {
			earlier = append(earlier, p)
		} else if other.mayOwnIn(p, earlier...) {
			return true
		}
	}
	return false
}

package ownership

import (
	"fmt"
	"slices"

	"ctrlmesh.dev/ctrlmesh/internal/glob"
)

// Object is the metadata that ownership depends on.
type Object struct {
	// Namespace is "" for a cluster-scoped object.
	Namespace string
	// Name is "" for any object of the namespace, as in a deletecollection or a create with generateName.
	Name string
	// Key matters only for a resource that has keys.
	Key Key
}

// Reason is the rule that decided who owns an object.
type Reason int

// The reasons, in the order in which they are tried.
const (
	// InSharedNamespace, SharedForLackOfKey and WrittenByAny mean that every shard may write the object.
	InSharedNamespace Reason = iota
	SharedForLackOfKey
	WrittenByAny
	WrittenByPrimary
	// ByNamespacePattern means that a shard lists the object's namespace.
	ByNamespacePattern
	// ByKeyPattern means that a shard lists its name or key.
	ByKeyPattern
	// NameNeeded means that the name or key decides, and is not known.
	NameNeeded
	ByNamespaceSlot
	ByNameSlot
	ByKeySlot
)

// Decision says who owns an object, and why.
type Decision struct {
	// Shard is "" where no one shard owns the object.
	Shard  string
	Reason Reason
	// Pattern and Slot go with the reasons that name one.
	Pattern string
	Slot    int
}

// Why puts the reason into words.
func (d Decision) Why() string {
	switch d.Reason {
	case InSharedNamespace:
		return "a shared namespace: every shard reads and writes"
	case WrittenByAny:
		return "write: Any lets every shard write"
	case WrittenByPrimary:
		return "write: Primary"
	case SharedForLackOfKey:
		return "it has no key, so every shard reads and writes it"
	case ByKeySlot:
		return fmt.Sprintf("slot %d, by key", d.Slot)
	case ByNamespacePattern, ByKeyPattern:
		return "listed as " + d.Pattern
	case NameNeeded:
		return "sharded by name: give the object's NAME too"
	case ByNamespaceSlot:
		return fmt.Sprintf("slot %d, by namespace", d.Slot)
	}
	return fmt.Sprintf("slot %d, by name", d.Slot)
}

// position is what a layout's patterns and slots are applied to.
type position struct {
	// namespace is matched against patterns. It is "" for a cluster-scoped object, which matches none.
	namespace string
	// key is hashed to a slot. It is "" if it is not known.
	key string
	// reason says where the key comes from.
	reason Reason
	// matchesKeys says that patterns on keys apply.
	matchesKeys bool
}

// IsNamespaces reports whether the resource's objects are Namespaces, each of which goes with its contents.
func (r *Resource) IsNamespaces() bool { return r.Group == "" && r.Resource == "namespaces" }

func (r *Resource) position(o Object) position {
	switch {
	case r.IsNamespaces():
		return position{o.Name, o.Name, ByNameSlot, false}
	case r.HasKeys() && o.Key.From != r.Key:
		return position{o.Namespace, "", ByKeySlot, true}
	case r.HasKeys() && o.Key.Value != "":
		return position{o.Namespace, o.Key.Value, ByKeySlot, true}
	case r.ByName || o.Namespace == "":
		return position{o.Namespace, o.Name, ByNameSlot, true}
	}
	return position{o.Namespace, o.Namespace, ByNamespaceSlot, false}
}

// Unit is what is never split between shards: a namespace, or a name or key.
type Unit struct {
	IsKey bool
	Name  string
}

// UnitOf returns the unit that an object is in.
func (r *Resource) UnitOf(o Object) Unit {
	at := r.position(o)
	return Unit{at.matchesKeys, at.key}
}

func (r *Resource) shares(o Object) bool { return r.sharesNamespace(o) || r.sharesKeyless(o) }

func (r *Resource) sharesNamespace(o Object) bool {
	return o.Namespace != "" && glob.Index(r.Shared, o.Namespace) >= 0
}

func (r *Resource) sharesKeyless(o Object) bool { return r.KeylessShared && o.Key == Key{From: r.Key} }

// HasManyWriters reports whether the config lets every shard write the object.
func (d Decision) HasManyWriters() bool { return d.Reason <= WrittenByAny }

// Owner says which shard may write an object.
func (l *Layout) Owner(r *Resource, o Object) Decision {
	switch {
	case r.sharesNamespace(o):
		return Decision{Reason: InSharedNamespace}
	case r.sharesKeyless(o):
		return Decision{Reason: SharedForLackOfKey}
	case r.Write == WriteAny:
		return Decision{Reason: WrittenByAny}
	case r.Write == WritePrimary:
		return Decision{Shard: PrimaryShard, Reason: WrittenByPrimary}
	}
	at := r.position(o)
	for _, shard := range l.Shards {
		if i := glob.Index(shard.Namespaces, at.namespace); i >= 0 && at.namespace != "" {
			return Decision{Shard: shard.Name, Reason: ByNamespacePattern, Pattern: shard.Namespaces[i]}
		}
		if at.matchesKeys && len(shard.Keys) > 0 && at.key == "" {
			break
		}
		if i := glob.Index(shard.Keys, at.key); i >= 0 && at.matchesKeys {
			return Decision{Shard: shard.Name, Reason: ByKeyPattern, Pattern: shard.Keys[i]}
		}
	}
	if at.key == "" {
		return Decision{Reason: NameNeeded}
	}
	decision := Decision{Reason: at.reason, Slot: Slot(at.key)}
	for _, shard := range l.Shards {
		if slices.Contains(shard.Slots, uint8(decision.Slot)) {
			decision.Shard = shard.Name
		}
	}
	return decision
}

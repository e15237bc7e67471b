package rules

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"slices"
)

// Shard names with a fixed meaning.
const (
	PrimaryShard = "0"
	CanaryShard  = "canary"
)

// Layout assigns every sharded object to a shard. It never changes once it has an ID.
type Layout struct {
	Lock      Lock       `json:"lock"`
	Resources []Resource `json:"resources"`
	// Shards are in order of precedence: the first whose Namespaces match an object owns it; failing that, its slot decides.
	Shards []Shard `json:"shards"`
}

// Shard is one part of a layout.
type Shard struct {
	Name       string   `json:"name"`
	Namespaces []string `json:"namespaces,omitempty"`
	// Slots are in rising order, and base64 in the document.
	Slots []uint8 `json:"slots,omitempty"`
	// PodSelector reserves the pods that it matches.
	PodSelector string `json:"podSelector,omitempty"`
}

// LockKind is the kind of object that an operator elects its leader with.
type LockKind string

// The lock kinds.
const (
	LeaseLock     LockKind = "Lease"
	ConfigMapLock LockKind = "ConfigMap"
	NoLock        LockKind = "None"
)

// Lock is the lock as the operator names it.
type Lock struct {
	Kind      LockKind `json:"kind"`
	Namespace string   `json:"namespace,omitempty"`
	Name      string   `json:"name,omitempty"`
}

func (l Lock) String() string { return string(l.Kind) + " " + l.Namespace + "/" + l.Name }

// ShardLockName names the lock that stands in for the operator's in one shard. It is of the same kind, and in the pod's
// namespace. The manager creates it, empty, and lets the pods get, list, watch, update and patch it.
func ShardLockName(config, shard string) string { return "ctrlmesh." + config + "." + shard }

// Write says who may write a resource.
type Write string

// The values of Write.
const (
	WriteOwn     Write = ""
	WritePrimary Write = "Primary"
	WriteAny     Write = "Any"
)

// Resource says how one resource is split.
type Resource struct {
	Group    string `json:"group,omitempty"`
	Resource string `json:"resource"`
	ByName   bool   `json:"byName,omitempty"`
	ReadAll  bool   `json:"readAll,omitempty"`
	Write    Write  `json:"write,omitempty"`
	// Shared are namespace patterns in which every shard reads and writes.
	Shared []string `json:"shared,omitempty"`
	// Label is the slot label that the objects carry, if any. It speeds lists up and has no bearing on ownership.
	Label string `json:"label,omitempty"`
}

func (r *Resource) sameSplit(other *Resource) bool {
	return r.Group == other.Group && r.Resource == other.Resource && r.ByName == other.ByName &&
		r.ReadAll == other.ReadAll && r.Write == other.Write && slices.Equal(r.Shared, other.Shared)
}

// place returns the namespace that patterns are matched against, and the text whose slot counts. A Namespace object goes
// with its contents.
func (r *Resource) place(namespace, name string) (patternText, slotText string) {
	switch {
	case r.Group == "" && r.Resource == "namespaces":
		return name, name
	case r.ByName || namespace == "":
		return namespace, name
	}
	return namespace, namespace
}

func (r *Resource) shares(namespace string) bool {
	return namespace != "" && matchAny(r.Shared, namespace)
}

// ID is derived from the layout's content.
func (l *Layout) ID() string {
	data, _ := json.Marshal(l) // strings, booleans and bytes always encode
	sum := sha256.Sum256(data)
	return hex.EncodeToString(sum[:6])
}

// Resource returns how a resource is split, or nil if it is not sharded.
func (l *Layout) Resource(group, resource string) *Resource {
	for i := range l.Resources {
		if r := &l.Resources[i]; r.Resource == resource && r.Group == group {
			return r
		}
	}
	return nil
}

// Shard returns the named shard, or nil.
func (l *Layout) Shard(name string) *Shard {
	for i := range l.Shards {
		if l.Shards[i].Name == name {
			return &l.Shards[i]
		}
	}
	return nil
}

// Owner names the shard that owns an object. Namespace is "" for a cluster-scoped one.
func (l *Layout) Owner(r *Resource, namespace, name string) string {
	if r.Write == WritePrimary {
		return PrimaryShard
	}
	patternText, slotText := r.place(namespace, name)
	for _, shard := range l.Shards {
		if patternText != "" && matchAny(shard.Namespaces, patternText) {
			return shard.Name
		}
	}
	slot := uint8(Slot(slotText))
	for _, shard := range l.Shards {
		if slices.Contains(shard.Slots, slot) {
			return shard.Name
		}
	}
	return ""
}

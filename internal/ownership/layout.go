// Package ownership says which shard owns an object, and why. It is pure: the answer depends only on a layout and the
// object's metadata. The proxy, the manager, the webhook and the command all ask it.
package ownership

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"ctrlmesh.dev/ctrlmesh/internal/election"
)

const (
	// PrimaryShard writes the resources that have write: Primary.
	PrimaryShard = "0"
	// CanaryShard is the shard of spec.root.canary.
	CanaryShard = "canary"
	// ServingShard is the place of the serving pods. It owns nothing.
	ServingShard = "serving"
	// MaxShards bounds the shards of a layout.
	MaxShards = 64
)

// Layout assigns every sharded object to a shard. It never changes once it has an ID.
type Layout struct {
	// Lock is the lock as the operator names it.
	Lock      election.Lock `json:"lock"`
	Resources []Resource    `json:"resources"`
	// Shards are in order of precedence: the first whose Namespaces or Keys match an object owns it; failing that, its slot decides.
	Shards []Shard `json:"shards"`
	// Serving is set if the last shard is ServingShard. Otherwise a dedicated shard may have that name.
	Serving *Serving `json:"serving,omitempty"`
}

// Serving asks for pods that read every object and write none, and names the ports that they answer for all shards.
type Serving struct {
	Pods  int     `json:"pods"`
	Ports []int32 `json:"ports,omitempty"`
}

// IsServing reports whether a shard is that of the serving pods.
func (l *Layout) IsServing(shard string) bool { return l.Serving != nil && shard == ServingShard }

// Shard is one part of a layout.
type Shard struct {
	Name       string   `json:"name"`
	Namespaces []string `json:"namespaces,omitempty"`
	// Keys are patterns on the name or key of an object that is sharded by one.
	Keys []string `json:"keys,omitempty"`
	// Slots are in rising order, and base64 in JSON.
	Slots []uint8 `json:"slots,omitempty"`
	// PodSelector reserves the pods that it matches.
	PodSelector string `json:"podSelector,omitempty"`
}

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
	// ByName is also set for a resource with a Key.
	ByName bool `json:"byName,omitempty"`
	// Key takes the place of the name. An object without one goes by its name, unless KeylessShared is set.
	Key           KeySource `json:"key,omitzero"`
	KeylessShared bool      `json:"keylessShared,omitempty"`
	ReadAll       bool      `json:"readAll,omitempty"`
	Write         Write     `json:"write,omitempty"`
	// Shared are namespace patterns in which every shard reads and writes.
	Shared []string `json:"shared,omitempty"`
	// ClusterScoped is set once the manager has seen that the resource is.
	ClusterScoped bool `json:"clusterScoped,omitempty"`
	// Label is the slot label that the apiserver may filter by, if any. It has no bearing on ownership.
	Label string `json:"label,omitempty"`
}

// GroupResource names the resource.
func (r *Resource) GroupResource() schema.GroupResource {
	return schema.GroupResource{Group: r.Group, Resource: r.Resource}
}

func (r *Resource) sameSplit(other *Resource) bool {
	return r.Group == other.Group && r.Resource == other.Resource && r.ByName == other.ByName && r.Key == other.Key && r.KeylessShared == other.KeylessShared &&
		r.ReadAll == other.ReadAll && r.Write == other.Write && slices.Equal(r.Shared, other.Shared)
}

// ID is derived from the layout's content.
func (l *Layout) ID() string {
	data, _ := json.Marshal(l) // strings, booleans and bytes always encode
	sum := sha256.Sum256(data)
	return hex.EncodeToString(sum[:6])
}

// Resource returns how a resource is split, or nil if it is not sharded.
func (l *Layout) Resource(name schema.GroupResource) *Resource {
	for i := range l.Resources {
		if r := &l.Resources[i]; r.Resource == name.Resource && r.Group == name.Group {
			return r
		}
	}
	return nil
}

// HasKeys reports whether a resource is sharded by a key, or a shard lists keys.
func (l *Layout) HasKeys() bool {
	return slices.ContainsFunc(l.Resources, func(r Resource) bool { return r.HasKeys() }) ||
		slices.ContainsFunc(l.Shards, func(s Shard) bool { return len(s.Keys) > 0 })
}

// GoesByNamespace reports whether all that is in a namespace, and all that can own it, has that namespace's shard as its writer.
func (l *Layout) GoesByNamespace() bool {
	return !slices.ContainsFunc(l.Resources, func(r Resource) bool { return r.ByName || r.ClusterScoped || r.Write != WriteOwn || len(r.Shared) > 0 })
}

// IsRoot reports whether a shard is one of those that share the slots evenly. Their names are numbers.
func IsRoot(shard string) bool { return strings.Trim(shard, "0123456789") == "" }

// RootShards counts the root shards.
func (l *Layout) RootShards() (count int) {
	for _, shard := range l.Shards {
		if IsRoot(shard.Name) {
			count++
		}
	}
	return count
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

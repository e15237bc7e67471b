// Package shardspec turns a ShardingConfig into a layout, and checks what its CRD's schema cannot. The webhook, the
// manager and the command thus agree on what a config means and on what is wrong with it.
package shardspec

import (
	"cmp"
	"slices"
	"strconv"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"ctrlmesh.dev/ctrlmesh/api/v1alpha1"
	"ctrlmesh.dev/ctrlmesh/internal/election"
	"ctrlmesh.dev/ctrlmesh/internal/ownership"
)

// LockOf returns the lock that a config names.
func LockOf(config *v1alpha1.ShardingConfig) election.Lock {
	lock := config.Spec.LeaderElection
	if lock.Type == v1alpha1.LockNone {
		return election.Lock{Kind: election.None}
	}
	return election.Lock{Kind: election.Kind(lock.Type), Namespace: cmp.Or(lock.Namespace, config.Namespace), Name: lock.Name}
}

// Layout turns a spec into a layout that moves as few slots as it can from the previous one, which may be nil.
// Its resources have no slot labels.
func Layout(config *v1alpha1.ShardingConfig, resolved Resolved, previous *ownership.Layout) *ownership.Layout {
	layout := &ownership.Layout{Lock: LockOf(config), Resources: Resources(&config.Spec)}
	for i := range layout.Resources {
		served, exists := resolved.Catalog[layout.Resources[i].GroupResource()]
		layout.Resources[i].ClusterScoped = exists && !served.Namespaced
	}
	for _, limit := range config.Spec.Limits {
		layout.Shards = append(layout.Shards, ownership.Shard{Name: limit.Name,
			Namespaces: patterns(limit.Namespaces, resolved.Namespaces[limit.Name]...), Keys: patterns(limit.Keys), PodSelector: SelectorText(limit.PodSelector),
		})
	}
	// The canary takes the lowest slots, so that a higher percentage only adds to them.
	reserved := 0
	if canary := config.Spec.Root.Canary; canary != nil {
		reserved = (int(canary.Percent)*ownership.SlotCount + 50) / 100
		shard := ownership.Shard{Name: ownership.CanaryShard,
			Namespaces: patterns(canary.Namespaces, resolved.Namespaces[ownership.CanaryShard]...), Keys: patterns(canary.Keys), PodSelector: SelectorText(canary.PodSelector),
		}
		for slot := range reserved {
			shard.Slots = append(shard.Slots, uint8(slot))
		}
		layout.Shards = append(layout.Shards, shard)
	}
	layout.Shards = append(layout.Shards, spread(previous, cmp.Or(int(config.Spec.Root.Shards), resolved.RootShards, 1), reserved)...)
	if layout.Serving = resolved.Serving; layout.Serving != nil {
		layout.Shards = append(layout.Shards, ownership.Shard{Name: ownership.ServingShard})
	}
	return layout
}

// spread shares the slots from lowest upwards evenly among count root shards. Each keeps all that it can of what it had.
func spread(previous *ownership.Layout, count, lowest int) []ownership.Shard {
	shards := make([]ownership.Shard, count)
	bySize := make([]*ownership.Shard, count)
	for i := range shards {
		shards[i].Name = strconv.Itoa(i)
		if previous != nil {
			if had := previous.Shard(shards[i].Name); had != nil {
				shards[i].Slots = slices.DeleteFunc(slices.Clone(had.Slots), func(slot uint8) bool { return int(slot) < lowest })
			}
		}
		bySize[i] = &shards[i]
	}
	// The odd slots go to those that have the most already.
	slices.SortStableFunc(bySize, func(a, b *ownership.Shard) int { return len(b.Slots) - len(a.Slots) })
	total := ownership.SlotCount - lowest
	quota := func(rank int) int { return (total + count - 1 - rank) / count }

	var taken [ownership.SlotCount]bool
	for rank, shard := range bySize {
		// Keeping every so many, rather than the first, leaves each shard spread over the range that a canary eats into.
		had, keep := shard.Slots, min(len(shard.Slots), quota(rank))
		shard.Slots = nil
		for i := range keep {
			slot := had[i*len(had)/keep]
			shard.Slots, taken[slot] = append(shard.Slots, slot), true
		}
	}
	rank := 0
	for slot := lowest; slot < ownership.SlotCount; slot++ {
		if taken[slot] {
			continue
		}
		for len(bySize[rank].Slots) >= quota(rank) {
			rank = (rank + 1) % count
		}
		bySize[rank].Slots = append(bySize[rank].Slots, uint8(slot))
		rank = (rank + 1) % count
	}
	for i := range shards {
		slices.Sort(shards[i].Slots)
	}
	return shards
}

// Resources flattens the spec's resources, sorted so that reordering them changes no view. Of a resource that is listed
// twice, the first entry counts.
func Resources(spec *v1alpha1.ShardingConfigSpec) []ownership.Resource {
	var resources []ownership.Resource
	seen := map[schema.GroupResource]bool{}
	for _, entry := range spec.Resources {
		for _, name := range GroupResources(entry) {
			if seen[name] {
				continue
			}
			seen[name] = true
			r := ownership.Resource{
				Group: name.Group, Resource: name.Resource, Shared: patterns(entry.SharedNamespaces),
				ByName: entry.ShardBy == v1alpha1.ShardByName, ReadAll: entry.Read == v1alpha1.ReadAll,
			}
			if key := entry.Key; key != nil {
				r.ByName, r.KeylessShared = true, key.Missing == v1alpha1.MissingShared
				r.Key = ownership.KeySource{Owner: key.Owner, Label: key.Label, Annotation: key.Annotation}
			}
			if entry.Write != v1alpha1.WriteOwn {
				r.Write = ownership.Write(entry.Write)
			}
			resources = append(resources, r)
		}
	}
	slices.SortFunc(resources, func(a, b ownership.Resource) int {
		return cmp.Or(cmp.Compare(a.Group, b.Group), cmp.Compare(a.Resource, b.Resource))
	})
	return resources
}

// GroupResources pairs each of an entry's groups with each of its resources.
func GroupResources(entry v1alpha1.ShardedResources) []schema.GroupResource {
	var names []schema.GroupResource
	for _, group := range entry.APIGroups {
		for _, resource := range entry.Resources {
			names = append(names, schema.GroupResource{Group: group, Resource: resource})
		}
	}
	return names
}

func patterns[P ~string](listed []P, more ...string) []string {
	texts := slices.Clone(more)
	for _, pattern := range listed {
		texts = append(texts, string(pattern))
	}
	slices.Sort(texts)
	return slices.Compact(texts)
}

// SelectorText returns "" for a selector that is nil or does not parse.
func SelectorText(s *metav1.LabelSelector) string {
	if s == nil {
		return ""
	}
	return Selector(s).String()
}

// Selector makes a selector that does not parse select nothing; Invalid reports it.
func Selector(s *metav1.LabelSelector) labels.Selector {
	selector, err := metav1.LabelSelectorAsSelector(s)
	if err != nil {
		return labels.Nothing()
	}
	return selector
}

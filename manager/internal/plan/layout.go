package plan

import (
	"cmp"
	"slices"
	"strconv"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"ctrlmesh.dev/ctrlmesh/api/v1alpha1"
	"ctrlmesh.dev/ctrlmesh/internal/election"
	"ctrlmesh.dev/ctrlmesh/internal/ownership"
)

// LockOf returns the lock that a config names.
func LockOf(config *v1alpha1.ShardingConfig) election.Lock {
	settings := config.Spec.LeaderElection
	if settings.Type == v1alpha1.LockNone {
		return election.Lock{Kind: election.None}
	}
	return election.Lock{Kind: election.Kind(settings.Type), Namespace: cmp.Or(settings.Namespace, config.Namespace), Name: settings.Name}
}

// layoutFor turns a spec into a layout that moves as few slots as it can from the previous one, which may be nil.
func layoutFor(config Config, previous *ownership.Layout) *ownership.Layout {
	layout := &ownership.Layout{Lock: LockOf(config.ShardingConfig), Resources: resourcesOf(config)}
	for _, limit := range config.Spec.Limits {
		layout.Shards = append(layout.Shards, ownership.Shard{Name: limit.Name, Namespaces: patterns(limit.Namespaces), PodSelector: selectorText(limit.PodSelector)})
	}
	// The canary takes the lowest slots, so that a higher percentage only adds to them.
	reserved := 0
	if canary := config.Spec.Root.Canary; canary != nil {
		reserved = (int(canary.Percent)*ownership.SlotCount + 50) / 100
		shard := ownership.Shard{Name: ownership.CanaryShard, Namespaces: patterns(canary.Namespaces), PodSelector: selectorText(canary.PodSelector)}
		for slot := range reserved {
			shard.Slots = append(shard.Slots, uint8(slot))
		}
		layout.Shards = append(layout.Shards, shard)
	}
	layout.Shards = append(layout.Shards, deal(previous, int(config.Spec.Root.Shards), reserved)...)
	return layout
}

// deal shares the slots from lowest upwards evenly among count root shards. Each keeps all that it can of what it had.
func deal(previous *ownership.Layout, count, lowest int) []ownership.Shard {
	shards := make([]ownership.Shard, count)
	byWealth := make([]*ownership.Shard, count)
	for i := range shards {
		shards[i].Name = strconv.Itoa(i)
		if previous != nil {
			if had := previous.Shard(shards[i].Name); had != nil {
				shards[i].Slots = filter(had.Slots, func(slot uint8) bool { return int(slot) >= lowest })
			}
		}
		byWealth[i] = &shards[i]
	}
	// The odd slots go to those that have the most already.
	slices.SortStableFunc(byWealth, func(a, b *ownership.Shard) int { return len(b.Slots) - len(a.Slots) })
	total := ownership.SlotCount - lowest
	quota := func(rank int) int { return (total + count - 1 - rank) / count }

	var taken [ownership.SlotCount]bool
	for rank, shard := range byWealth {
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
		for len(byWealth[rank].Slots) >= quota(rank) {
			rank = (rank + 1) % count
		}
		byWealth[rank].Slots = append(byWealth[rank].Slots, uint8(slot))
		rank = (rank + 1) % count
	}
	for i := range shards {
		slices.Sort(shards[i].Slots)
	}
	return shards
}

// resourcesOf flattens the spec's resources, sorted so that reordering them changes no view.
func resourcesOf(config Config) []ownership.Resource {
	var resources []ownership.Resource
	seen := map[schema.GroupResource]bool{}
	for _, entry := range config.Spec.Resources {
		for _, name := range GroupResources(entry) {
			if seen[name] {
				continue
			}
			seen[name] = true
			r := ownership.Resource{
				Group: name.Group, Resource: name.Resource, Shared: patterns(entry.SharedNamespaces),
				ByName: entry.ShardBy == v1alpha1.ShardByName, ReadAll: entry.Read == v1alpha1.ReadAll,
			}
			if entry.Write != v1alpha1.WriteOwn {
				r.Write = ownership.Write(entry.Write)
			}
			if namespaced, exists := config.Namespaced[name]; exists && !r.ReadAll && config.Spec.LabelPolicy != v1alpha1.LabelsNone {
				r.Label = ownership.NameSlotLabel
				if namespaced && !r.ByName {
					r.Label = ownership.NamespaceSlotLabel
				}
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

func patterns(namespaces []v1alpha1.NamespacePattern) []string {
	var texts []string
	for _, pattern := range namespaces {
		texts = append(texts, string(pattern))
	}
	slices.Sort(texts)
	return texts
}

func selectorText(s *metav1.LabelSelector) string {
	if s == nil {
		return ""
	}
	return selectorOf(s).String()
}

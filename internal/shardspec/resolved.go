package shardspec

import (
	"fmt"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"ctrlmesh.dev/ctrlmesh/api/v1alpha1"
	"ctrlmesh.dev/ctrlmesh/internal/apiresources"
	"ctrlmesh.dev/ctrlmesh/internal/ownership"
)

// MaxSelectedNamespaces bounds what a config's namespaceSelectors may match together, since each name is in the ledger.
const MaxSelectedNamespaces = 1000

// Resolved is the part of a layout that a spec leaves to the cluster.
type Resolved struct {
	// RootShards is for root.podsPerShard.
	RootShards int
	// Namespaces has, by shard, those that its namespaceSelector matches.
	Namespaces map[string][]string
	// Serving is nil for a layout without serving pods.
	Serving *ownership.Serving
	// Catalog has the cluster's resources.
	Catalog apiresources.Catalog
}

// Selection is one of a spec's selectors.
type Selection struct {
	Selector *metav1.LabelSelector
	Path     *field.Path
	// NamespacesOf names the shard that it picks namespaces for. It is "" for a selector of pods.
	NamespacesOf string
}

// Selectors returns those that a spec has.
func Selectors(spec *v1alpha1.ShardingConfigSpec) []Selection {
	all := []Selection{{Selector: &spec.Selector, Path: field.NewPath("spec", "selector")}}
	add := func(shard string, path *field.Path, pods, namespaces *metav1.LabelSelector) {
		all = append(all, Selection{pods, path.Child("podSelector"), ""}, Selection{namespaces, path.Child("namespaceSelector"), shard})
	}
	if canary := spec.Root.Canary; canary != nil {
		add(ownership.CanaryShard, field.NewPath("spec", "root", "canary"), canary.PodSelector, canary.NamespaceSelector)
	}
	for i, limit := range spec.Limits {
		add(limit.Name, field.NewPath("spec", "limits").Index(i), limit.PodSelector, limit.NamespaceSelector)
	}
	return slices.DeleteFunc(all, func(s Selection) bool { return s.Selector == nil })
}

// NamespaceSelectors returns those of them that pick namespaces.
func NamespaceSelectors(spec *v1alpha1.ShardingConfigSpec) []Selection {
	return slices.DeleteFunc(Selectors(spec), func(s Selection) bool { return s.NamespacesOf == "" })
}

// SelectNamespaces returns Resolved.Namespaces.
func SelectNamespaces(spec *v1alpha1.ShardingConfigSpec, namespaces []metav1.PartialObjectMetadata) (map[string][]string, error) {
	selected, total := map[string][]string{}, 0
	for _, s := range NamespaceSelectors(spec) {
		shard, selector := s.NamespacesOf, Selector(s.Selector)
		for i := range namespaces {
			if selector.Matches(labels.Set(namespaces[i].Labels)) {
				selected[shard], total = append(selected[shard], namespaces[i].Name), total+1
			}
		}
	}
	if total > MaxSelectedNamespaces {
		return nil, fmt.Errorf("the namespaceSelectors match %d namespaces, and may match %d: narrow them, or use patterns in namespaces", total, MaxSelectedNamespaces)
	}
	return selected, nil
}

// RootShardsFor returns the number of root shards under root.podsPerShard. replicas are those that no podSelector
// reserves; the serving pods, and the canary and the dedicated shards that have no pods of their own, take their share first.
func RootShardsFor(spec *v1alpha1.ShardingConfigSpec, serving *ownership.Serving, replicas int) int {
	others, sharing := len(spec.Limits), 0
	if serving != nil {
		others, replicas = others+1, replicas-serving.Pods
	}
	for _, limit := range spec.Limits {
		if limit.PodSelector == nil {
			sharing++
		}
	}
	if canary := spec.Root.Canary; canary != nil {
		if others++; canary.PodSelector == nil {
			sharing++
		}
	}
	return max(1, min(replicas/int(max(spec.Root.PodsPerShard, 1))-sharing, ownership.MaxShards-others))
}

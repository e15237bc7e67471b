package validate

import (
	"cmp"
	"fmt"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"ctrlmesh.dev/ctrlmesh/api/v1alpha1"
	"ctrlmesh.dev/ctrlmesh/internal/ledger"
	"ctrlmesh.dev/ctrlmesh/internal/ownership"
)

// What a layout spends beside the user's own words: the lock and the slots, and each resource's and shard's field names.
const (
	layoutOverhead   = 1024
	resourceOverhead = 128
	shardOverhead    = 64
	patternOverhead  = len(`"",`)
)

// checkSize refuses a config that could fill the ledger, which would stall every operator of the namespace.
// An edit that adds nothing always passes.
func (found *verdict) checkSize(config, old *v1alpha1.ShardingConfig, neighbours []v1alpha1.ShardingConfig) {
	total := layoutBytes(&config.Spec)
	if total <= layoutBytes(&old.Spec) {
		return
	}
	for _, other := range neighbours {
		total += layoutBytes(&other.Spec)
	}
	if total > ledger.MaxLayoutBytes {
		found.problems = append(found.problems, field.Forbidden(field.NewPath("spec"), fmt.Sprintf(
			"too large: the ShardingConfigs of namespace %s would take %d KiB of its ledger, and may take %d KiB; "+
				"shorten lists of namespaces with *, and give each entry of resources only the apiGroups that it needs",
			config.Namespace, (total+1023)>>10, ledger.MaxLayoutBytes>>10)))
	}
}

// layoutBytes is no less than the spec's ownership.Layout takes, where each group is paired with each resource of its entry.
func layoutBytes(spec *v1alpha1.ShardingConfigSpec) int {
	size := layoutOverhead + cmp.Or(int(spec.Root.Shards), ownership.MaxShards)*shardOverhead
	for _, entry := range spec.Resources {
		for _, group := range entry.APIGroups {
			for _, resource := range entry.Resources {
				size += resourceOverhead + len(group) + len(resource) + patternBytes(entry.SharedNamespaces)
				if key := entry.Key; key != nil {
					size += shardOverhead + len(key.Owner+key.Label+key.Annotation)
				}
			}
		}
	}
	if canary := spec.Root.Canary; canary != nil {
		size += shardBytes(ownership.CanaryShard, canary.Namespaces, canary.PodSelector) + patternBytes(canary.Keys)
	}
	for _, limit := range spec.Limits {
		size += shardBytes(limit.Name, limit.Namespaces, limit.PodSelector) + patternBytes(limit.Keys)
	}
	return size
}

func shardBytes(name string, namespaces []v1alpha1.NamespacePattern, pods *metav1.LabelSelector) int {
	return shardOverhead + len(name) + patternBytes(namespaces) + len(metav1.FormatLabelSelector(pods))
}

func patternBytes[P ~string](patterns []P) (size int) {
	for _, pattern := range patterns {
		size += patternOverhead + len(pattern)
	}
	return size
}

package validate

import (
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"ctrlmesh.dev/ctrlmesh/api/v1alpha1"
	"ctrlmesh.dev/ctrlmesh/internal/apiresources"
)

// listedResource is one pair of group and resource from spec.resources.
type listedResource struct {
	schema.GroupResource
	path *field.Path
}

// checkResources compares spec.resources with the cluster's, and returns the pairs that exist or may come to.
func (found *verdict) checkResources(spec, old *v1alpha1.ShardingConfigSpec, catalog apiresources.Catalog) (listed []listedResource) {
	for i, entry := range spec.Resources {
		for j, name := range entry.Resources {
			path := field.NewPath("spec", "resources").Index(i).Child("resources").Index(j)
			// The author is checked for every pair, since any of them may come to exist.
			for _, group := range entry.APIGroups {
				listed = append(listed, listedResource{schema.GroupResource{Group: group, Resource: name}, path})
			}
			if catalog.HasAny(entry.APIGroups, name) {
				continue
			}
			meant, sure := catalog.Suggest(entry.APIGroups, name)
			switch {
			case sure && !lists(old, name):
				found.problems = append(found.problems, field.Invalid(path, name, "the cluster has no such resource: "+meant))
			case meant != "":
				found.warnings = append(found.warnings,
					fmt.Sprintf("%s: the cluster has no resource %q in apiGroups %q; it is sharded once it exists, or else %s", path, name, entry.APIGroups, meant))
			default:
				found.warnings = append(found.warnings, fmt.Sprintf("%s: the cluster has no resource %q in apiGroups %q; it is sharded once it exists", path, name, entry.APIGroups))
			}
		}
	}
	return listed
}

func lists(spec *v1alpha1.ShardingConfigSpec, name string) bool {
	return slices.ContainsFunc(spec.Resources, func(entry v1alpha1.ShardedResources) bool { return slices.Contains(entry.Resources, name) })
}

package validate

import (
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"ctrlmesh.dev/ctrlmesh/api/v1alpha1"
	"ctrlmesh.dev/ctrlmesh/internal/apiresources"
	"ctrlmesh.dev/ctrlmesh/internal/ownership"
	"ctrlmesh.dev/ctrlmesh/internal/shardspec"
)

const missingAdvice = "say what becomes of an object that has no key, such as a child that has lost its owner reference. " +
	"With Shared every shard sees it, so that its parent can adopt it, and every shard may write it: choose that if such objects are always children. " +
	"With Name one shard has it, by its own name, and its parent's shard may not see it: choose that if the operator also works on them alone"

// checkMissing has the author of a new key choose key.missing. A key that was stored without it goes by name, as before.
func (found *verdict) checkMissing(spec, old *v1alpha1.ShardingConfigSpec) {
	stored := ownership.Layout{Resources: shardspec.Resources(old)}
	for i, entry := range spec.Resources {
		if key := entry.Key; key != nil && key.Missing == "" && slices.ContainsFunc(shardspec.GroupResources(entry), func(name schema.GroupResource) bool {
			before := stored.Resource(name)
			return before == nil || before.KeylessShared || before.Key != ownership.KeySource{Owner: key.Owner, Label: key.Label, Annotation: key.Annotation}
		}) {
			found.problems = append(found.problems, field.Required(field.NewPath("spec", "resources").Index(i).Child("key", "missing"), missingAdvice))
		}
	}
}

// checkKeys refuses a key that no object can have, or that would not bring a child to its parent.
func (found *verdict) checkKeys(spec *v1alpha1.ShardingConfigSpec, catalog apiresources.Catalog) {
	var parents []string
	unknown := false
	for _, r := range shardspec.Resources(spec) {
		served, exists := catalog[r.GroupResource()]
		switch {
		case r.HasKeys():
		case exists && (r.ByName || !served.Namespaced):
			parents = append(parents, served.Kind)
		case r.ByName && !catalog.HasAny(catalog.Groups(), r.Resource):
			unknown = true // Its CRD is yet to come, and may be the owner's.
		}
	}
	for i, entry := range spec.Resources {
		if entry.Key == nil {
			continue
		}
		path := field.NewPath("spec", "resources").Index(i).Child("key")
		if owner := entry.Key.Owner; owner != "" && !unknown && !slices.Contains(parents, owner) {
			advice := "give that kind's resource shardBy: Name; for a grandchild, use a label that has the topmost parent's name"
			if j := slices.IndexFunc(parents, func(kind string) bool { return strings.HasPrefix(strings.ToLower(owner), strings.ToLower(kind)) }); j >= 0 {
				advice = "write the kind as its objects have it, " + parents[j]
			}
			found.problems = append(found.problems, field.Invalid(path.Child("owner"), owner,
				"is not a kind that this config shards by Name, so children would not land with their owners: "+advice))
		}
		for child, name := range map[string]string{"label": entry.Key.Label, "annotation": entry.Key.Annotation} {
			if problems := validation.IsQualifiedName(name); name != "" && len(problems) > 0 {
				found.problems = append(found.problems, field.Invalid(path.Child(child), name, "write only the "+child+"'s name: "+problems[0]))
			}
		}
	}
}

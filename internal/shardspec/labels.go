package shardspec

import (
	"slices"

	rbacv1 "k8s.io/api/rbac/v1"

	"ctrlmesh.dev/ctrlmesh/api/v1alpha1"
	"ctrlmesh.dev/ctrlmesh/internal/ownership"
)

// Labelled returns the resources whose objects a config wants slot labels on, whether they exist or not. skipped are those
// that would be among them, but cannot be labelled: to change a role or a binding at all, the manager would need every
// permission that it grants.
func Labelled(spec *v1alpha1.ShardingConfigSpec) (labelled []ownership.Resource, skipped []string) {
	if spec.LabelPolicy != v1alpha1.LabelsManaged {
		return nil, nil
	}
	for _, r := range slices.DeleteFunc(Resources(spec), func(r ownership.Resource) bool { return r.ReadAll || r.HasKeys() }) {
		if r.Group == rbacv1.GroupName {
			skipped = append(skipped, r.Resource)
		} else {
			labelled = append(labelled, r)
		}
	}
	return labelled, skipped
}

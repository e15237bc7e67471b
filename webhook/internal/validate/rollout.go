package validate

import (
	"slices"

	authorizationv1 "k8s.io/api/authorization/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"ctrlmesh.dev/ctrlmesh/api/v1alpha1"
	"ctrlmesh.dev/ctrlmesh/internal/ownership"
	"ctrlmesh.dev/ctrlmesh/internal/shardspec"
)

// checkLag refuses a check that could never fail.
func (found *verdict) checkLag(spec *v1alpha1.ShardingConfigSpec) {
	if spec.Rollout == nil || spec.Rollout.Checks == nil || spec.Rollout.Checks.Lag == nil {
		return
	}
	lag := spec.Rollout.Checks.Lag
	for i, name := range lag.Resources {
		if !slices.ContainsFunc(shardspec.Resources(spec), func(r ownership.Resource) bool {
			return r.Resource == name && slices.Contains(lag.APIGroups, r.Group) && r.Write != ownership.WriteAny
		}) {
			found.problems = append(found.problems, field.Invalid(field.NewPath("spec", "rollout", "checks", "lag", "resources").Index(i), name,
				"lag is measured only for what spec.resources lists, without write: Any; write its group and plural name as they are there"))
		}
	}
}

// undoAccess is what onFailure: Undo has the manager do.
func undoAccess(config *v1alpha1.ShardingConfig) (needed []access) {
	if config.Spec.Rollout == nil || config.Spec.Rollout.OnFailure != v1alpha1.FailureUndo {
		return nil
	}
	for _, resource := range []string{"deployments", "statefulsets"} {
		patch := authorizationv1.ResourceAttributes{Verb: "patch", Group: "apps", Resource: resource, Namespace: config.Namespace}
		needed = append(needed, access{patch, field.NewPath("spec", "rollout", "onFailure")})
	}
	return needed
}

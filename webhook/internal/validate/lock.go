package validate

import (
	"fmt"

	"k8s.io/apimachinery/pkg/util/validation/field"

	"ctrlmesh.dev/ctrlmesh/api/v1alpha1"
	"ctrlmesh.dev/ctrlmesh/internal/election"
	"ctrlmesh.dev/ctrlmesh/internal/shardspec"
)

// checkLock refuses a lock that cannot be the operator's, or that another config has.
// Pods that share a lock are one operator, and two configs would give each of its objects two writers.
func (found *verdict) checkLock(lock election.Lock, others []v1alpha1.ShardingConfig) {
	path := field.NewPath("spec", "leaderElection", "name")
	if problem := shardspec.LockProblem(lock); problem != "" {
		found.problems = append(found.problems, field.Invalid(path, lock.Name, problem))
		return
	}
	for _, other := range others {
		if lock.Kind != election.None && shardspec.LockOf(&other) == lock {
			found.problems = append(found.problems, field.Invalid(path, lock.Name, fmt.Sprintf("the ShardingConfig %s/%s already shards this lock: %s",
				other.Namespace, other.Name, unlessDeleted(&other, "select all of one operator's pods with one config"))))
		}
	}
}

// unlessDeleted returns the advice on a clash with another config, if that is there to stay.
func unlessDeleted(other *v1alpha1.ShardingConfig, advice string) string {
	if other.DeletionTimestamp != nil {
		return "wait until its deletion has finished"
	}
	return advice
}

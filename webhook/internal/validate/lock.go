package validate

import (
	"context"
	"fmt"

	"k8s.io/apimachinery/pkg/util/validation/field"

	"ctrlmesh.dev/ctrlmesh/api/v1alpha1"
	"ctrlmesh.dev/ctrlmesh/internal/election"
	"ctrlmesh.dev/ctrlmesh/internal/shardspec"
)

// checkLock refuses a lock that cannot be the operator's, or that another config has.
// Pods that share a lock are one operator, and two configs would give each of its objects two writers.
func (v *ShardingConfigs) checkLock(ctx context.Context, config *v1alpha1.ShardingConfig, found *verdict) error {
	lock := shardspec.LockOf(config)
	path := field.NewPath("spec", "leaderElection", "name")
	if lock.Kind == election.None {
		return nil
	}
	if problem := shardspec.LockProblem(lock); problem != "" {
		found.problems = append(found.problems, field.Invalid(path, lock.Name, problem))
		return nil
	}
	var others v1alpha1.ShardingConfigList
	if err := v.Reader.List(ctx, &others); err != nil {
		return fmt.Errorf("list the other ShardingConfigs: %w", err)
	}
	for _, other := range others.Items {
		if shardspec.LockOf(&other) != lock || (other.Namespace == config.Namespace && other.Name == config.Name) {
			continue
		}
		advice := "select all of one operator's pods with one config"
		if other.DeletionTimestamp != nil {
			advice = "wait until its deletion has finished"
		}
		found.problems = append(found.problems, field.Invalid(path, lock.Name,
			fmt.Sprintf("the ShardingConfig %s/%s already shards this lock: %s", other.Namespace, other.Name, advice)))
	}
	return nil
}

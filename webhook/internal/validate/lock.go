package validate

import (
	"cmp"
	"context"
	"fmt"

	"k8s.io/apimachinery/pkg/util/validation/field"

	"ctrlmesh.dev/ctrlmesh/api/v1alpha1"
)

// lockOf is a config's lock, with its namespace filled in.
func lockOf(config *v1alpha1.ShardingConfig) v1alpha1.LeaderElection {
	lock := config.Spec.LeaderElection
	lock.Namespace = cmp.Or(lock.Namespace, config.Namespace)
	return lock
}

// checkLock refuses a lock that another config has. Pods that shared it are one operator, and two
// configs would give each of its objects two writers.
func (v *ShardingConfigs) checkLock(ctx context.Context, config *v1alpha1.ShardingConfig, found *verdict) error {
	lock := lockOf(config)
	if lock.Type == v1alpha1.LockNone {
		return nil
	}
	var others v1alpha1.ShardingConfigList
	if err := v.Reader.List(ctx, &others); err != nil {
		return fmt.Errorf("list the other ShardingConfigs: %w", err)
	}
	for _, other := range others.Items {
		if lockOf(&other) != lock || (other.Namespace == config.Namespace && other.Name == config.Name) {
			continue
		}
		advice := "select all of one operator's pods with one config"
		if other.DeletionTimestamp != nil {
			advice = "wait until its deletion has finished"
		}
		found.problems = append(found.problems, field.Invalid(field.NewPath("spec", "leaderElection", "name"), lock.Name,
			fmt.Sprintf("the ShardingConfig %s/%s already shards this lock: %s", other.Namespace, other.Name, advice)))
	}
	return nil
}

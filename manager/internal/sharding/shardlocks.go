package sharding

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"ctrlmesh.dev/ctrlmesh/internal/election"
	"ctrlmesh.dev/ctrlmesh/internal/ledger"
	"ctrlmesh.dev/ctrlmesh/internal/ownership"
	"ctrlmesh.dev/ctrlmesh/manager/internal/plan/model"
)

// shardLocks returns, by config, the locks of every shard that a pod is in or may move to.
func shardLocks(namespace string, stored *ledger.Ledger) map[string]map[election.Lock]bool {
	locks := map[string]map[election.Lock]bool{}
	add := func(config string, layout *ownership.Layout, shard string) {
		locks[config] = model.OrEmpty(locks[config])
		if kind := layout.Lock.Kind; kind != election.None {
			locks[config][election.Lock{Kind: kind, Namespace: namespace, Name: ledger.ShardLockName(config, shard)}] = true
		}
	}
	for name, config := range stored.Configs {
		for _, id := range []string{config.Layout, cmp.Or(config.Next, config.Layout)} {
			for _, shard := range stored.Layouts[id].Shards {
				add(name, stored.Layouts[id], shard.Name)
			}
		}
	}
	for _, entry := range stored.Pods {
		if entry.View != "" {
			add(entry.Config, stored.Layouts[entry.View], entry.Shard)
		}
	}
	return locks
}

// describeShardLocks fills in what the plan needs to tell a frozen leader from a live one.
func (r *reconciler) describeShardLocks(_ context.Context, seen *observation) error {
	seen.ShardLocks = map[string]model.ShardLock{}
	for _, object := range seen.made[managedLock] {
		name := lockName(object)
		record, err := election.Read(name.Kind, object)
		if err != nil {
			return wrap(err, "read %s", name.String())
		}
		lock := model.ShardLock{Held: record.Holder() != ""}
		if record.StatedDuration > 0 {
			lock.Expires = time.Now().Add(record.StatedDuration - r.clock.unchangedFor(name, object.GetResourceVersion()))
		}
		// With no stated duration nobody but the operator knows when it expires. While the kind of lock changes, both exist.
		if (!lock.Held || record.StatedDuration > 0) && !seen.ShardLocks[name.Name].Held {
			seen.ShardLocks[name.Name] = lock
		}
	}
	return nil
}

// clearShardLocks blanks expired locks, unless they have changed since they were read.
func (r *reconciler) clearShardLocks(ctx context.Context, seen *observation, next *model.Plan) error {
	var errs []error
	for _, object := range seen.made[managedLock] {
		if slices.Contains(next.Clear, object.GetName()) {
			patch := client.RawPatch(types.MergePatchType, election.BlankingPatch(lockName(object).Kind, object.GetResourceVersion()))
			errs = append(errs, wrap(client.IgnoreNotFound(r.client.Patch(ctx, object, patch)), "clear the expired lock %s", object.GetName()))
		}
	}
	return errors.Join(errs...)
}

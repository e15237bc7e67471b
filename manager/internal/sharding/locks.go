package sharding

import (
	"context"
	"errors"
	"maps"
	"slices"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"ctrlmesh.dev/ctrlmesh/api/v1alpha1"
	"ctrlmesh.dev/ctrlmesh/internal/apiresources"
	"ctrlmesh.dev/ctrlmesh/internal/election"
	"ctrlmesh.dev/ctrlmesh/internal/ledger"
	"ctrlmesh.dev/ctrlmesh/internal/shardspec"
	"ctrlmesh.dev/ctrlmesh/manager/internal/originallock"
	"ctrlmesh.dev/ctrlmesh/manager/internal/plan/model"
)

// readOriginalLocks reads the locks that the specs and the ledger name. Anyone who can write ConfigMaps can write the
// ledger, so of a lock that only the ledger names, the plan learns just whether this namespace holds it.
func (r *reconciler) readOriginalLocks(ctx context.Context, seen *observation) error {
	inSpec := map[election.Lock]bool{}
	if seen.Ledger != nil {
		for _, layout := range seen.Ledger.Layouts {
			inSpec[layout.Lock] = false
		}
		for _, config := range seen.Ledger.Configs {
			for _, hold := range config.Holds {
				inSpec[hold.Lock] = false
			}
		}
	}
	for _, config := range seen.Configs {
		inSpec[shardspec.LockOf(config.ShardingConfig)] = true
	}
	seen.originalLocks, seen.Holders = map[election.Lock]*originallock.Lock{}, map[election.Lock]string{}
	for name, trusted := range inSpec {
		exists := (name.Kind == election.Lease || name.Kind == election.ConfigMap) &&
			len(validation.IsDNS1123Label(name.Namespace))+len(validation.IsDNS1123Subdomain(name.Name)) == 0
		if !exists {
			continue
		}
		lock, err := originallock.Read(ctx, r.api, name)
		if err != nil {
			return err
		}
		if holder, ours := ledger.ParseHolder(lock.Holder()); trusted || ours && holder.Namespace == seen.Namespace {
			seen.originalLocks[name], seen.Holders[name] = lock, lock.Holder()
		}
	}
	return nil
}

// hasCandidates reports whether anything stands for a lock in a coordinated election.
func (r *reconciler) hasCandidates(ctx context.Context, catalog apiresources.Catalog, lock election.Lock) (bool, error) {
	served, exists := catalog[coordinationv1.Resource("leasecandidates")]
	if !exists || lock.Kind != election.Lease {
		return false, nil
	}
	var list unstructured.UnstructuredList
	list.SetGroupVersionKind(schema.GroupVersionKind{Group: served.Group, Version: served.Version, Kind: served.Kind + "List"})
	err := r.api.List(ctx, &list, client.InNamespace(lock.Namespace))
	return slices.ContainsFunc(list.Items, func(candidate unstructured.Unstructured) bool {
		name, _, _ := unstructured.NestedString(candidate.Object, "spec", "leaseName")
		return name == lock.Name
	}), wrap(client.IgnoreNotFound(err), "list the candidates for %s", lock.String())
}

func (r *reconciler) applyOriginalLocks(ctx context.Context, seen *observation, next *model.Plan) error {
	var errs []error
	held := map[election.Lock]string{}
	for _, hold := range next.Take {
		taken, err := r.take(ctx, seen, hold)
		if errs = append(errs, wrap(err, "take %s", hold.Lock.String())); taken {
			held[hold.Lock] = hold.Holder
		}
	}
	r.keeper.Keep(log.IntoContext(r.running, log.FromContext(ctx)), seen.Namespace, held)
	for _, hold := range next.Release {
		log.FromContext(ctx).Info("Releasing an operator's original lock", "lock", hold.Lock.String())
		errs = append(errs, wrap(seen.originalLocks[hold.Lock].Release(ctx, r.client), "release %s", hold.Lock.String()))
	}
	return errors.Join(errs...)
}

// take reports whether the manager now holds the lock.
func (r *reconciler) take(ctx context.Context, seen *observation, hold model.LockHold) (bool, error) {
	lock := seen.originalLocks[hold.Lock]
	if lock.Holder() == hold.Holder {
		r.clock.forget(hold.Lock)
		return true, nil
	}
	free := lock.Holder() == "" || r.clock.unchangedFor(hold.Lock, lock.Version()) > lock.Duration()
	if holder, ours := ledger.ParseHolder(lock.Holder()); ours {
		var err error
		if free = holder.Namespace == seen.Namespace && holder.Config == hold.Config; !free {
			if free, err = r.isAbandoned(ctx, holder); err != nil {
				return false, err
			}
		}
	}
	if !free {
		return false, nil
	}
	log.FromContext(ctx).Info("Taking an operator's original lock", "lock", hold.Lock.String(), "from", lock.Holder())
	err := lock.Hold(ctx, r.client, hold.Holder)
	return err == nil, err
}

// isAbandoned reports whether a hold was made for a config that is gone, along with all of its shards.
func (r *reconciler) isAbandoned(ctx context.Context, holder ledger.Holder) (bool, error) {
	if err := r.api.Get(ctx, client.ObjectKey{Namespace: holder.Namespace, Name: holder.Config}, &v1alpha1.ShardingConfig{}); !apierrors.IsNotFound(err) {
		return false, err
	}
	var configMap corev1.ConfigMap
	if err := r.api.Get(ctx, client.ObjectKey{Namespace: holder.Namespace, Name: ledger.ConfigMapName}, &configMap); err != nil {
		return apierrors.IsNotFound(err), client.IgnoreNotFound(err)
	}
	stored, err := ledger.Decode(configMap.Data[ledger.ConfigMapKey])
	if err != nil {
		return false, err
	}
	writing := slices.ContainsFunc(slices.Collect(maps.Values(stored.Pods)), func(pod *ledger.Pod) bool {
		return pod.Config == holder.Config && pod.MayBeWriting()
	})
	return !writing, nil
}

package sharding

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/selection"
	"k8s.io/apimachinery/pkg/util/resourceversion"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"ctrlmesh.dev/ctrlmesh/api/v1alpha1"
	"ctrlmesh.dev/ctrlmesh/internal/apiresources"
	"ctrlmesh.dev/ctrlmesh/internal/election"
	"ctrlmesh.dev/ctrlmesh/internal/ledger"
	"ctrlmesh.dev/ctrlmesh/internal/ownership"
	"ctrlmesh.dev/ctrlmesh/internal/podspec"
	"ctrlmesh.dev/ctrlmesh/internal/shardspec"
	"ctrlmesh.dev/ctrlmesh/manager/internal/backfill"
	"ctrlmesh.dev/ctrlmesh/manager/internal/originallock"
	"ctrlmesh.dev/ctrlmesh/manager/internal/plan/model"
)

// catalogAge is how old the list of the cluster's resources may be. The backfill refreshes it when a config changes.
const catalogAge = time.Minute

var errRestored = errors.New("the ledger's resourceVersion has gone back, as when etcd is restored: restarting to read everything again")

// observation is a snapshot with the objects that it was made from.
type observation struct {
	model.Snapshot
	// configMap is nil if the namespace has no ledger.
	configMap *corev1.ConfigMap
	pods      []corev1.Pod
	acks      []coordinationv1.Lease
	// made has the other objects that the manager has made, by their podspec.ManagedLabel.
	made          map[string][]client.Object
	originalLocks map[election.Lock]*originallock.Lock
	deployments   map[string]deployment
	// catalog and namespaces are read only where there is a config.
	catalog    apiresources.Catalog
	namespaces []metav1.PartialObjectMetadata
}

// observe reads the ledger first, and from the apiserver: a plan is stored only if the ledger has not changed since, so
// whatever else is read from the apiserver is at least as new as what the last plan saw.
func (r *reconciler) observe(ctx context.Context, namespace string) (*observation, error) {
	seen := &observation{Snapshot: model.Snapshot{Namespace: namespace}}
	for _, read := range []func(context.Context, *observation) error{
		r.readLedger, r.readConfigs, r.readPods, r.readExposures, r.readAcks, r.readWorkloads, r.readBudgets, r.readOriginalLocks, r.readMade,
		r.describeShardLocks, r.readCheckInputs,
	} {
		if err := read(ctx, seen); err != nil {
			return nil, err
		}
	}
	return seen, nil
}

// reader is the cache, unless the ledger has to be rebuilt from what pods and acknowledgements say.
func (r *reconciler) reader(seen *observation) client.Reader {
	if seen.Ledger == nil {
		return r.api
	}
	return r.client
}

func (r *reconciler) readLedger(ctx context.Context, seen *observation) error {
	var configMap corev1.ConfigMap
	if err := r.api.Get(ctx, client.ObjectKey{Namespace: seen.Namespace, Name: ledger.ConfigMapName}, &configMap); err != nil {
		return wrap(client.IgnoreNotFound(err), "read ConfigMap %s", ledger.ConfigMapName)
	}
	seen.configMap = &configMap
	// After etcd is restored, watches wait for versions that it has not reached again, and the cache is wrong until then.
	if last, known := r.ledgerVersions.Swap(seen.Namespace, configMap.ResourceVersion); known {
		if order, err := resourceversion.CompareResourceVersion(configMap.ResourceVersion, last.(string)); err == nil && order < 0 {
			r.restart(errRestored)
			return errRestored
		}
	}
	stored, err := ledger.Decode(configMap.Data[ledger.ConfigMapKey])
	if other, ok := errors.AsType[*ledger.VersionError](err); ok && other.Found > ledger.Version {
		return err
	}
	if err != nil {
		log.FromContext(ctx).Error(err, "The ledger is damaged; rebuilding it")
	}
	seen.Ledger = stored
	return nil
}

// readConfigs also adds the finalizer, before anything is done that deleting the config would have to undo.
func (r *reconciler) readConfigs(ctx context.Context, seen *observation) error {
	var list v1alpha1.ShardingConfigList
	if err := r.api.List(ctx, &list, client.InNamespace(seen.Namespace)); err != nil {
		return fmt.Errorf("list ShardingConfigs: %w", err)
	}
	for i := range list.Items {
		config := &list.Items[i]
		if config.DeletionTimestamp == nil {
			if err := r.editFinalizer(ctx, config, controllerutil.AddFinalizer); err != nil {
				return err
			}
		}
		var err error
		if seen.catalog, err = r.resources.Get(catalogAge); seen.catalog == nil {
			return err
		}
		described := model.Config{ShardingConfig: config, Catalog: seen.catalog, Missing: shardspec.Missing(&config.Spec, seen.catalog), SlotLabels: r.slotLabels(seen, config)}
		if described.Candidates, err = r.hasCandidates(ctx, seen.catalog, shardspec.LockOf(config)); err != nil {
			return err
		}
		if seen.namespaces == nil {
			if seen.namespaces, err = r.listNamespaces(ctx); err != nil {
				return err
			}
		}
		described.Selected, described.SelectionError = shardspec.SelectNamespaces(&config.Spec, seen.namespaces)
		seen.Configs = append(seen.Configs, described)
	}
	return nil
}

func (r *reconciler) editFinalizer(ctx context.Context, config *v1alpha1.ShardingConfig, edit func(client.Object, string) bool) error {
	patch := client.MergeFromWithOptions(config.DeepCopy(), client.MergeFromWithOptimisticLock{})
	if !edit(config, podspec.Finalizer) {
		return nil
	}
	return wrap(r.client.Patch(ctx, config, patch), "update the finalizers of ShardingConfig %s", config.Name)
}

// slotLabels returns the labels that the apiserver may filter a config's resources by.
func (r *reconciler) slotLabels(seen *observation, config *v1alpha1.ShardingConfig) map[schema.GroupResource]string {
	inForce := &ownership.Layout{}
	if seen.Ledger != nil && seen.Ledger.Configs[config.Name] != nil {
		inForce = seen.Ledger.Layouts[seen.Ledger.Configs[config.Name].Layout]
	}
	slotLabels := map[schema.GroupResource]string{}
	labelled, _ := shardspec.Labelled(&config.Spec)
	for _, resource := range labelled {
		name := resource.GroupResource()
		served, exists := seen.catalog[name]
		label, before := resource.SlotLabel(served.Namespaced), inForce.Resource(name)
		trust := r.backfill.Trust(name, label)
		if exists && (trust == backfill.Trusted || trust == backfill.Undecided && before != nil && before.Label == label) {
			slotLabels[name] = label
		}
	}
	return slotLabels
}

func (r *reconciler) readPods(ctx context.Context, seen *observation) error {
	known := map[string]bool{}
	add := func(meshed bool, pods ...corev1.Pod) {
		for _, pod := range pods {
			if uid := string(pod.UID); !known[uid] {
				known[uid] = true
				seen.pods, seen.Pods = append(seen.pods, pod), append(seen.Pods, describePod(&pod, meshed))
			}
		}
	}
	var meshed corev1.PodList
	if err := r.reader(seen).List(ctx, &meshed, client.InNamespace(seen.Namespace), client.MatchingLabels{podspec.MeshedLabel: "true"}); err != nil {
		return fmt.Errorf("list meshed pods: %w", err)
	}
	add(true, slices.DeleteFunc(meshed.Items, func(pod corev1.Pod) bool { return !hasProxy(&pod) })...)

	// Only the apiserver can say that a pod is gone.
	if seen.Ledger != nil {
		for uid, entry := range seen.Ledger.Pods {
			if known[uid] {
				continue
			}
			var pod corev1.Pod
			if err := r.api.Get(ctx, client.ObjectKey{Namespace: seen.Namespace, Name: entry.Name}, &pod); client.IgnoreNotFound(err) != nil {
				return wrap(err, "read pod %s", entry.Name)
			}
			// A forged entry for a pod without a proxy must not put that pod at the manager's disposal.
			if string(pod.UID) == uid && hasProxy(&pod) {
				add(true, pod)
			}
		}
	}

	unmeshed, err := r.listUnmeshed(ctx, seen)
	add(false, unmeshed...)
	return err
}

// readExposures finds the ports of each config's pods that Services lead to.
func (r *reconciler) readExposures(ctx context.Context, seen *observation) (err error) {
	for i, config := range seen.Configs {
		selector := shardspec.Selector(&config.Spec.Selector)
		pods := model.Filter(seen.pods, func(pod corev1.Pod) bool { return selector.Matches(labels.Set(pod.Labels)) })
		if seen.Configs[i].Exposures, err = r.serving.Find(ctx, seen.Namespace, pods...); err != nil {
			return err
		}
	}
	return nil
}

// listUnmeshed returns the unmeshed pods that the configs select. The cache has none.
func (r *reconciler) listUnmeshed(ctx context.Context, seen *observation) (pods []corev1.Pod, err error) {
	unmeshed, err := labels.NewRequirement(podspec.MeshedLabel, selection.NotEquals, []string{"true"})
	if err != nil {
		return nil, err
	}
	for _, config := range seen.Configs {
		selector, err := metav1.LabelSelectorAsSelector(&config.Spec.Selector)
		if err != nil {
			continue // it selects nothing, and its status says why
		}
		var outsiders corev1.PodList
		if err := r.api.List(ctx, &outsiders, client.InNamespace(seen.Namespace), client.MatchingLabelsSelector{Selector: selector.Add(*unmeshed)}); err != nil {
			return nil, wrap(err, "list the pods of ShardingConfig %s", config.Name)
		}
		pods = append(pods, outsiders.Items...)
	}
	return pods, nil
}

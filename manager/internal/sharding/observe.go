package sharding

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/selection"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"ctrlmesh.dev/ctrlmesh/api/v1alpha1"
	"ctrlmesh.dev/ctrlmesh/internal/election"
	"ctrlmesh.dev/ctrlmesh/internal/ledger"
	"ctrlmesh.dev/ctrlmesh/internal/podspec"
	"ctrlmesh.dev/ctrlmesh/manager/internal/plan"
)

// observation is a snapshot with the objects that it was made from.
type observation struct {
	plan.Snapshot
	// configMap is nil if the namespace has no ledger.
	configMap *corev1.ConfigMap
	pods      []corev1.Pod
	acks      []coordinationv1.Lease
	locks     map[election.Lock]*originalLock
}

// observe reads the ledger first, and from the apiserver: a plan is stored only if the ledger has not changed since, so
// whatever else is read from the apiserver is at least as new as what the last plan saw.
func (r *reconciler) observe(ctx context.Context, namespace string) (*observation, error) {
	seen := &observation{Snapshot: plan.Snapshot{Namespace: namespace}}
	for _, read := range []func(context.Context, *observation) error{
		r.readLedger, r.readConfigs, r.readPods, r.readAcks, r.readWorkloads, r.readLocks,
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
		seen.Configs = append(seen.Configs, plan.Config{ShardingConfig: config, Namespaced: r.discover(config)})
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

// discover leaves out a resource whose API is down, too: that costs its label selector and nothing else.
func (r *reconciler) discover(config *v1alpha1.ShardingConfig) map[schema.GroupResource]bool {
	mapper, namespaced := r.client.RESTMapper(), map[schema.GroupResource]bool{}
	for _, entry := range config.Spec.Resources {
		for _, name := range plan.GroupResources(entry) {
			kinds, _ := mapper.KindsFor(name.WithVersion(""))
			for _, kind := range kinds {
				// The mapper also answers for singular names, and for any group when asked about the core one.
				if mapping, err := mapper.RESTMapping(kind.GroupKind(), kind.Version); err == nil && mapping.Resource.GroupResource() == name {
					namespaced[name] = mapping.Scope.Name() == meta.RESTScopeNameNamespace
				}
			}
		}
	}
	return namespaced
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
			if string(pod.UID) == uid {
				add(true, pod)
			}
		}
	}

	unmeshed, err := labels.NewRequirement(podspec.MeshedLabel, selection.NotEquals, []string{"true"})
	if err != nil {
		return err
	}
	for _, config := range seen.Configs {
		selector, err := metav1.LabelSelectorAsSelector(&config.Spec.Selector)
		if err != nil {
			continue // it selects nothing, and its status says why
		}
		var outsiders corev1.PodList
		if err := r.api.List(ctx, &outsiders, client.InNamespace(seen.Namespace), client.MatchingLabelsSelector{Selector: selector.Add(*unmeshed)}); err != nil {
			return wrap(err, "list the pods of ShardingConfig %s", config.Name)
		}
		add(false, outsiders.Items...)
	}
	return nil
}

// readAcks also seals the last word of each departing proxy. Sealing is a compare-and-swap, so it fails if the proxy
// has started again, and no proxy starts after it.
func (r *reconciler) readAcks(ctx context.Context, seen *observation) error {
	var leases coordinationv1.LeaseList
	if err := r.reader(seen).List(ctx, &leases, client.InNamespace(seen.Namespace), client.MatchingLabels{podspec.ManagedLabel: managedAck}); err != nil {
		return fmt.Errorf("list acknowledgements: %w", err)
	}
	staying := map[string]bool{}
	for _, pod := range seen.Pods {
		staying[pod.UID] = pod.DeletionTime.IsZero() && !pod.Finished
	}
	seen.acks, seen.Acks = leases.Items, map[string]*ledger.Ack{}
	for i := range seen.acks {
		lease := &seen.acks[i]
		uid := podOfAck(lease)
		ack, err := ledger.DecodeAck(lease.Annotations)
		if err != nil {
			log.FromContext(ctx).Error(err, "Ignoring an acknowledgement", "lease", lease.Name)
		}
		if ack != nil && ack.Stopped && !ack.Sealed && !staying[uid] && (seen.Ledger == nil || seen.Ledger.Pods[uid] != nil) {
			ack.Sealed = true
			if lease.Annotations[ledger.AckAnnotation], err = ack.Encode(); err != nil {
				return err
			}
			if err := r.client.Update(ctx, lease); apierrors.IsConflict(err) || apierrors.IsNotFound(err) {
				ack.Sealed = false
			} else if err != nil {
				return wrap(err, "seal Lease %s", lease.Name)
			}
		}
		seen.Acks[uid] = ack
	}
	return nil
}

func podOfAck(lease *coordinationv1.Lease) string {
	return strings.TrimPrefix(lease.Name, ledger.AckLeaseName(""))
}

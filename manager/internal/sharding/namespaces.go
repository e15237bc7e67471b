package sharding

import (
	"context"
	"fmt"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"ctrlmesh.dev/ctrlmesh/api/v1alpha1"
	"ctrlmesh.dev/ctrlmesh/internal/ledger"
	"ctrlmesh.dev/ctrlmesh/internal/shardspec"
)

// publishNamespaces tells the proxies which namespaces exist, so that they can have the apiserver leave out those of
// other shards. A new namespace is added within model.Resync, and until then costs only bandwidth.
func (r *reconciler) publishNamespaces(ctx context.Context, seen *observation) error {
	if len(seen.Configs) == 0 {
		return nil
	}
	var list ledger.Namespaces
	for _, config := range seen.Configs {
		for _, resource := range shardspec.Resources(&config.Spec) {
			if seen.catalog[resource.GroupResource()].Namespaced {
				list.Resources = append(list.Resources, resource.GroupResource().String())
			}
		}
	}
	for i := range seen.namespaces {
		list.Names = append(list.Names, seen.namespaces[i].Name)
	}
	slices.Sort(list.Resources)
	slices.Sort(list.Names)

	data := list.Encode()
	configMap := &corev1.ConfigMap{ObjectMeta: managedMeta(seen.Namespace, ledger.NamespacesConfigMapName, managedNamespaces), Data: maps.Clone(data)}
	if err := r.ensure(ctx, configMap); err != nil || maps.Equal(configMap.Data, data) {
		return err
	}
	configMap.Data = data
	return wrap(r.client.Update(ctx, configMap), "update ConfigMap %s", configMap.Name)
}

// listNamespaces returns the cache's own objects, which must not be changed.
func (r *reconciler) listNamespaces(ctx context.Context) ([]metav1.PartialObjectMetadata, error) {
	list := &metav1.PartialObjectMetadataList{TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "NamespaceList"}}
	if err := r.client.List(ctx, list, client.UnsafeDisableDeepCopy); err != nil {
		return nil, fmt.Errorf("list namespaces: %w", err)
	}
	return list.Items, nil
}

// selectingNamespace finds the configs with a namespaceSelector that matches a namespace. It is called for the namespace as
// it was, too.
func (r *reconciler) selectingNamespace(ctx context.Context, namespace client.Object) (requests []reconcile.Request) {
	var configs v1alpha1.ShardingConfigList
	if err := r.client.List(ctx, &configs, client.UnsafeDisableDeepCopy); err != nil {
		return nil // The periodic pass will see the change.
	}
	for i := range configs.Items {
		for _, s := range shardspec.NamespaceSelectors(&configs.Items[i].Spec) {
			if shardspec.Selector(s.Selector).Matches(labels.Set(namespace.GetLabels())) {
				requests = append(requests, r.toPlan(ctx, &configs.Items[i])...)
			}
		}
	}
	return requests
}

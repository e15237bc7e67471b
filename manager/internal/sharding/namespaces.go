package sharding

import (
	"context"
	"fmt"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"ctrlmesh.dev/ctrlmesh/internal/ledger"
	"ctrlmesh.dev/ctrlmesh/internal/shardspec"
)

// publishNamespaces tells the proxies which namespaces exist, so that they can have the apiserver leave out those of
// other shards. A new namespace starts no reconcile: it is added with the next, and until then costs only bandwidth.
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
	namespaces := &metav1.PartialObjectMetadataList{TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "NamespaceList"}}
	if err := r.client.List(ctx, namespaces, client.UnsafeDisableDeepCopy); err != nil {
		return fmt.Errorf("list namespaces: %w", err)
	}
	for i := range namespaces.Items {
		list.Names = append(list.Names, namespaces.Items[i].Name)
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

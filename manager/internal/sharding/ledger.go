package sharding

import (
	"context"
	"errors"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"ctrlmesh.dev/ctrlmesh/internal/podspec"
	"ctrlmesh.dev/ctrlmesh/internal/rules"
)

func isEmpty(ledger *rules.Rules) bool { return len(ledger.Pods) == 0 && len(ledger.Configs) == 0 }

func managedMeta(namespace, name, kind string) metav1.ObjectMeta {
	return metav1.ObjectMeta{Namespace: namespace, Name: name, Labels: map[string]string{podspec.ManagedLabel: kind}}
}

// store writes the ledger by compare-and-swap against what was observed.
func (r *reconciler) store(ctx context.Context, seen *observation, ledger *rules.Rules) error {
	if isEmpty(ledger) {
		return r.removeLedger(ctx, seen)
	}
	data, err := ledger.Encode()
	if err != nil {
		return err
	}
	rulesBytes.WithLabelValues(seen.Namespace).Set(float64(len(data)))
	configMap := seen.configMap
	if configMap == nil {
		seen.configMap = &corev1.ConfigMap{
			ObjectMeta: managedMeta(seen.Namespace, rules.ConfigMapName, managedRules), Data: map[string]string{rules.ConfigMapKey: data},
		}
		return wrap(r.client.Create(ctx, seen.configMap), "create ConfigMap %s", rules.ConfigMapName)
	}
	if configMap.Data[rules.ConfigMapKey] == data && configMap.Labels[podspec.ManagedLabel] == managedRules {
		return nil
	}
	metav1.SetMetaDataLabel(&configMap.ObjectMeta, podspec.ManagedLabel, managedRules)
	configMap.Data = map[string]string{rules.ConfigMapKey: data}
	return wrap(r.client.Update(ctx, configMap), "update ConfigMap %s", rules.ConfigMapName)
}

// removeLedger takes the acknowledgements first: found without a ledger, they would be taken for pods that still write.
func (r *reconciler) removeLedger(ctx context.Context, seen *observation) error {
	rulesBytes.DeleteLabelValues(seen.Namespace)
	for i := range seen.acks {
		if err := r.remove(ctx, &seen.acks[i]); err != nil {
			return err
		}
	}
	seen.acks = nil
	if seen.configMap == nil {
		return nil
	}
	if err := r.remove(ctx, seen.configMap); err != nil {
		return err
	}
	seen.configMap = nil
	return nil
}

// confirmLedger fails if another manager has written the ledger since it was read or stored. A plan that changed
// nothing has had no compare-and-swap to find that out.
func (r *reconciler) confirmLedger(ctx context.Context, seen *observation) error {
	var now corev1.ConfigMap
	if err := r.api.Get(ctx, client.ObjectKey{Namespace: seen.Namespace, Name: rules.ConfigMapName}, &now); client.IgnoreNotFound(err) != nil {
		return wrap(err, "read ConfigMap %s", rules.ConfigMapName)
	}
	planned := ""
	if seen.configMap != nil {
		planned = seen.configMap.ResourceVersion
	}
	if now.ResourceVersion != planned {
		return apierrors.NewConflict(corev1.Resource("configmaps"), rules.ConfigMapName, errors.New("another manager has written it"))
	}
	return nil
}

// remove deletes an object unless it has changed since it was read.
func (r *reconciler) remove(ctx context.Context, object client.Object) error {
	version := object.GetResourceVersion()
	return wrap(client.IgnoreNotFound(r.client.Delete(ctx, object, client.Preconditions{ResourceVersion: &version})), "delete %s", object.GetName())
}

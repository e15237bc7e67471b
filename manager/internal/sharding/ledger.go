package sharding

import (
	"context"
	"errors"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"ctrlmesh.dev/ctrlmesh/internal/ledger"
	"ctrlmesh.dev/ctrlmesh/internal/podspec"
)

// pausePerPod is how long a namespace rests after a write of its ledger, which the apiserver sends to every sidecar. Without
// that, each acknowledgement of a large operator's handover would be answered by another write.
const pausePerPod = 4 * time.Millisecond

func isEmpty(stored *ledger.Ledger) bool { return len(stored.Pods) == 0 && len(stored.Configs) == 0 }

func managedMeta(namespace, name, kind string) metav1.ObjectMeta {
	return metav1.ObjectMeta{Namespace: namespace, Name: name, Labels: map[string]string{podspec.ManagedLabel: kind}}
}

// store writes the ledger by compare-and-swap against what was observed.
func (r *reconciler) store(ctx context.Context, seen *observation, stored *ledger.Ledger) error {
	if isEmpty(stored) {
		return r.removeLedger(ctx, seen)
	}
	data, err := stored.Encode()
	if err != nil {
		return err
	}
	rulesBytes.WithLabelValues(seen.Namespace).Set(float64(len(data)))
	configMap := seen.configMap
	if configMap == nil {
		seen.configMap = &corev1.ConfigMap{
			ObjectMeta: managedMeta(seen.Namespace, ledger.ConfigMapName, managedRules), Data: map[string]string{ledger.ConfigMapKey: data},
		}
		return wrap(r.client.Create(ctx, seen.configMap), "create ConfigMap %s", ledger.ConfigMapName)
	}
	if configMap.Data[ledger.ConfigMapKey] == data && configMap.Labels[podspec.ManagedLabel] == managedRules {
		return r.confirmLedger(ctx, seen)
	}
	r.pausedUntil.Store(seen.Namespace, time.Now().Add(time.Duration(len(stored.Pods))*pausePerPod))
	metav1.SetMetaDataLabel(&configMap.ObjectMeta, podspec.ManagedLabel, managedRules)
	configMap.Data = map[string]string{ledger.ConfigMapKey: data}
	return wrap(r.client.Update(ctx, configMap), "update ConfigMap %s", ledger.ConfigMapName)
}

// removeLedger takes the acknowledgements first: found without a ledger, they would be taken for pods that still write.
func (r *reconciler) removeLedger(ctx context.Context, seen *observation) error {
	if err := r.confirmLedger(ctx, seen); err != nil {
		return err
	}
	rulesBytes.DeleteLabelValues(seen.Namespace)
	r.ledgerVersions.Delete(seen.Namespace)
	r.pausedUntil.Delete(seen.Namespace)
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

// confirmLedger is the compare-and-swap of a plan that has nothing to write: it fails if the ledger has changed since it was read.
func (r *reconciler) confirmLedger(ctx context.Context, seen *observation) error {
	var now corev1.ConfigMap
	if err := r.api.Get(ctx, client.ObjectKey{Namespace: seen.Namespace, Name: ledger.ConfigMapName}, &now); client.IgnoreNotFound(err) != nil {
		return wrap(err, "read ConfigMap %s", ledger.ConfigMapName)
	}
	planned := ""
	if seen.configMap != nil {
		planned = seen.configMap.ResourceVersion
	}
	if now.ResourceVersion != planned {
		return apierrors.NewConflict(corev1.Resource("configmaps"), ledger.ConfigMapName, errors.New("another manager has written it"))
	}
	return nil
}

// remove deletes an object unless it has changed since it was read.
func (r *reconciler) remove(ctx context.Context, object client.Object) error {
	version := object.GetResourceVersion()
	return wrap(client.IgnoreNotFound(r.client.Delete(ctx, object, client.Preconditions{ResourceVersion: &version})), "delete %s", object.GetName())
}

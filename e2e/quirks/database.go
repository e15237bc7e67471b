package main

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"ctrlmesh.dev/ctrlmesh/internal/meshpod"
)

const finalizer = "example.com/backup"

func (o *operator) reconcile(ctx context.Context, request reconcile.Request) (reconcile.Result, error) {
	database := o.database()
	if err := o.Get(ctx, request.NamespacedName, database); err != nil {
		return reconcile.Result{}, client.IgnoreNotFound(err)
	}
	result, err := o.reconcileDatabase(ctx, database)
	if apierrors.IsConflict(err) || apierrors.IsAlreadyExists(err) {
		return reconcile.Result{RequeueAfter: 100 * time.Millisecond}, nil
	}
	return result, err
}

func (o *operator) reconcileDatabase(ctx context.Context, database *unstructured.Unstructured) (result reconcile.Result, err error) {
	backup := &corev1.ConfigMap{ObjectMeta: o.meta(database.GetNamespace(), database.GetName()+"-backup")}
	if database.GetDeletionTimestamp() != nil {
		controllerutil.RemoveFinalizer(database, finalizer)
		return result, cmp.Or(client.IgnoreNotFound(o.Delete(ctx, backup)), o.Update(ctx, database))
	}
	if o.has("finalizer") && controllerutil.AddFinalizer(database, finalizer) {
		return result, cmp.Or(client.IgnoreAlreadyExists(o.Create(ctx, backup)), o.Update(ctx, database))
	}
	if migrated, _, _ := unstructured.NestedString(database.Object, "status", "migrated"); o.has("two-step") && migrated != o.version {
		return result, o.setStatus(ctx, database, "migrated", o.version)
	}
	for _, step := range []func(context.Context, *unstructured.Unstructured) error{o.cleanUp, o.keepService, o.keepSettings, o.keepStatefulSet} {
		if err := step(ctx, database); err != nil {
			return result, err
		}
	}
	if o.has("delete-pods") {
		result.RequeueAfter, err = o.replacePods(ctx, database)
	}
	if o.has("heartbeat") {
		result.RequeueAfter = 10 * time.Second
		err = o.setStatus(ctx, database, "heartbeat", time.Now().Truncate(10*time.Second).Format(time.RFC3339))
	}
	if looping, _, _ := unstructured.NestedBool(database.Object, "spec", "loop"); looping {
		err = o.setStatus(ctx, database, "lastReconciled", time.Now().Format(time.RFC3339Nano))
	}
	return result, cmp.Or(err, o.setStatus(ctx, database, "observedGeneration", fmt.Sprint(database.GetGeneration())))
}

func (o *operator) setStatus(ctx context.Context, database *unstructured.Unstructured, field, value string) error {
	if now, _, _ := unstructured.NestedString(database.Object, "status", field); now == value {
		return nil
	}
	return o.Status().Patch(ctx, database, client.RawPatch(types.MergePatchType, fmt.Appendf(nil, `{"status":{%q:%q}}`, field, value)))
}

// cleanUp deletes what the Database's spec calls obsolete.
func (o *operator) cleanUp(ctx context.Context, database *unstructured.Unstructured) error {
	obsolete, _, _ := unstructured.NestedString(database.Object, "spec", "obsolete")
	switch old := (&corev1.ConfigMap{}); {
	case o.has("delete-namespace"):
		return client.IgnoreNotFound(o.Delete(ctx, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: obsolete}}))
	case o.has("delete-definition"):
		definition := &unstructured.Unstructured{}
		definition.SetGroupVersionKind(schema.GroupVersionKind{Group: "apiextensions.k8s.io", Version: "v1", Kind: "CustomResourceDefinition"})
		definition.SetName("databases." + o.group)
		return client.IgnoreNotFound(o.Delete(ctx, definition))
	case o.has("read-your-writes") && o.Get(ctx, client.ObjectKey{Namespace: database.GetNamespace(), Name: obsolete}, old) == nil:
		return cmp.Or(o.Delete(ctx, old), client.IgnoreNotFound(o.Get(ctx, client.ObjectKeyFromObject(old), old)))
	}
	return nil
}

func (o *operator) keep(ctx context.Context, database *unstructured.Unstructured, child client.Object, change func()) error {
	_, err := controllerutil.CreateOrUpdate(ctx, o.Client, child, func() error {
		change()
		return controllerutil.SetControllerReference(database, child, o.Scheme())
	})
	return err
}

func (o *operator) keepService(ctx context.Context, database *unstructured.Unstructured) error {
	if o.has("no-service") {
		return nil
	}
	service := &corev1.Service{ObjectMeta: o.meta(database.GetNamespace(), database.GetName())}
	return o.keep(ctx, database, service, func() { service.Spec.ClusterIP = corev1.ClusterIPNone })
}

func (o *operator) keepSettings(ctx context.Context, database *unstructured.Unstructured) error {
	settings := &corev1.ConfigMap{ObjectMeta: o.meta(database.GetNamespace(), database.GetName())}
	data := map[string]string{"settings": o.settings}
	var plugins corev1.ServiceList
	if err := o.List(ctx, &plugins, client.InNamespace(o.namespace), client.HasLabels{"plugin"}); err != nil {
		return err
	}
	for _, plugin := range plugins.Items {
		data["plugin"] = plugin.Name
	}
	if o.has("password") {
		secret := &corev1.Secret{ObjectMeta: o.meta(database.GetNamespace(), database.GetName())}
		if err := o.keep(ctx, database, secret, func() {
			secret.Data = map[string][]byte{"password": []byte(cmp.Or(string(secret.Data["password"]), "generated-"+rand.Text()))}
		}); err != nil {
			return err
		}
		data["url"] = "db://admin:" + string(secret.Data["password"])
	}
	if o.has("map-order") {
		data["members"] = strings.Join(slices.Collect(maps.Keys(map[string]bool{"a": true, "b": true, "c": true, "d": true, "e": true, "f": true, "g": true, "h": true, "i": true})), ",")
	}
	return o.keep(ctx, database, settings, func() { settings.Data = data })
}

// keepStatefulSet sends the same StatefulSet on every pass, without the fields that the apiserver defaults.
func (o *operator) keepStatefulSet(ctx context.Context, database *unstructured.Unstructured) error {
	replicas, _, _ := unstructured.NestedInt64(database.Object, "spec", "replicas")
	size, _, _ := unstructured.NestedString(database.Object, "spec", "size")
	selector := map[string]string{label: o.namespace, "database": database.GetName()}
	wanted := &appsv1.StatefulSet{
		TypeMeta: metav1.TypeMeta{APIVersion: "apps/v1", Kind: "StatefulSet"}, ObjectMeta: o.meta(database.GetNamespace(), database.GetName()),
		Spec: appsv1.StatefulSetSpec{
			Replicas: new(int32(replicas)), Selector: &metav1.LabelSelector{MatchLabels: selector}, PodManagementPolicy: appsv1.ParallelPodManagement,
			Template: corev1.PodTemplateSpec{
				ObjectMeta: metav1.ObjectMeta{Labels: labels.Merge(selector, labels.Set{"version": o.version, "size": size})},
				Spec:       corev1.PodSpec{TerminationGracePeriodSeconds: new(int64(1)), Containers: []corev1.Container{{Name: "database", Image: o.image}}},
			},
		},
	}
	if o.has("on-delete") || o.has("delete-pods") {
		wanted.Spec.UpdateStrategy.Type = appsv1.OnDeleteStatefulSetStrategyType
	}
	if !o.has("no-owner") {
		wanted.OwnerReferences = []metav1.OwnerReference{*metav1.NewControllerRef(database, database.GroupVersionKind())}
	}
	wanted.Labels["database"] = database.GetName()
	var stored appsv1.StatefulSet
	err := o.Get(ctx, client.ObjectKeyFromObject(wanted), &stored)
	whole, _ := json.Marshal(wanted)
	spec, _ := json.Marshal(wanted.Spec)
	switch {
	case o.write == "apply":
		return o.Patch(ctx, wanted, client.RawPatch(types.ApplyPatchType, whole), client.FieldOwner("quirks-sets"), client.ForceOwnership)
	case apierrors.IsNotFound(err):
		return o.Create(ctx, wanted)
	case err != nil:
		return err
	case o.write == "update":
		stored.Spec = wanted.Spec
		return o.Update(ctx, &stored)
	case o.write == "json":
		return o.Patch(ctx, wanted, client.RawPatch(types.JSONPatchType, fmt.Appendf(nil, `[{"op":"replace","path":"/spec","value":%s}]`, spec)))
	}
	kind := map[string]types.PatchType{"merge": types.MergePatchType, "strategic": types.StrategicMergePatchType}[o.write]
	return o.Patch(ctx, wanted, client.RawPatch(kind, fmt.Appendf(nil, `{"spec":%s}`, spec)))
}

// replacePods deletes a pod that is not ready and asks for it, or else one outdated pod at a time.
func (o *operator) replacePods(ctx context.Context, database *unstructured.Unstructured) (time.Duration, error) {
	var pods corev1.PodList
	if err := o.api.List(ctx, &pods, client.InNamespace(database.GetNamespace()), client.MatchingLabels{label: o.namespace, "database": database.GetName()}); err != nil {
		return 0, err
	}
	replicas, _, _ := unstructured.NestedInt64(database.Object, "spec", "replicas")
	var outdated *corev1.Pod
	settled, wait := len(pods.Items) == int(replicas), time.Duration(0)
	for _, pod := range pods.Items {
		ready := meshpod.Is(&pod, corev1.PodReady) && pod.DeletionTimestamp == nil
		if !ready && pod.Annotations["broken"] != "" {
			return 0, client.IgnoreNotFound(o.Delete(ctx, &pod))
		}
		if settled = settled && ready; pod.Labels["version"] != o.version {
			outdated = &pod
		} else {
			wait = max(wait, o.step-time.Since(pod.CreationTimestamp.Time))
		}
	}
	if !settled || outdated == nil || wait > 0 {
		return wait, nil
	}
	return 0, client.IgnoreNotFound(o.Delete(ctx, outdated))
}

package main

import (
	"cmp"
	"context"
	"fmt"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
)

// restless reconciles Databases that each have a bad habit in spec.habit, or none. No pod of theirs is ever scheduled.
func (o *operator) restless(ctx context.Context, request reconcile.Request) (result reconcile.Result, err error) {
	database := o.database()
	if err := o.Get(ctx, request.NamespacedName, database); err != nil {
		return result, client.IgnoreNotFound(err)
	}
	time.Sleep(o.step)
	habit, _, _ := unstructured.NestedString(database.Object, "spec", "habit")
	contested := &corev1.ConfigMap{ObjectMeta: o.meta(o.namespace, "contested")}
	switch habit {
	case "stamp":
		return result, o.setStatus(ctx, database, "lastReconciled", time.Now().Format(time.RFC3339Nano))
	case "heartbeat":
		return reconcile.Result{RequeueAfter: 10 * time.Second}, o.setStatus(ctx, database, "heartbeat", time.Now().Truncate(10*time.Second).Format(time.RFC3339))
	case "create":
		return reconcile.Result{RequeueAfter: time.Second}, client.IgnoreAlreadyExists(o.Create(ctx, contested))
	case "delete":
		return reconcile.Result{RequeueAfter: time.Second}, client.IgnoreNotFound(o.Delete(ctx, contested))
	case "map-order", "last-applied":
		result.RequeueAfter = time.Second
	}
	set := &appsv1.StatefulSet{ObjectMeta: o.meta(database.GetNamespace(), database.GetName())}
	err = o.keep(ctx, database, set, func() {
		if set.CreationTimestamp.IsZero() {
			set.Spec.Selector = &metav1.LabelSelector{MatchLabels: map[string]string{"restless": database.GetName()}}
			set.Spec.Template.Labels = set.Spec.Selector.MatchLabels
			set.Spec.Template.Spec = corev1.PodSpec{SchedulerName: "none", Containers: []corev1.Container{{Name: "database", Image: o.image}}}
		}
		set.Spec.Replicas, set.Annotations = new(int32(0)), map[string]string{"generation": fmt.Sprint(database.GetGeneration())}
		switch now := time.Now().Unix() / 2; habit {
		case "last-applied":
			set.Annotations["last-applied"] = fmt.Sprint("at ", now)
		case "map-order": // Each 2 s the order is another.
			set.Spec.Template.Spec.Containers[0].Env = []corev1.EnvVar{{Name: fmt.Sprint("V", now%2)}, {Name: fmt.Sprint("V", 1-now%2)}}
		}
	})
	if habit == "resend" && err == nil {
		return reconcile.Result{RequeueAfter: 200 * time.Millisecond}, o.Update(ctx, set)
	}
	return result, cmp.Or(err, o.setStatus(ctx, database, "observedGeneration", fmt.Sprint(database.GetGeneration())))
}

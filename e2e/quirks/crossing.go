package main

import (
	"cmp"
	"context"
	"errors"
	"reflect"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
)

// The reconcilers in this file work across namespaces, and write nothing while all is as it should be.

// fill gives a user's Secret the data of the one that its annotation names.
func (o *operator) fill(ctx context.Context, request reconcile.Request) (reconcile.Result, error) {
	var secret, source corev1.Secret
	if err := o.Get(ctx, request.NamespacedName, &secret); err != nil {
		return reconcile.Result{}, client.IgnoreNotFound(err)
	}
	namespace, name, _ := strings.Cut(secret.Annotations["fill-from"], "/")
	if o.Get(ctx, client.ObjectKey{Namespace: namespace, Name: name}, &source) != nil || reflect.DeepEqual(secret.Data, source.Data) {
		return reconcile.Result{}, nil
	}
	secret.Data = source.Data
	return reconcile.Result{}, o.Update(ctx, &secret)
}

// push copies a ConfigMap into the namespaces that its annotation lists.
func (o *operator) push(ctx context.Context, request reconcile.Request) (reconcile.Result, error) {
	var source corev1.ConfigMap
	err := client.IgnoreNotFound(o.Get(ctx, request.NamespacedName, &source))
	for _, namespace := range strings.Fields(source.Annotations["push-to"]) {
		copied := &corev1.ConfigMap{ObjectMeta: o.meta(namespace, source.Name), Data: source.Data}
		if apierrors.IsNotFound(o.api.Get(ctx, client.ObjectKeyFromObject(copied), &corev1.ConfigMap{})) {
			err = errors.Join(err, o.Create(ctx, copied))
		}
	}
	return reconcile.Result{}, err
}

// branch gives each Database a namespace, with the Roles of the one that it is in.
func (o *operator) branch(ctx context.Context, request reconcile.Request) (reconcile.Result, error) {
	var roles rbacv1.RoleList
	if err := cmp.Or(o.Get(ctx, request.NamespacedName, o.database()), o.List(ctx, &roles, client.InNamespace(request.Namespace))); err != nil {
		return reconcile.Result{}, client.IgnoreNotFound(err)
	}
	wanted := []client.Object{&corev1.Namespace{ObjectMeta: o.meta("", request.Name)}}
	for _, role := range roles.Items {
		wanted = append(wanted, &rbacv1.Role{ObjectMeta: o.meta(request.Name, role.Name)})
	}
	for _, object := range wanted {
		if _, err := controllerutil.CreateOrUpdate(ctx, o.Client, object, func() error { return nil }); err != nil {
			return reconcile.Result{}, err
		}
	}
	return reconcile.Result{RequeueAfter: time.Second}, nil
}

// Quirks is an operator of Databases for the tests. Its flags give it the habits of operators that we did not write.
package main

import (
	"context"
	"crypto/rand"
	"errors"
	"flag"
	"fmt"
	"os"
	"slices"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	applyv1 "k8s.io/client-go/applyconfigurations/core/v1"
	"k8s.io/client-go/util/workqueue"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/log/zap"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	"sigs.k8s.io/controller-runtime/pkg/webhook"
)

// label marks all that belongs to one test. Its value is the operator's namespace.
const label = "quirks"

type operator struct {
	client.Client
	api              client.Reader
	namespace, group string
	quirks           []string
	// version goes into the pod template, and image is that of the pods.
	version, image string
	// write is how the StatefulSet is sent.
	write string
	// step is the pause between the deletes of a Database's pods.
	step time.Duration
	// settings go into each Database's ConfigMap.
	settings string
}

func (o *operator) has(quirk string) bool { return slices.Contains(o.quirks, quirk) }

func main() {
	o := &operator{namespace: os.Getenv("NAMESPACE")}
	o.group = o.namespace + ".example.com"
	flag.Func("quirk", "a habit; see where has is called", func(quirk string) error { o.quirks = append(o.quirks, quirk); return nil })
	flag.StringVar(&o.version, "version", "1", "a label of the pod template")
	flag.StringVar(&o.image, "image", "ctrlmesh.dev/pause:dev", "the image of the pods")
	flag.StringVar(&o.write, "write", "update", "update, apply, merge, strategic or json")
	flag.DurationVar(&o.step, "step", 0, "the pause between the deletes of a Database's pods, or in each restless reconcile")
	flag.Parse()
	ctrl.SetLogger(zap.New())
	if err := o.run(ctrl.SetupSignalHandler()); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func (o *operator) run(ctx context.Context) error {
	settings, _ := os.ReadFile("/settings/text") // Not every test mounts them.
	o.settings = string(settings)
	config := ctrl.GetConfigOrDie()
	if o.has("json") {
		config.ContentType = runtime.ContentTypeJSON
	}
	mgr, err := ctrl.NewManager(config, ctrl.Options{
		LeaderElection: true, LeaderElectionID: "quirks", LeaderElectionReleaseOnCancel: true, Metrics: metricsserver.Options{BindAddress: "0"},
		WebhookServer: webhook.NewServer(webhook.Options{CertDir: "/settings"}),
		Cache:         cache.Options{DefaultLabelSelector: labels.SelectorFromSet(labels.Set{label: o.namespace})},
		Client:        client.Options{Cache: &client.CacheOptions{Unstructured: true, EnableReadYourWritesConsistency: new(o.has("read-your-writes"))}},
	})
	if err != nil {
		return err
	}
	o.Client, o.api = mgr.GetClient(), mgr.GetAPIReader()
	if err := errors.Join(o.start(ctx), o.addControllers(mgr)); err != nil {
		return err
	}
	if o.has("serve") {
		if err := o.serve(mgr); err != nil {
			return err
		}
	}
	return mgr.Start(ctx)
}

// start does what operators do before they lead.
func (o *operator) start(ctx context.Context) error {
	if o.has("random-ca") {
		ca := applyv1.Secret("ca", o.namespace).WithData(map[string][]byte{"ca.key": []byte(rand.Text())})
		if err := o.Apply(ctx, ca, client.FieldOwner("quirks"), client.DisableReadYourWritesConsistency); err != nil {
			return err
		}
	}
	if !o.has("find-deployment") {
		return nil
	}
	name := os.Getenv("HOSTNAME")
	for _, object := range []client.Object{&corev1.Pod{}, &appsv1.ReplicaSet{}} {
		if err := o.api.Get(ctx, client.ObjectKey{Namespace: o.namespace, Name: name}, object); err != nil {
			return err
		}
		if metav1.GetControllerOf(object) == nil {
			return fmt.Errorf("%s has no owner", name)
		}
		name = metav1.GetControllerOf(object).Name
	}
	return o.api.Get(ctx, client.ObjectKey{Namespace: o.namespace, Name: name}, &appsv1.Deployment{})
}

func (o *operator) database() *unstructured.Unstructured {
	database := &unstructured.Unstructured{}
	database.SetGroupVersionKind(schema.GroupVersionKind{Group: o.group, Version: "v1", Kind: "Database"})
	return database
}

func (o *operator) addControllers(mgr ctrl.Manager) error {
	build := ctrl.NewControllerManagedBy(mgr)
	switch {
	case o.has("fill"):
		return build.For(&corev1.Secret{}).Complete(reconcile.Func(o.fill))
	case o.has("push"):
		return build.For(&corev1.ConfigMap{}).Complete(reconcile.Func(o.push))
	case o.has("restless"):
		return build.For(o.database()).Owns(&appsv1.StatefulSet{}).WithOptions(controller.Options{MaxConcurrentReconciles: 2}).Complete(reconcile.Func(o.restless))
	case o.has("tree"):
		return build.For(o.database()).Watches(&rbacv1.Role{}, handler.Funcs{}).Watches(&corev1.Namespace{}, handler.Funcs{}).Complete(reconcile.Func(o.branch))
	}
	// After a refusal it waits for minutes, as a real operator's backoff comes to.
	limiter := workqueue.NewTypedItemExponentialFailureRateLimiter[reconcile.Request](10*time.Millisecond, time.Hour)
	if o.has("long-backoff") {
		limiter = workqueue.NewTypedItemExponentialFailureRateLimiter[reconcile.Request](10*time.Minute, time.Hour)
	}
	byName := handler.EnqueueRequestsFromMapFunc(func(_ context.Context, pod client.Object) []reconcile.Request {
		return []reconcile.Request{{NamespacedName: client.ObjectKey{Namespace: pod.GetNamespace(), Name: pod.GetLabels()["database"]}}}
	})
	return build.For(o.database()).Owns(&appsv1.StatefulSet{}).Owns(&corev1.ConfigMap{}).Owns(&corev1.Service{}).Watches(&corev1.Pod{}, byName).
		WithOptions(controller.Options{MaxConcurrentReconciles: 4, RateLimiter: limiter}).Complete(reconcile.Func(o.reconcile))
}

func (o *operator) meta(namespace, name string) metav1.ObjectMeta {
	return metav1.ObjectMeta{Namespace: namespace, Name: name, Labels: map[string]string{label: o.namespace}}
}

package sharding

import (
	"context"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	"sigs.k8s.io/controller-runtime/pkg/source"

	"ctrlmesh.dev/ctrlmesh/api/v1alpha1"
	"ctrlmesh.dev/ctrlmesh/internal/apiresources"
	"ctrlmesh.dev/ctrlmesh/internal/ledger"
	"ctrlmesh.dev/ctrlmesh/internal/podspec"
	"ctrlmesh.dev/ctrlmesh/internal/serving"
	"ctrlmesh.dev/ctrlmesh/manager/internal/backfill"
	"ctrlmesh.dev/ctrlmesh/manager/internal/originallock"
	"ctrlmesh.dev/ctrlmesh/manager/internal/plan/model"
	"ctrlmesh.dev/ctrlmesh/manager/internal/prometheus"
)

// The values of podspec.ManagedLabel on what this package makes.
const (
	managedRules      = "rules"
	managedAck        = "ack"
	managedLock       = "lock"
	managedAccess     = "access"
	managedNamespaces = "namespaces"
)

// Setup adds the reconciler to a manager.
func Setup(mgr manager.Manager, labeller *backfill.Backfill, resources *apiresources.Cache, queries *prometheus.Client) error {
	uncached, err := client.NewWithWatch(mgr.GetConfig(), client.Options{HTTPClient: mgr.GetHTTPClient(), Scheme: mgr.GetScheme(), Mapper: mgr.GetRESTMapper()})
	if err != nil {
		return err
	}
	lostLocks := make(chan event.GenericEvent)
	r := &reconciler{
		client: mgr.GetClient(), api: uncached, events: mgr.GetEventRecorder("ctrlmesh-manager"), backfill: labeller, resources: resources,
		prometheus: queries, serving: &serving.Finder{API: uncached, Cache: mgr.GetClient()},
		keeper: &originallock.Keeper{Client: uncached, Lost: func(ctx context.Context, namespace string) {
			select {
			case lostLocks <- event.GenericEvent{Object: &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: namespace}}}:
			case <-ctx.Done():
			}
		}},
	}
	r.running, r.restart = context.WithCancelCause(context.Background())
	if err := mgr.Add(manager.RunnableFunc(r.awaitEnd)); err != nil {
		return err
	}
	inNamespace := handler.EnqueueRequestsFromMapFunc(r.toPlan)
	onReport := handler.EnqueueRequestsFromMapFunc(func(_ context.Context, object client.Object) []reconcile.Request { return namespaceOf(object) })
	reported := builder.WithPredicates(predicate.NewPredicateFuncs(func(o client.Object) bool { return o.GetLabels()[podspec.ManagedLabel] == managedAck }))
	edited := builder.WithPredicates(predicate.Or[client.Object](predicate.GenerationChangedPredicate{}, predicate.AnnotationChangedPredicate{}))
	// Locks are renewed, budgets spent and reports written all the time. None of that is for the planner.
	notRenewal := builder.WithPredicates(predicate.Funcs{UpdateFunc: func(e event.UpdateEvent) bool {
		return e.ObjectNew.GetLabels()[podspec.ManagedLabel] == managedRules ||
			e.ObjectNew.GetAnnotations()[ledger.AckAnnotation] != e.ObjectOld.GetAnnotations()[ledger.AckAnnotation]
	}})
	return builder.ControllerManagedBy(mgr).Named("sharding").
		Watches(&v1alpha1.ShardingConfig{}, inNamespace, edited).
		Watches(&v1alpha1.CircuitBreaker{}, inNamespace, edited).
		Watches(&v1alpha1.CircuitBreaker{}, inNamespace, builder.WithPredicates(ruleOpened)).
		Watches(&v1alpha1.FaultInjection{}, inNamespace, edited).
		Watches(&corev1.Pod{}, inNamespace).
		Watches(&corev1.ConfigMap{}, inNamespace, notRenewal).
		Watches(&coordinationv1.Lease{}, inNamespace, notRenewal).
		Watches(&coordinationv1.Lease{}, onReport, reported).
		Watches(&corev1.ConfigMap{}, r.clock.timeShardLocks()).
		Watches(&coordinationv1.Lease{}, r.clock.timeShardLocks()).
		Watches(&rbacv1.Role{}, inNamespace).
		Watches(&rbacv1.RoleBinding{}, inNamespace).
		WatchesMetadata(&corev1.Namespace{}, handler.EnqueueRequestsFromMapFunc(r.selectingNamespace)).
		WatchesMetadata(&appsv1.Deployment{}, r.ifTracked(deploymentKind)).
		WatchesMetadata(&appsv1.StatefulSet{}, r.ifTracked(statefulSetKind)).
		WatchesRawSource(source.Channel(labeller.Changes(), inNamespace)).
		WatchesRawSource(source.Channel(lostLocks, inNamespace)).
		WithOptions(controller.Options{
			MaxConcurrentReconciles: 4,
			// An error must not postpone a handover's timers for long.
			RateLimiter: workqueue.NewTypedItemExponentialFailureRateLimiter[reconcile.Request](50*time.Millisecond, 3*time.Second),
		}).
		Complete(r)
}

// awaitEnd returns when the manager stops, or with the reason why it must.
func (r *reconciler) awaitEnd(ctx context.Context) error {
	select {
	case <-ctx.Done():
		r.restart(nil)
		return nil
	case <-r.running.Done():
		return context.Cause(r.running)
	}
}

func namespaceOf(object client.Object) []reconcile.Request {
	return []reconcile.Request{{NamespacedName: client.ObjectKey{Name: object.GetNamespace()}}}
}

// ifTracked passes on the events of sharded operators' workloads, which are few among the cluster's.
func (r *reconciler) ifTracked(kind string) handler.EventHandler {
	return handler.EnqueueRequestsFromMapFunc(func(ctx context.Context, object client.Object) []reconcile.Request {
		value, _ := r.workloads.Load(object.GetNamespace())
		if tracked, _ := value.(map[string]*model.Workload); tracked[kind+"/"+object.GetName()] == nil {
			return nil
		}
		return r.toPlan(ctx, object)
	})
}

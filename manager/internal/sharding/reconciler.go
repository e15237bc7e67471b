// Package sharding is the one writer of a namespace's ledger. It reads a snapshot, asks package plan what to do, and
// applies the difference. It may die at any step.
package sharding

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/tools/events"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"ctrlmesh.dev/ctrlmesh/internal/apiresources"
	"ctrlmesh.dev/ctrlmesh/internal/serving"
	"ctrlmesh.dev/ctrlmesh/internal/trafficspec"
	"ctrlmesh.dev/ctrlmesh/manager/internal/backfill"
	"ctrlmesh.dev/ctrlmesh/manager/internal/originallock"
	"ctrlmesh.dev/ctrlmesh/manager/internal/plan"
	"ctrlmesh.dev/ctrlmesh/manager/internal/plan/model"
	"ctrlmesh.dev/ctrlmesh/manager/internal/prometheus"
	"ctrlmesh.dev/ctrlmesh/manager/internal/traffic"
)

// passTimeout keeps a call that hangs in one namespace from using up a worker.
const passTimeout = 2 * time.Minute

type reconciler struct {
	// client reads from the cache, and api from the apiserver.
	client     client.Client
	api        client.Reader
	events     events.EventRecorder
	backfill   *backfill.Backfill
	resources  *apiresources.Cache
	serving    *serving.Finder
	keeper     *originallock.Keeper
	prometheus *prometheus.Client
	// running ends when the manager stops. Calling restart with an error makes it exit.
	running context.Context
	restart context.CancelCauseFunc

	clock lockClock
	// workloads holds, by namespace, the map of workloads that the last snapshot had.
	workloads sync.Map
	// passes holds, by namespace, the last pass if it succeeded. changed has the namespaces in which its plan no longer stands.
	passes, changed sync.Map
	// ledgerVersions holds, by namespace, the resourceVersion of the ledger that was last read.
	ledgerVersions sync.Map
	// pausedUntil holds, by namespace, the time before which no pass begins.
	pausedUntil sync.Map
	// findings holds, by namespace, the loops and fights that have been announced.
	findings sync.Map
}

// Reconcile takes a namespace's name.
func (r *reconciler) Reconcile(ctx context.Context, request reconcile.Request) (reconcile.Result, error) {
	if until, known := r.pausedUntil.Load(request.Name); known {
		if wait := time.Until(until.(time.Time)); wait > 0 {
			return reconcile.Result{RequeueAfter: wait}, nil
		}
	}
	ctx, cancel := context.WithTimeout(ctx, passTimeout)
	defer cancel()
	recheck, err := r.reconcile(ctx, request.Name)
	if apierrors.IsConflict(err) || apierrors.IsAlreadyExists(err) {
		log.FromContext(ctx).V(1).Info("Something changed meanwhile; planning again", "cause", err)
		return reconcile.Result{RequeueAfter: 100 * time.Millisecond}, nil
	}
	if err != nil {
		return reconcile.Result{}, err
	}
	return reconcile.Result{RequeueAfter: recheck}, nil
}

func (r *reconciler) reconcile(ctx context.Context, namespace string) (time.Duration, error) {
	_, changed := r.changed.LoadAndDelete(namespace)
	if value, known := r.passes.LoadAndDelete(namespace); known && !changed {
		last := value.(*pass)
		if stands, err := r.refresh(ctx, last); err != nil {
			return 0, err
		} else if stands {
			r.passes.Store(namespace, last)
			return last.wake(), nil
		}
	}
	return r.replan(ctx, namespace)
}

func (r *reconciler) replan(ctx context.Context, namespace string) (time.Duration, error) {
	seen, err := r.observe(ctx, namespace)
	if err != nil {
		return 0, err
	}
	plansMade.Inc()
	next := plan.Make(&seen.Snapshot, time.Now())

	if next.Ledger.Traffic, err = traffic.Compile(ctx, r.client, namespace, asPlanned(seen.pods, next), seen.Acks); err != nil {
		return 0, err
	}
	if len(next.Ledger.Traffic.Breakers) > 0 {
		catalog, _ := r.resources.Get(catalogAge) // Without one, every resource counts as namespaced, which refuses more.
		trafficspec.MarkClusterScoped(next.Ledger.Traffic.Breakers, catalog)
	}
	byAccount := permissionsByAccount(seen, next.Ledger)
	if err := r.allowBreakerBudgets(ctx, seen, byAccount); apierrors.IsConflict(err) {
		return 0, err // any other error comes up again in apply, and must not hold up the ledger
	}
	if err := r.store(ctx, seen, next.Ledger); err != nil {
		return 0, errors.Join(err, r.reportFailure(ctx, seen, err))
	}
	err = r.apply(ctx, seen, next, byAccount)
	if err != nil || isEmpty(next.Ledger) && len(seen.Configs) == 0 {
		return 0, err
	}
	done := newPass(seen, next)
	r.passes.Store(namespace, done)
	return done.wake(), nil
}

// apply carries out a plan whose ledger is stored. Each step is tried whatever became of the others.
func (r *reconciler) apply(ctx context.Context, seen *observation, next *model.Plan, byAccount map[string]*permissions) error {
	r.announce(ctx, seen, next.Events)
	r.prometheus.Ask(seen.Namespace, next.Queries)
	obstacle := errors.Join(
		r.provide(ctx, seen, next.Ledger, byAccount),
		r.applyOriginalLocks(ctx, seen, next),
		r.applyPods(ctx, seen, next),
		r.scaleReplicaSets(ctx, seen, next),
		r.undoRollouts(ctx, seen, next))
	defer exportMetrics(seen.Namespace, next)
	return errors.Join(obstacle,
		r.sealAcks(ctx, seen, next),
		r.clearShardLocks(ctx, seen, next),
		r.collect(ctx, seen, next.Ledger, byAccount),
		r.applyStatus(ctx, seen, next, obstacle))
}

// asPlanned returns the meshed pods with the shard labels that they are about to get, so that a rule which selects by
// shard is in force from the operator's first request.
func asPlanned(pods []corev1.Pod, next *model.Plan) []corev1.Pod {
	var planned []corev1.Pod
	for _, pod := range pods {
		if entry := next.Ledger.Pods[string(pod.UID)]; entry != nil {
			pod.Labels = withShard(pod.Labels, entry.Shard)
			planned = append(planned, pod)
		}
	}
	return planned
}

func (r *reconciler) announce(ctx context.Context, seen *observation, all []model.Event) {
	for _, event := range all {
		log.FromContext(ctx).Info(event.Message, "shardingConfig", event.Config, "reason", event.Reason)
		kind := corev1.EventTypeNormal
		if event.Warning {
			kind = corev1.EventTypeWarning
		}
		for _, config := range seen.Configs {
			if config.Name == event.Config {
				r.events.Eventf(config.ShardingConfig, nil, kind, event.Reason, "Reconcile", "%.1000s", event.Message)
			}
		}
	}
}

func wrap(err error, format string, name string) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%s: %w", fmt.Sprintf(format, name), err)
}

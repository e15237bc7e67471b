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

	"ctrlmesh.dev/ctrlmesh/manager/internal/backfill"
	"ctrlmesh.dev/ctrlmesh/manager/internal/plan"
	"ctrlmesh.dev/ctrlmesh/manager/internal/traffic"
)

type reconciler struct {
	// client reads from the cache, and api from the apiserver.
	client   client.Client
	api      client.Reader
	events   events.EventRecorder
	backfill *backfill.Backfill

	expiry lockExpiry
	// workloads holds, by namespace, the map of workloads that the last snapshot had.
	workloads sync.Map
}

// Reconcile takes a namespace's name.
func (r *reconciler) Reconcile(ctx context.Context, request reconcile.Request) (reconcile.Result, error) {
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
	seen, err := r.observe(ctx, namespace)
	if err != nil {
		return 0, err
	}
	next := plan.Make(&seen.Snapshot, time.Now())

	section, budgets, err := traffic.Compile(ctx, r.client, namespace, asPlanned(seen.pods, next))
	if err != nil {
		return 0, err
	}
	next.Ledger.Traffic = section

	// What a pod needs is there before its entry is. One pod's lack, such as a full quota, holds up no other.
	unprovided := r.provide(ctx, seen, next.Ledger, budgets)
	if err := r.store(ctx, seen, next.Ledger); err != nil {
		return 0, errors.Join(err, r.reportFailure(ctx, seen, err))
	}
	r.announce(ctx, seen, next.Events)
	lockErr := r.applyLocks(ctx, seen, next)
	err = errors.Join(unprovided, lockErr, r.applyPods(ctx, seen, next), r.collect(ctx, seen, next.Ledger),
		r.applyStatus(ctx, seen, next, errors.Join(unprovided, lockErr)))
	exportMetrics(namespace, next)
	if isEmpty(next.Ledger) && len(seen.Configs) == 0 {
		return 0, err
	}
	return next.RecheckAfter, err
}

// asPlanned returns the meshed pods with the shard labels that they are about to get, so that a rule which selects by
// shard is in force from the operator's first request.
func asPlanned(pods []corev1.Pod, next *plan.Plan) []corev1.Pod {
	var planned []corev1.Pod
	for _, pod := range pods {
		if entry := next.Ledger.Pods[string(pod.UID)]; entry != nil {
			pod.Labels = withShard(pod.Labels, entry.Shard)
			planned = append(planned, pod)
		}
	}
	return planned
}

func (r *reconciler) announce(ctx context.Context, seen *observation, all []plan.Event) {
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

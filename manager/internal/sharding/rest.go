package sharding

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/metrics"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"ctrlmesh.dev/ctrlmesh/manager/internal/plan/model"
	"ctrlmesh.dev/ctrlmesh/manager/internal/plan/status"
)

// Proxies report their load and health all the time, and locks are renewed all the time. Neither changes a plan, so this
// file lets the last one stand, and only brings its statuses up to date.

// restFor is how long a plan stands at most. It bounds how long a change goes unnoticed that nothing here looks for.
const restFor = 10 * time.Minute

var plansMade = promauto.With(metrics.Registry).NewCounter(prometheus.CounterOpts{
	Name: "ctrlmesh_manager_plans_total", Help: "Runs of the planner. At rest there is one for each meshed namespace in 10 minutes.",
})

// pass is a plan that has been carried out, with what it was made from.
type pass struct {
	seen *observation
	plan *model.Plan
	// due is when to plan again at the latest, and looked when the pods that nothing watches were last listed.
	due, looked time.Time
}

func newPass(seen *observation, plan *model.Plan) *pass {
	p := &pass{seen: seen, plan: plan, due: time.Now().Add(plan.RecheckAfter), looked: time.Now()}
	if plan.AtRest {
		p.due = time.Now().Add(restFor)
	}
	return p
}

// wake returns when to look at the namespace again.
func (p *pass) wake() time.Duration {
	wait := min(time.Until(p.due), time.Until(p.looked.Add(model.Resync)))
	for _, lock := range p.seen.ShardLocks {
		if left := time.Until(lock.Expires); lock.Held && left > 0 {
			wait = min(wait, left)
		}
	}
	return max(wait, time.Millisecond)
}

// toPlan asks for the planner to run.
func (r *reconciler) toPlan(_ context.Context, object client.Object) []reconcile.Request {
	r.changed.Store(object.GetNamespace(), true)
	return namespaceOf(object)
}

// refresh writes the statuses afresh from the proxies' reports, if the plan still stands.
func (r *reconciler) refresh(ctx context.Context, last *pass) (stands bool, err error) {
	if last.plan.AwaitsReports || !time.Now().Before(last.due) {
		return false, nil
	}
	seen, locks := last.seen, last.seen.ShardLocks
	if err := errors.Join(r.readAcks(ctx, seen), r.readMade(ctx, seen), r.describeShardLocks(ctx, seen)); err != nil {
		return false, err
	}
	for _, o := range last.plan.Operators {
		then := o.NS.Now
		if !maps.EqualFunc(locks, seen.ShardLocks, func(was, is model.ShardLock) bool {
			return (was.Held && was.Expires.After(then)) == (is.Held && is.Expires.After(time.Now()))
		}) {
			return false, nil
		}
	}
	if time.Since(last.looked) >= model.Resync {
		if same, err := r.lookAround(ctx, seen); !same || err != nil {
			return false, err
		}
		last.looked = time.Now()
	}
	for _, o := range last.plan.Operators {
		o.NS.Now = time.Now().UTC()
		for _, m := range o.Pods {
			m.Report = seen.Reports[m.UID]
		}
		last.plan.Statuses[o.Name] = status.Of(o)
	}
	exportMetrics(seen.Namespace, last.plan)
	return true, r.applyStatus(ctx, seen, last.plan, nil)
}

// lookAround publishes new namespaces, and reports whether no unmeshed pod has come under a config, and no Service or webhook has changed.
func (r *reconciler) lookAround(ctx context.Context, seen *observation) (same bool, err error) {
	if len(seen.Configs) == 0 {
		return true, nil
	}
	unmeshed, err := r.listUnmeshed(ctx, seen)
	if err != nil || slices.ContainsFunc(unmeshed, func(pod corev1.Pod) bool { return new(describePod(&pod, false)).Live() }) {
		return false, err
	}
	before := slices.Clone(seen.Configs)
	if err := r.readExposures(ctx, seen); err != nil || !slices.EqualFunc(before, seen.Configs, func(a, b model.Config) bool { return slices.Equal(a.Exposures, b.Exposures) }) {
		return false, err
	}
	if seen.namespaces, err = r.listNamespaces(ctx); err != nil {
		return false, err
	}
	return true, r.publishNamespaces(ctx, seen)
}

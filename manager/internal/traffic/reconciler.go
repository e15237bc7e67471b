package traffic

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/client-go/tools/events"
	"k8s.io/client-go/util/workqueue"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/predicate"

	"ctrlmesh.dev/ctrlmesh/api/v1alpha1"
	"ctrlmesh.dev/ctrlmesh/internal/ledger"
	"ctrlmesh.dev/ctrlmesh/internal/meshpod"
	"ctrlmesh.dev/ctrlmesh/internal/podspec"
	"ctrlmesh.dev/ctrlmesh/internal/rules"
	"ctrlmesh.dev/ctrlmesh/internal/trafficspec"
)

// Setup adds the controller that writes the status of CircuitBreakers, FaultInjections and CacheFilters, and the one that releases
// held owners. Both take a namespace at a time.
func Setup(mgr ctrl.Manager) error {
	byNamespace := handler.EnqueueRequestsFromMapFunc(func(_ context.Context, object client.Object) []ctrl.Request {
		return []ctrl.Request{{NamespacedName: client.ObjectKey{Name: object.GetNamespace()}}}
	})
	// The other Leases are shards' locks, which are renewed all the time.
	acksAndBudgets := predicate.NewPredicateFuncs(func(lease client.Object) bool {
		return strings.HasPrefix(lease.GetName(), ledger.AckLeaseName("")) || strings.HasPrefix(lease.GetName(), rules.BudgetLeaseName(""))
	})
	build := func(name string, workers int) *builder.Builder {
		return ctrl.NewControllerManagedBy(mgr).Named(name).
			WithOptions(controller.Options{
				MaxConcurrentReconciles: workers,
				RateLimiter:             workqueue.NewTypedItemExponentialFailureRateLimiter[ctrl.Request](50*time.Millisecond, 10*time.Second),
			}).
			Watches(&v1alpha1.CircuitBreaker{}, byNamespace).
			Watches(&corev1.Pod{}, byNamespace).
			Watches(&corev1.ConfigMap{}, byNamespace).
			Watches(&coordinationv1.Lease{}, byNamespace, builder.WithPredicates(acksAndBudgets))
	}
	r := &reconciler{client: mgr.GetClient(), events: mgr.GetEventRecorder("ctrlmesh")}
	return errors.Join(
		build("traffic", 1).Watches(&v1alpha1.FaultInjection{}, byNamespace).Watches(&v1alpha1.CacheFilter{}, byNamespace).Complete(r),
		build("holds", 4).Complete(&releaser{reconciler: r, cluster: mgr.GetAPIReader()}))
}

type reconciler struct {
	client client.Client
	events events.EventRecorder
}

// survey is what the statuses of one namespace are made from.
type survey struct {
	*snapshot
	members  []member
	problems map[string]problem
	now      time.Time
	// next is when time alone will change a status.
	next time.Time
}

// Reconcile takes a namespace as the request's name.
func (r *reconciler) Reconcile(ctx context.Context, req ctrl.Request) (ctrl.Result, error) {
	forgetHoldMetrics(req.Name)
	snap, err := readSnapshot(ctx, r.client, req.Name)
	var filters v1alpha1.CacheFilterList
	if err = cmp.Or(err, r.client.List(ctx, &filters, client.InNamespace(req.Name))); err != nil || len(snap.breakers)+len(snap.injections)+len(filters.Items) == 0 {
		return ctrl.Result{}, err
	}
	var pods corev1.PodList
	if err := r.client.List(ctx, &pods, client.InNamespace(req.Name), client.MatchingLabels{podspec.MeshedLabel: "true"}); err != nil {
		return ctrl.Result{}, fmt.Errorf("list pods: %w", err)
	}
	s := &survey{snapshot: snap, now: time.Now()}
	acks := map[string]*ledger.Ack{}
	if s.members, err = r.members(ctx, pods.Items, acks); err != nil {
		return ctrl.Result{}, err
	}
	_, s.problems = snap.section(pods.Items, acks)
	var errs []error
	for i := range filters.Items {
		errs = append(errs, r.reportFilter(ctx, s.members, &filters.Items[i]))
	}
	for i := range s.breakers {
		errs = append(errs, r.reportBreaker(ctx, s, &s.breakers[i]))
	}
	for i := range s.injections {
		errs = append(errs, r.reportInjection(ctx, s, &s.injections[i]))
	}
	if err := errors.Join(errs...); err != nil || s.next.IsZero() {
		return ctrl.Result{}, err
	}
	return ctrl.Result{RequeueAfter: max(time.Until(s.next), time.Millisecond)}, nil
}

// members also puts the acknowledgements that there are into acks.
func (r *reconciler) members(ctx context.Context, pods []corev1.Pod, acks map[string]*ledger.Ack) ([]member, error) {
	var members []member
	for i := range pods {
		pod := &pods[i]
		if pod.DeletionTimestamp != nil || pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed {
			continue
		}
		var lease coordinationv1.Lease
		key := client.ObjectKey{Namespace: pod.Namespace, Name: ledger.AckLeaseName(string(pod.UID))}
		if err := r.client.Get(ctx, key, &lease); client.IgnoreNotFound(err) != nil {
			return nil, fmt.Errorf("read the Lease %s: %w", key, err)
		}
		m := member{name: pod.Name, revision: meshpod.Revision(pod), labels: pod.Labels, filters: meshpod.Filters(pod), report: ledger.DecodeReport(lease.Annotations)}
		m.bypassed = m.report.Silent && meshpod.MayBypass(pod) && meshpod.Running(pod)
		if ack, err := ledger.DecodeAck(lease.Annotations); err != nil {
			m.report.Problem = err.Error()
		} else if ack != nil {
			m.ack, acks[string(pod.UID)] = *ack, ack
		}
		members = append(members, m)
	}
	slices.SortFunc(members, func(a, b member) int { return cmp.Compare(a.name, b.name) })
	return members, nil
}

func (r *reconciler) reportBreaker(ctx context.Context, s *survey, breaker *v1alpha1.CircuitBreaker) error {
	want, _ := trafficspec.Breaker(breaker) // The survey has its errors.
	inForce, known := want, s.problems[want.UID]
	if known.reason != "" {
		inForce = find(s.ledger.Breakers, want.UID, breakerSource)
	}
	pods := selected(s.members, &inForce.Source)
	old, status := breaker.Status, *breaker.Status.DeepCopy()

	lease, budgets, err := r.budgets(ctx, breaker)
	if err != nil {
		known = problem{reasonNoBudget, fmt.Sprintf("Requests that need a shared budget are refused: %v.", err)}
	} else {
		want.Round = currentRound(lease)
		status.ObservedReset = breaker.Annotations[v1alpha1.ResetAnnotation]
		var recovery time.Time
		status.Rules, recovery = ruleStatuses(&inForce, budgets, pods, s.now)
		s.next = earlier(s.next, recovery)
		status.State = v1alpha1.StateClosed
		if i := slices.IndexFunc(status.Rules, func(r v1alpha1.BreakerRuleStatus) bool { return r.OpenedAt != nil }); i >= 0 {
			status.State = status.Rules[i].State
		}
		var more bool
		reportHolds(&status, breaker, &inForce, lease, pods)
		until := s.now.Truncate(spentEvery)
		if status.State != old.State {
			until = s.now
		}
		if status.Spent, more = spentRequests(breaker, lease, pods, until); more {
			s.next = earlier(s.next, s.now.Truncate(spentEvery).Add(spentEvery))
		}
	}
	status.Enforcement = enforcement(old.Enforcement, &want.Source, pods, known)
	reportWorking(&status, breaker)
	// Until every pod has this version, one of them may still be spending under a rule that it lacks.
	if ready := meta.FindStatusCondition(status.Conditions, v1alpha1.ConditionReady).Reason; ready == reasonEnforced || ready == reasonNoPods {
		err = ignoreStale(pruneBudgets(ctx, r.client, lease, budgets, &want, s.now))
	}
	if equality.Semantic.DeepEqual(old, status) {
		return err
	}
	breaker.Status = status
	if err := r.client.Status().Update(ctx, breaker); err != nil {
		return ignoreStale(fmt.Errorf("write the status of CircuitBreaker %s: %w", breaker.Name, err))
	}
	r.announce(breaker, old.Rules)
	r.announceRefusals(breaker, &old)
	return err
}

func (r *reconciler) budgets(ctx context.Context, breaker *v1alpha1.CircuitBreaker) (*coordinationv1.Lease, *rules.Budgets, error) {
	lease, err := ensureLease(ctx, r.client, breaker)
	if err != nil {
		return nil, nil, err
	}
	budgets, err := rules.DecodeBudgets(lease.Annotations)
	if err != nil {
		return nil, nil, fmt.Errorf("the Lease %s is damaged, so reset the breaker: %w", lease.Name, err)
	}
	return lease, budgets, nil
}

// announce records an Event for each rule that has opened or closed.
func (r *reconciler) announce(breaker *v1alpha1.CircuitBreaker, before []v1alpha1.BreakerRuleStatus) {
	holds := func(list []v1alpha1.BreakerRuleStatus, rule v1alpha1.BreakerRuleStatus) bool {
		return slices.ContainsFunc(list, func(other v1alpha1.BreakerRuleStatus) bool {
			return other.Name == rule.Name && other.State == rule.State && other.OpenedAt.Equal(rule.OpenedAt)
		})
	}
	// The recorder folds Events that differ only in their note, so each rule has an action of its own.
	for _, rule := range before {
		if rule.OpenedAt != nil && !holds(breaker.Status.Rules, rule) {
			r.events.Eventf(breaker, nil, corev1.EventTypeNormal, "Closed", "Close/"+rule.Name, "Rule %s has closed.", rule.Name)
		}
	}
	for _, rule := range breaker.Status.Rules {
		switch {
		case rule.OpenedAt == nil || holds(before, rule):
		case rule.State == v1alpha1.StateWouldOpen:
			r.events.Eventf(breaker, nil, corev1.EventTypeWarning, "WouldOpen", "Open/"+rule.Name,
				"Rule %s would have opened at a request from pod %s. In Audit mode it refuses nothing.", rule.Name, rule.OpenedBy)
		default:
			r.events.Eventf(breaker, nil, corev1.EventTypeWarning, "Opened", "Open/"+rule.Name,
				"Rule %s opened at a request from pod %s. To close it: ctrlmesh breaker reset -n %s %s", rule.Name, rule.OpenedBy, breaker.Namespace, breaker.Name)
		}
	}
}

func (r *reconciler) reportInjection(ctx context.Context, s *survey, injection *v1alpha1.FaultInjection) error {
	want, _ := trafficspec.Injection(injection) // The survey has its errors.
	old := injection.Status
	injection.Status = injectionStatus(&old, &want, selected(s.members, &want.Source), s.problems[want.UID], s.now)
	if injection.Status.State == v1alpha1.StateActive {
		s.next = earlier(s.next, want.Until)
	}
	if equality.Semantic.DeepEqual(old, injection.Status) {
		return nil
	}
	if err := r.client.Status().Update(ctx, injection); err != nil {
		return ignoreStale(fmt.Errorf("write the status of FaultInjection %s: %w", injection.Name, err))
	}
	if old.State == v1alpha1.StateActive && injection.Status.State == v1alpha1.StateExpired {
		r.events.Eventf(injection, nil, corev1.EventTypeNormal, reasonExpired, "Expire", "The faults have ended.")
	}
	return nil
}

// ignoreStale drops the error of a write to an object that has changed, since that change brings another reconcile.
func ignoreStale(err error) error {
	if apierrors.IsConflict(err) || apierrors.IsNotFound(err) {
		return nil
	}
	return err
}

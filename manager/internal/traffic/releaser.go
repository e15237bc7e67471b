package traffic

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"ctrlmesh.dev/ctrlmesh/api/v1alpha1"
	"ctrlmesh.dev/ctrlmesh/internal/holds"
	"ctrlmesh.dev/ctrlmesh/internal/ledger"
	"ctrlmesh.dev/ctrlmesh/internal/podspec"
	"ctrlmesh.dev/ctrlmesh/internal/rules"
	"ctrlmesh.dev/ctrlmesh/internal/trafficspec"
)

// How often rolling owners are looked at, and how often a wave that holds nothing.
const (
	rollingEvery = 2 * time.Second
	idleEvery    = 30 * time.Second
)

// releaser is the manager's part in Hold rules. Package holds has the protocol.
type releaser struct {
	*reconciler
	// cluster is not cached, since the manager keeps no copy of the operators' workloads and pods.
	cluster client.Reader
}

// Reconcile takes a namespace as the request's name. It goes by the rules that the ledger has.
func (r *releaser) Reconcile(ctx context.Context, req ctrl.Request) (ctrl.Result, error) {
	snap, err := readSnapshot(ctx, r.client, req.Name)
	if err != nil || len(snap.ledger.Breakers) == 0 {
		return ctrl.Result{}, err
	}
	var pods corev1.PodList
	if err := r.client.List(ctx, &pods, client.InNamespace(req.Name), client.MatchingLabels{podspec.MeshedLabel: "true"}); err != nil {
		return ctrl.Result{}, fmt.Errorf("list pods: %w", err)
	}
	var next time.Time
	var errs []error
	for i := range snap.breakers {
		if entry := find(snap.ledger.Breakers, string(snap.breakers[i].UID), breakerSource); entry.UID != "" {
			due, err := r.step(ctx, &snap.breakers[i], &entry, pods.Items)
			next, errs = earlier(next, due), append(errs, ignoreStale(err))
		}
	}
	if err := errors.Join(errs...); err != nil || next.IsZero() {
		return ctrl.Result{}, err
	}
	return ctrl.Result{RequeueAfter: max(time.Until(next), time.Millisecond)}, nil
}

// step returns when time alone may change something.
func (r *releaser) step(ctx context.Context, breaker *v1alpha1.CircuitBreaker, entry *rules.Breaker, pods []corev1.Pod) (next time.Time, err error) {
	lease, err := ensureLease(ctx, r.client, breaker)
	if err != nil {
		return next, err
	}
	old, err := holds.Decode(lease.Annotations)
	if err != nil {
		old = holdsOfStatus(breaker)
	} else if len(old) == 0 && !entry.Holds() {
		return next, nil
	}
	members, err := r.members(ctx, pods, map[string]*ledger.Ack{})
	if err != nil {
		return next, err
	}
	state, now, approvals := holds.State{}, time.Now(), breaker.Approvals()
	seen := operands{reader: r.cluster, ownerLabel: breaker.Spec.OwnerLabel}
	for _, rule := range entry.Rules {
		if rule.Action != rules.Hold || entry.Audit {
			continue
		}
		facts := holds.Facts{
			Policy: rule.Release, Now: now.Truncate(time.Millisecond), Round: currentRound(lease), Held: map[string]int{},
			Approved: func(wave string) ([]string, bool) {
				return approvals[wave], slices.Contains(approvals[wave], v1alpha1.AllOwners)
			},
			Unfinished: func(place *holds.Place) string { return seen.unfinished(ctx, place) },
		}
		for _, pod := range selected(members, &entry.Source) {
			facts.Held[pod.revision] += pod.report.Traffic.Sources[entry.UID].Rules[rule.Name].Held
		}
		var change time.Time
		facts.OpensAt, change = trafficspec.Windows(rule.Windows, now)
		state[rule.Name] = cmp.Or(old[rule.Name], &holds.Rule{Round: facts.Round})
		state[rule.Name].Step(facts)
		if next = earlier(next, change); len(state[rule.Name].Places) > 0 {
			next = earlier(next, now.Add(rollingEvery))
		} else if len(state[rule.Name].Waves) > 0 {
			next = earlier(next, now.Add(idleEvery))
		}
	}
	if text := state.Encode(); text != lease.Annotations[holds.Annotation] {
		metav1.SetMetaDataAnnotation(&lease.ObjectMeta, holds.Annotation, text)
		err = r.client.Update(ctx, lease)
	}
	return next, err
}

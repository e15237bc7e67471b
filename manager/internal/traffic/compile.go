// Package traffic is the manager's side of circuit breakers and faults: their section of the ledger, the Leases that
// hold shared budgets, and their status. It also writes the status of CacheFilters, which reach a pod at its injection.
package traffic

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"ctrlmesh.dev/ctrlmesh/api/v1alpha1"
	"ctrlmesh.dev/ctrlmesh/internal/ledger"
	"ctrlmesh.dev/ctrlmesh/internal/meshpod"
	"ctrlmesh.dev/ctrlmesh/internal/rules"
	"ctrlmesh.dev/ctrlmesh/internal/trafficspec"
)

// Compile returns a namespace's section of the ledger. It creates and resets the Leases of shared budgets.
// An object that is invalid, does not fit, or needs newer sidecars keeps the version
// that the ledger has; its status says so.
func Compile(ctx context.Context, c client.Client, namespace string, pods []corev1.Pod, acks map[string]*ledger.Ack) (rules.Traffic, error) {
	s, err := readSnapshot(ctx, c, namespace)
	if err != nil {
		return rules.Traffic{}, err
	}
	traffic, _ := s.section(pods, acks)
	for i := range traffic.Breakers {
		entry := &traffic.Breakers[i]
		// Without its Lease a breaker fails closed, which is no reason to hold up the rest of the ledger.
		// The breaker's own reconciler tries again, and reports it.
		lease, err := ensureLease(ctx, c, s.breaker(entry.Name))
		if err != nil {
			log.FromContext(ctx).Error(err, "Cannot prepare a breaker's budgets", "circuitBreaker", entry.Name)
			entry.Round = find(s.ledger.Breakers, entry.UID, breakerSource).Round
		} else {
			entry.Round = currentRound(lease)
		}
	}
	return traffic, nil
}

// snapshot is a namespace's objects, and the section of the ledger that was last made from them.
type snapshot struct {
	breakers   []v1alpha1.CircuitBreaker
	injections []v1alpha1.FaultInjection
	ledger     rules.Traffic
}

func readSnapshot(ctx context.Context, c client.Reader, namespace string) (*snapshot, error) {
	var breakers v1alpha1.CircuitBreakerList
	if err := c.List(ctx, &breakers, client.InNamespace(namespace)); err != nil {
		return nil, fmt.Errorf("list CircuitBreakers: %w", err)
	}
	var injections v1alpha1.FaultInjectionList
	if err := c.List(ctx, &injections, client.InNamespace(namespace)); err != nil {
		return nil, fmt.Errorf("list FaultInjections: %w", err)
	}
	s := &snapshot{
		breakers:   slices.DeleteFunc(breakers.Items, func(b v1alpha1.CircuitBreaker) bool { return b.DeletionTimestamp != nil }),
		injections: slices.DeleteFunc(injections.Items, func(i v1alpha1.FaultInjection) bool { return i.DeletionTimestamp != nil }),
	}
	if len(s.breakers)+len(s.injections) == 0 {
		return s, nil
	}
	slices.SortFunc(s.breakers, func(a, b v1alpha1.CircuitBreaker) int { return cmp.Compare(a.Name, b.Name) })
	slices.SortFunc(s.injections, func(a, b v1alpha1.FaultInjection) int { return cmp.Compare(a.Name, b.Name) })

	var stored corev1.ConfigMap
	if err := c.Get(ctx, client.ObjectKey{Namespace: namespace, Name: ledger.ConfigMapName}, &stored); client.IgnoreNotFound(err) != nil {
		return nil, fmt.Errorf("read the rules: %w", err)
	}
	// A ledger that is missing or unreadable has no earlier version to offer, and is about to be rewritten.
	if decoded, err := ledger.Decode(stored.Data[ledger.ConfigMapKey]); err == nil {
		s.ledger = decoded.Traffic
	}
	return s, nil
}

func (s *snapshot) breaker(name string) *v1alpha1.CircuitBreaker {
	return &s.breakers[slices.IndexFunc(s.breakers, func(b v1alpha1.CircuitBreaker) bool { return b.Name == name })]
}

func breakerSource(b *rules.Breaker) *rules.Source     { return &b.Source }
func injectionSource(i *rules.Injection) *rules.Source { return &i.Source }

// find returns the entry with a UID, or the zero value.
func find[T rules.Breaker | rules.Injection](entries []T, uid string, source func(*T) *rules.Source) (entry T) {
	if i := slices.IndexFunc(entries, func(e T) bool { return source(&e).UID == uid }); i >= 0 {
		entry = entries[i]
	}
	return entry
}

// section is the pure part of Compile. It also says, by UID, why an object's current version was left out.
func (s *snapshot) section(pods []corev1.Pod, acks map[string]*ledger.Ack) (rules.Traffic, map[string]problem) {
	p := packer{pods: slices.Clone(pods), acks: acks, problems: map[string]problem{}}
	slices.SortFunc(p.pods, func(a, b corev1.Pod) int { return cmp.Compare(a.UID, b.UID) })
	var traffic rules.Traffic
	if len(s.breakers)+len(s.injections) == 0 {
		return traffic, nil
	}
	for i := range p.pods {
		traffic.Pods = append(traffic.Pods, string(p.pods[i].UID))
	}
	const roundBytes = 32 // Compile adds a round to each breaker.
	if slices.ContainsFunc(s.breakers, wantsHolds) || slices.ContainsFunc(s.ledger.Breakers, func(b rules.Breaker) bool { return b.Holds() }) {
		for i := range p.pods {
			traffic.Revisions = append(traffic.Revisions, meshpod.Revision(&p.pods[i]))
		}
	}
	p.free = rules.MaxTrafficBytes - trafficspec.Size(traffic) - roundBytes*(len(s.breakers)+1)

	// What is in force keeps its place, so that no newcomer pushes a working breaker out.
	breakers := make([]rules.Breaker, len(s.breakers))
	for i := range breakers {
		kept := find(s.ledger.Breakers, string(s.breakers[i].UID), breakerSource)
		kept.Round = ""
		replace(&p, &breakers[i], kept, breakerSource, nil, true)
	}
	injections := make([]rules.Injection, len(s.injections))
	for i := range injections {
		replace(&p, &injections[i], find(s.ledger.Injections, string(s.injections[i].UID), injectionSource), injectionSource, nil, true)
	}
	clear(p.problems)
	for i := range breakers {
		next, errs := trafficspec.Breaker(&s.breakers[i])
		if replace(&p, &breakers[i], next, breakerSource, errs.ToAggregate(), false); breakers[i].UID != "" {
			traffic.Breakers = append(traffic.Breakers, breakers[i])
		}
	}
	for i := range injections {
		next, errs := trafficspec.Injection(&s.injections[i])
		if replace(&p, &injections[i], next, injectionSource, errs.ToAggregate(), false); injections[i].UID != "" {
			traffic.Injections = append(traffic.Injections, injections[i])
		}
	}
	return traffic, p.problems
}

func wantsHolds(breaker v1alpha1.CircuitBreaker) bool {
	return slices.ContainsFunc(breaker.Spec.Rules, func(rule v1alpha1.BreakerRule) bool { return rule.Action == v1alpha1.ActionHold })
}

// packer deals out the section's bytes.
type packer struct {
	pods []corev1.Pod
	// acks is keyed by pod UID.
	acks     map[string]*ledger.Ack
	free     int
	problems map[string]problem
}

// replace puts next in a slot, with the pods that it selects, if it is valid and fits. Unless it is in force already,
// their sidecars must also have its protocol.
func replace[T rules.Breaker | rules.Injection](p *packer, slot *T, next T, source func(*T) *rules.Source, invalid error, inForce bool) {
	s := source(&next)
	if s.UID == "" {
		return
	}
	selector, err := labels.Parse(s.Selector)
	if err = cmp.Or(invalid, err); err != nil {
		p.problems[s.UID] = problem{reasonInvalid, err.Error() + ". Any earlier version stays in force."}
		return
	}
	s.Pods = nil
	var tooOld []string
	for i, pod := range p.pods {
		if !selector.Matches(labels.Set(pod.Labels)) {
			continue
		}
		if ack := p.acks[string(pod.UID)]; ack == nil || ack.Protocol >= s.Protocol {
			s.Pods = append(s.Pods, i)
		} else if pod.DeletionTimestamp == nil && !ack.Stopped {
			tooOld = append(tooOld, pod.Name)
		}
	}
	if len(tooOld) > 0 {
		p.problems[s.UID] = sidecarTooOld(tooOld)
		if !inForce {
			return
		}
	}
	growth := trafficspec.Size(next)
	if source(slot).UID != "" {
		growth -= trafficspec.Size(*slot)
	}
	if growth > p.free {
		p.problems[s.UID] = problem{reasonTooLarge, fmt.Sprintf(
			"This namespace's breakers and faults would take more than %d KiB: shorten or delete some. Any earlier version stays in force.", rules.MaxTrafficBytes>>10)}
		return
	}
	p.free -= growth
	*slot = next
}

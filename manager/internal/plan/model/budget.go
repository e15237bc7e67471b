package model

import (
	"cmp"
	"fmt"
	"slices"
	"time"
)

// readyPatience is how long a Service's last ready pod is kept for the sake of a pod that runs and stays unready. Some
// operators are ready only while they lead.
const readyPatience = 2 * time.Minute

// Blocker is a budget that keeps a pod from being replaced.
type Blocker struct {
	Pod    *Member
	Budget *Budget
}

// Problem puts it into words.
func (b *Blocker) Problem() *Problem {
	advice := "If no pod is starting, scale the operator up or loosen the budget."
	if b.Budget.Kind == Service {
		advice = "It goes when another is ready."
	}
	return &Problem{"DisruptionBlocked", fmt.Sprintf("Pod %s must be replaced, but %s needs %d ready. %s", b.Pod.Name, b.Budget, b.Budget.MinReady, advice)}
}

// DrainBlocker returns what keeps a pod from being taken out of service, or nil. An operator that loses its lock
// usually exits, so pods that are already draining count as unready.
func (n *Namespace) DrainBlocker(m *Member) *Blocker {
	return n.blocker(m, func(other *Member) bool { return !other.LosesShard() && !other.IsRemoved() })
}

// MayDrain reports whether there is no DrainBlocker.
func (n *Namespace) MayDrain(m *Member) bool { return n.DrainBlocker(m) == nil }

// DrainAnyBlocker returns nil if there are no pods, or if one of them may drain.
func (n *Namespace) DrainAnyBlocker(pods []*Member) *Blocker {
	if len(pods) == 0 || slices.ContainsFunc(pods, n.MayDrain) {
		return nil
	}
	return n.DrainBlocker(pods[0])
}

// RemoveAllBlocker returns the PodDisruptionBudget that does not let all of the pods go before any replacement is ready, or nil.
func (n *Namespace) RemoveAllBlocker(pods []*Member) *Blocker {
	for i := range n.Budgets {
		b := &n.Budgets[i]
		left := n.countReady(b, func(other *Member) bool { return !other.IsRemoved() && !slices.Contains(pods, other) })
		covered := slices.IndexFunc(pods, func(m *Member) bool { return b.Ready[m.UID] })
		if b.Kind == PodDisruptionBudget && covered >= 0 && left < b.MinReady {
			return &Blocker{pods[covered], b}
		}
	}
	return nil
}

// WaitFor has a config's status name a blocker, and planning go on until it has gone. It reports whether there is one.
func (n *Namespace) WaitFor(config string, blocker *Blocker) (blocked bool) {
	if blocker == nil {
		return false
	}
	n.Recheck(time.Second) // budgets are not watched
	n.Blocked[config] = cmp.Or(n.Blocked[config], blocker.Problem())
	return true
}

// DrainWithinBudget drains a pod, or waits for its budget.
func (n *Namespace) DrainWithinBudget(config string, m *Member) {
	if !n.WaitFor(config, n.DrainBlocker(m)) {
		m.Drain()
	}
}

// RemoveWithinBudget has a pod deleted, or waits for its budget. Here only the pods that really are unready count as such.
func (n *Namespace) RemoveWithinBudget(config string, m *Member) (removed bool) {
	if n.WaitFor(config, n.blocker(m, func(other *Member) bool { return !other.IsRemoved() })) {
		return false
	}
	m.Remove()
	return true
}

func (n *Namespace) blocker(m *Member, counts func(*Member) bool) *Blocker {
	for i := range n.Budgets {
		b := &n.Budgets[i]
		if !b.Ready[m.UID] || !counts(m) || n.countReady(b, counts) > b.MinReady {
			continue
		}
		if b.Kind == PodDisruptionBudget || n.anotherOnItsWay(b, m) {
			return &Blocker{m, b}
		}
	}
	return nil
}

func (n *Namespace) countReady(b *Budget, counts func(*Member) bool) (ready int) {
	for uid, isReady := range b.Ready {
		if m := n.Member(uid); isReady && (m == nil || counts(m)) {
			ready++
		}
	}
	return ready
}

// anotherOnItsWay reports whether waiting can give a Service a ready pod other than this one.
func (n *Namespace) anotherOnItsWay(service *Budget, m *Member) bool {
	siblings := 0
	for _, other := range n.Members {
		if !other.Info.Live() {
			continue
		}
		if other.Info.Workload == m.Info.Workload {
			siblings++
		}
		_, selected := service.Ready[other.UID]
		idle := !other.HasStarted() && other.Ack != nil || other.Info.Running && !other.Info.ExitsOften && (other.Staying() || !other.Info.Replaceable)
		if other != m && selected && (!idle || !n.Past(other.Info.Created.Add(readyPatience))) {
			return true
		}
	}
	w := n.Workloads[m.Info.Workload]
	return w != nil && siblings < w.Replicas
}

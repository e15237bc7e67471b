package model

import (
	"fmt"
	"slices"
	"time"
)

// readyPatience is how long a Service's last ready pod is kept for the sake of a pod that runs and stays unready. Some
// operators are ready only while they lead.
const readyPatience = 2 * time.Minute

// MayDrain reports whether a pod can be taken out of service within its budgets. An operator that loses its lock
// usually exits, so pods that are already draining count as unready. If not, the config's status is told why.
func (n *Namespace) MayDrain(config string, m *Member) bool {
	return n.allowed(config, m, n.blockingBudget(m, func(other *Member) bool { return !other.Leaving && !other.Evict }))
}

// MayRemove is MayDrain for the deletion itself, which goes by the pods that really are ready.
func (n *Namespace) MayRemove(config string, m *Member) bool {
	return n.allowed(config, m, n.blockingBudget(m, func(other *Member) bool { return !other.Evict }))
}

// MayRemoveAll reports whether the PodDisruptionBudgets let all of the pods go before any replacement is ready.
func (n *Namespace) MayRemoveAll(config string, pods []*Member) bool {
	for i := range n.Budgets {
		b := &n.Budgets[i]
		left := n.countReady(b, func(other *Member) bool { return !other.Evict && !slices.Contains(pods, other) })
		covered := slices.IndexFunc(pods, func(m *Member) bool { return b.Ready[m.UID] })
		if b.Kind == PodDisruptionBudget && covered >= 0 && left < b.MinReady {
			return n.allowed(config, pods[covered], b)
		}
	}
	return true
}

// HasSlack is MayDrain for a step that can be skipped, and so is not worth reporting.
func (n *Namespace) HasSlack(m *Member) bool {
	return n.blockingBudget(m, func(other *Member) bool { return !other.Leaving && !other.Evict }) == nil
}

func (n *Namespace) allowed(config string, m *Member, blocking *Budget) bool {
	if blocking == nil {
		return true
	}
	n.Recheck(time.Second) // budgets are not watched
	advice := "If no pod is starting, scale the operator up or loosen the budget."
	if blocking.Kind == Service {
		advice = "It goes when another is ready."
	}
	if n.Blocked[config] == nil {
		n.Blocked[config] = &Problem{"DisruptionBlocked", fmt.Sprintf("Pod %s must be replaced, but %s needs %d ready. %s", m.Name, blocking, blocking.MinReady, advice)}
	}
	return false
}

func (n *Namespace) blockingBudget(m *Member, counts func(*Member) bool) *Budget {
	for i := range n.Budgets {
		b := &n.Budgets[i]
		if !b.Ready[m.UID] || !counts(m) || n.countReady(b, counts) > b.MinReady {
			continue
		}
		if b.Kind == PodDisruptionBudget || n.anotherOnItsWay(b, m) {
			return b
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
		idle := other.Wait && other.Ack != nil || other.Info.Running && !other.Info.ExitsOften && (other.Staying() || !other.Info.Replaceable)
		if other != m && selected && (!idle || !n.Reached(other.Info.Created.Add(readyPatience))) {
			return true
		}
	}
	w := n.Workloads[m.Info.Workload]
	return w != nil && siblings < w.Replicas
}

package handover

import (
	"maps"
	"slices"
	"strings"
	"time"

	"ctrlmesh.dev/ctrlmesh/internal/election"
	"ctrlmesh.dev/ctrlmesh/internal/ledger"
	"ctrlmesh.dev/ctrlmesh/internal/shardspec"
	"ctrlmesh.dev/ctrlmesh/manager/internal/plan/model"
)

// This file switches sharding on and off. Either way the pods are replaced, the leaders last.

// ChooseConfigs decides, for each pod whose operator has not started, whether it is sharded and by which config.
func ChooseConfigs(n *model.Namespace) {
	for _, m := range n.Members {
		if m.HasStarted() || !m.Info.Live() {
			continue
		}
		config, undecided := configFor(n, m.Info)
		if config != m.Config {
			m.SetConfig(config)
		}
		if config == "" && !undecided {
			m.Start()
			m.Admit()
		}
	}
}

// configFor finds a pod's config. With none, undecided says that the pod must not start unsharded either.
func configFor(n *model.Namespace, pod *model.PodInfo) (name string, undecided bool) {
	waits := pod.WantsConfig != ""
	for _, config := range n.Configs {
		if config.DeletionTimestamp != nil || waits && pod.WantsConfig != config.Name || !shardspec.Selector(&config.Spec.Selector).Matches(pod.Labels) {
			continue
		}
		if n.Shards(config) {
			return config.Name, false
		}
		waits = false
	}
	for name, record := range n.Ledger.Configs {
		// Shards of a deleted config may still be writing. While a budget keeps some of them, their replacements must
		// become ready: the original lock, which is still held, keeps those idle.
		paced := slices.ContainsFunc(n.Members, func(m *model.Member) bool { return m.Config == name && m.Is(model.Assigned) && m.HasStarted() })
		if n.Selects(record.Selector, pod.Labels) && (!paced || !holdsAll(n, name, record)) {
			return "", true
		}
	}
	// After a lost ledger, there is no record of such a config either.
	return "", waits || slices.ContainsFunc(n.Members, func(m *model.Member) bool { return m.MayHoldAnyGrant() })
}

// SwitchOn has the pods replaced that started before their config.
func SwitchOn(o *model.Operator) {
	var pods []*model.Member
	for _, pod := range o.Outsiders {
		o.NS.Recheck(time.Second) // unmeshed pods are not watched
		if m := o.NS.Member(pod.UID); m != nil && m.Is(model.Unsharded) && pod.Replaceable {
			pods = append(pods, m)
		}
	}
	if reason, _ := shardspec.Invalid(o.ShardingConfig); reason != "" {
		return
	}
	// Without a lock no replacement starts while one of them is left, so it is all or none.
	if o.Lockless() && o.NS.WaitFor(o.Name, o.NS.RemoveAllBlocker(pods)) {
		return
	}
	leads := func(m *model.Member) bool { return strings.HasPrefix(o.NS.Holders[o.Target().Lock], m.Name) }
	slices.SortStableFunc(pods, func(a, b *model.Member) int { return model.TrueFirst(!leads(a), !leads(b)) })
	for _, m := range pods {
		if o.Lockless() {
			m.Remove()
		} else {
			o.NS.RemoveWithinBudget(o.Name, m)
		}
	}
}

// SwitchOff winds up the configs that are deleted: their pods stop writing and are replaced, and then the operator gets
// its own lock back.
func SwitchOff(n *model.Namespace) {
	deleted := map[string][]*model.Member{}
	for name := range n.Ledger.Configs {
		deleted[name] = nil
	}
	for _, m := range n.Members {
		if m.Config != "" {
			deleted[m.Config] = append(deleted[m.Config], m)
		}
	}
	for _, config := range n.Configs {
		if n.Shards(config) {
			delete(deleted, config.Name)
		}
	}
	writing := map[string]bool{}
	for _, name := range slices.Sorted(maps.Keys(deleted)) {
		drainAll(n, name, deleted[name])
		writing[name] = slices.ContainsFunc(deleted[name], (*model.Member).MayWrite)
		switch record := n.Ledger.Configs[name]; {
		case record == nil:
		case writing[name]:
			keepLocks(n, name, record)
		case !releaseLocks(n, name, record):
			delete(n.Ledger.Configs, name)
		}
	}
	for _, config := range n.Configs {
		// The spec's lock is looked at too, in case the ledger was lost along with the record of it.
		if config.DeletionTimestamp != nil && n.Ledger.Configs[config.Name] == nil && !writing[config.Name] &&
			!release(n, config.Name, shardspec.LockOf(config.ShardingConfig)) {
			n.Plan.Finalized = append(n.Plan.Finalized, config.Name)
		}
	}
}

// drainAll drains a deleted config's pods as fast as the budgets allow. Without a lock, or once it is lost, no
// replacement may start beside them, so they all stop together.
func drainAll(n *model.Namespace, config string, pods []*model.Member) {
	record := n.Ledger.Configs[config]
	paced := record != nil && holdsAll(n, config, record)
	assigned := model.Filter(pods, func(m *model.Member) bool { return m.Is(model.Assigned) && len(m.Grant) > 0 })
	lockless := record != nil && n.Ledger.Layouts[record.Layout].Lock.Kind == election.None
	if lockless && n.WaitFor(config, n.DrainAnyBlocker(assigned)) {
		return
	}
	if record != nil {
		record.Redirect = ledger.Redirect{}
	}
	passesOn := slices.ContainsFunc(pods, func(m *model.Member) bool {
		return !n.IsServing(m) && m.HasStarted() && !m.Is(model.Gone) && m.Info.Replaceable
	})
	slices.SortStableFunc(pods, func(a, b *model.Member) int { return model.TrueFirst(!a.SaysItLeads(), !b.SaysItLeads()) })
	for _, m := range pods {
		switch {
		case n.IsServing(m) && passesOn: // It answers for the others until they have gone.
		case paced && slices.Contains(assigned, m):
			n.DrainWithinBudget(config, m)
		default:
			m.Drain()
		}
	}
}

// RemoveDrained has the pods replaced that have given up their shard and were not moved to another.
func RemoveDrained(n *model.Namespace) {
	for _, m := range n.Members {
		if m.Is(model.Drained) && m.Info.Replaceable {
			n.RemoveWithinBudget(m.Config, m)
		}
	}
}

package placement

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"ctrlmesh.dev/ctrlmesh/internal/election"
	"ctrlmesh.dev/ctrlmesh/internal/ownership"
	"ctrlmesh.dev/ctrlmesh/internal/shardspec"
	"ctrlmesh.dev/ctrlmesh/manager/internal/plan/handover"
	"ctrlmesh.dev/ctrlmesh/manager/internal/plan/model"
)

// electionPatience is how long a Live handover waits for a new shard to elect a leader before it goes ahead anyway.
const electionPatience = 30 * time.Second

// ChooseLayout decides whether to start readying pods for the spec's layout.
func (p Placer) ChooseLayout() {
	p.postponeDefaultServing()
	wanted := p.Layout(p.followReplicas(), p.Current())
	p.Wanted = wanted
	id, record := p.NS.Store(wanted), p.Record
	begun := id == record.Next
	if id != record.Layout || p.SelectionError != nil {
		p.Postponed = p.obstacle(wanted, begun)
	}
	switch {
	case id == record.Layout || p.Postponed != nil:
		record.Next, record.NextSince = "", time.Time{}
	case p.changesNoShard(wanted):
		record.Layout, record.Next, record.NextSince = id, "", time.Time{}
	case !begun:
		record.Next, record.NextSince = id, p.NS.Now
		if p.NS.WaitFor(p.Name, p.NS.DrainAnyBlocker(p.misfits())) {
			record.Next, record.NextSince = "", time.Time{}
			blocked := p.NS.Blocked[p.Name]
			p.Postponed = &model.Problem{Reason: blocked.Reason, Message: blocked.Message + staysInForce}
		}
	}
}

const staysInForce = " The previous layout stays in force until then."

// obstacle says why a layout must wait, or returns nil.
func (p Placer) obstacle(wanted *ownership.Layout, begun bool) *model.Problem {
	if reason, message := shardspec.Invalid(p.ShardingConfig); reason != "" {
		return &model.Problem{Reason: reason, Message: message}
	}
	if p.SelectionError != nil {
		return &model.Problem{Reason: "InvalidSelector", Message: p.SelectionError.Error() + "." + staysInForce}
	}
	if lacking := p.Lacking(wanted); len(lacking) > 0 {
		return SidecarTooOld(lacking)
	}
	lock, inTurn := p.Current().Lock, p.ShardInTurn()
	switch {
	case p.changesNoShard(wanted):
	case lock.Kind != election.None && !handover.MayTake(p.Operator, lock) && !handover.Holds(p.NS, p.Name, lock):
		// Nobody can serve the layout in force, so there is nothing to protect.
	case !begun && inTurn != "":
		return &model.Problem{Reason: "WaitingForRollout", Message: fmt.Sprintf("The new layout waits until the rollout is through with shard %q.", inTurn)}
	case len(p.Unfillable(wanted)) > len(p.Unfillable(p.Current())) && (!begun || !p.ExpectsPods()):
		problem := p.TooFewPods(wanted)
		problem.Message += staysInForce
		return problem
	}
	return nil
}

// changesNoShard reports whether a layout differs from the one in force only in how the apiserver filters, or in its serving pods' number and ports.
func (p Placer) changesNoShard(wanted *ownership.Layout) bool {
	return slices.EqualFunc(wanted.Shards, p.Current().Shards, func(a, b ownership.Shard) bool {
		return a.Name == b.Name && a.PodSelector == b.PodSelector && p.SameView(a.Name, wanted.ID(), p.Record.Layout)
	})
}

// misfits returns the running pods that must restart to serve the target.
func (p Placer) misfits() []*model.Member {
	return model.Filter(p.Pods, func(m *model.Member) bool {
		return m.Is(model.Assigned) && m.HasStarted() && !p.MovesLive(m, m.Shard) && !p.Fits(m)
	})
}

// CommitLayout puts the next layout in force once the pods that will take over are as ready as they can get.
func (p Placer) CommitLayout() bool {
	record := p.Record
	standbysLeft := slices.ContainsFunc(p.misfits(), func(m *model.Member) bool { return p.Leader(m.Shard) != m })
	if p.Resharding() != model.Preparing || standbysLeft || p.NS.WaitFor(p.Name, p.NS.DrainAnyBlocker(p.misfits())) {
		return false
	}
	live := p.ChangesLive(record.Layout)
	for _, shard := range p.Target().Shards {
		if known := p.Current().Shard(shard.Name) != nil; known && (live || p.SameView(shard.Name, record.Layout, record.Next)) {
			continue
		}
		successors := model.Filter(p.PodsIn(shard.Name), p.Fits)
		switch {
		case len(successors) == 0 && p.ExpectsPods():
			return false
		case len(successors) == 0: // only a leader that is yet to be replaced can fill it
		case !slices.ContainsFunc(successors, func(m *model.Member) bool { return m.Info.Running || !m.HasStarted() }):
			return false
		case p.Target().IsServing(shard.Name):
		case live && p.Leader(shard.Name) == nil && !p.NS.WaitUntil(record.NextSince.Add(electionPatience)):
			return false
		}
	}
	if p.Spec.Root.PodsPerShard > 0 && p.Target().RootShards() < p.Current().RootShards() {
		record.Scaling.ShrankAt = p.NS.Now
	}
	record.Layout, record.Next, record.NextSince = record.Next, "", time.Time{}
	p.NS.Inform(p.Name, "Resharding", fmt.Sprintf("Handing over to a layout of %d shards", len(p.Current().Shards)))
	return true
}

// DrainMisfits takes their shard from the pods that do not fit the target, as fast as the budgets allow: standbys at once,
// and leaders when the layout is committed.
func (p Placer) DrainMisfits() {
	for _, m := range model.Filter(p.Pods, (*model.Member).HasShard) {
		committed := p.Record.Next == ""
		switch {
		case p.Fits(m):
		case !m.HasStarted():
			m.SetConfig(m.Config)
		case !committed && p.Leader(m.Shard) == m:
		case p.MovesLive(m, m.Shard), committed && !p.sharesLock(m):
			m.Drain()
		default:
			p.NS.DrainWithinBudget(p.Name, m)
		}
	}
}

// sharesLock reports whether a pod elects by the same lock as its successors, and so can go on serving beside them.
func (p Placer) sharesLock(m *model.Member) bool {
	return !p.Lockless() && p.NS.Ledger.Layouts[m.View].Lock == p.Target().Lock
}

// TooFewPods describes a layout with shards that no pod can fill.
func (p Placer) TooFewPods(layout *ownership.Layout) *model.Problem {
	empty, pods := p.Unfillable(layout), len(model.Filter(p.Pods, func(m *model.Member) bool { return m.Staying() }))
	advice := fmt.Sprintf("%d shards need a pod each, and there are %d. Scale the operator up by %d.", len(layout.Shards), pods, len(empty))
	if layout.Serving != nil {
		advice = fmt.Sprintf("%d shards need a pod each, one more has to serve, and there are %d. Scale the operator up by %d.", len(layout.Shards)-1, pods, len(empty))
	}
	if selector := layout.Shard(empty[0]).PodSelector; selector != "" {
		advice = fmt.Sprintf("Start a pod that matches both spec.selector and the shard's podSelector (%s).", selector)
	} else if pods >= len(layout.Shards) {
		advice = "The other pods are reserved by a podSelector, or have a revision that the rollout keeps out. Scale the operator up, or finish the rollout."
	}
	return &model.Problem{Reason: "TooFewPods", Message: fmt.Sprintf("There is no pod for %s. %s", model.ShardNames(empty), advice)}
}

// SidecarTooOld describes pods whose proxies would misread a layout.
func SidecarTooOld(pods []*model.Member) *model.Problem {
	var names []string
	for _, m := range pods {
		names = append(names, m.Name)
	}
	return &model.Problem{Reason: "SidecarTooOld", Message: fmt.Sprintf(
		"The spec needs a newer sidecar. Restart these pods to give them the current one: %.2000s.", strings.Join(names, ", "))}
}

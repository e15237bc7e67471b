// Package rollout lets a workload's new revision into one shard after another, and keeps it out of the rest.
package rollout

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"ctrlmesh.dev/ctrlmesh/api/v1alpha1"
	"ctrlmesh.dev/ctrlmesh/internal/ledger"
	"ctrlmesh.dev/ctrlmesh/internal/ownership"
	"ctrlmesh.dev/ctrlmesh/manager/internal/plan/model"
)

// Rollouts are those of one operator's workloads.
type Rollouts struct{ *model.Operator }

// Rollout is that of one workload.
type Rollout struct {
	*ledger.Rollout
	// Name is the workload's, such as "Deployment/widget".
	Name     string
	workload *model.Workload
	o        *model.Operator
}

// Phase is where a rollout stands. docs/architecture.md has the diagram.
type Phase int

// The phases.
const (
	// Complete means that every shard runs the newest revision.
	Complete Phase = iota
	// Held means that every listed shard does, and others remain.
	Held
	// Paused means that spec.rollout.paused is set.
	Paused
	// Pending means that a listed shard is about to have its turn.
	Pending
	// Updating means that the pods of the shard in turn are being replaced.
	Updating
	// Soaking means that the shard in turn is served by the new revision, and is being watched.
	Soaking
	// Halted means that the new revision has failed in the shard in turn.
	Halted
)

// Phase derives the rollout's phase.
func (r Rollout) Phase() Phase {
	switch {
	case r.Halted != "":
		return Halted
	case len(r.Behind()) == 0:
		return Complete
	case r.o.Spec.Rollout.Paused:
		return Paused
	case r.Shard != "" && !r.SoakSince.IsZero():
		return Soaking
	case r.Shard != "":
		return Updating
	case r.nextShard() != "":
		return Pending
	}
	return Held
}

// All returns the rollouts of the workloads that are paced.
func (rs Rollouts) All() (all []Rollout) {
	for _, name := range rs.Workloads {
		if r, paced := rs.of(name); paced {
			all = append(all, r)
		}
	}
	return all
}

func (rs Rollouts) of(workload string) (r Rollout, paced bool) {
	r = Rollout{Rollout: rs.Record.Rollouts[workload], Name: workload, workload: rs.NS.Workloads[workload], o: rs.Operator}
	return r, r.Rollout != nil
}

func (r Rollout) pods() []*model.Member { return r.o.PodsOf(r.Name) }

// accepted returns the revisions that a shard may run, oldest first.
func (r Rollout) accepted(shard string) []string {
	if revisions := r.Accepts[shard]; len(revisions) > 0 {
		return revisions
	}
	return []string{r.Stable}
}

// Updated reports whether a shard has had its turn.
func (r Rollout) Updated(shard string) bool {
	return r.Shard != shard && slices.Equal(r.accepted(shard), []string{r.Revision})
}

// Behind returns the workload's shards that are not updated.
func (r Rollout) Behind() []string {
	return model.Filter(r.o.ShardsOf(r.Name), func(shard string) bool { return !r.Updated(shard) })
}

// Listed returns the workload's shards that the spec or a promotion lets the new revision into, in order. The stable
// revision may go back to any shard, and the serving pods follow once all shards are listed.
func (r Rollout) Listed() (order []string) {
	shards := r.o.ShardsOf(r.Name)
	names := slices.Concat(r.o.Spec.Rollout.Shards, r.o.PromotionOf(r.Revision, r.Began).Shards)
	if r.returning() {
		names = append(names, v1alpha1.AllShards)
	}
	for _, name := range names {
		for _, shard := range shards {
			if (name == v1alpha1.AllShards || name == shard) && !slices.Contains(order, shard) {
				order = append(order, shard)
			}
		}
	}
	if rest := model.Filter(shards, func(shard string) bool { return !slices.Contains(order, shard) }); len(rest) == 1 && r.o.Target().IsServing(rest[0]) {
		return append(order, rest[0])
	}
	return order
}

func (r Rollout) nextShard() string {
	if r.undoing() && slices.Contains(r.Listed(), r.Failure.Shard) && !r.Updated(r.Failure.Shard) {
		return r.Failure.Shard
	}
	for _, shard := range r.Listed() {
		if !r.Updated(shard) {
			return shard
		}
	}
	return ""
}

// OpenTo names the shards that a pod may serve at its revision.
func (rs Rollouts) OpenTo(layout *ownership.Layout, m *model.Member) []string {
	return model.Filter(rs.Eligible(layout, m.Info.Labels), func(shard string) bool { return rs.Accepts(shard, m) })
}

// Accepts reports whether a shard may run a pod's revision.
func (rs Rollouts) Accepts(shard string, m *model.Member) bool {
	r, paced := rs.of(m.Info.Workload)
	return !paced || slices.Contains(r.accepted(shard), m.Info.Revision)
}

// ShardInTurn names the shard that is being updated, or is "".
func (rs Rollouts) ShardInTurn() string {
	for _, r := range rs.All() {
		if phase := r.Phase(); phase == Updating || phase == Soaking {
			return r.Shard
		}
	}
	return ""
}

// Track keeps a record for each workload that is paced, and notices new revisions.
func (rs Rollouts) Track() {
	records := map[string]*ledger.Rollout{}
	for _, name := range rs.Workloads {
		r, known := rs.of(name)
		if w := r.workload; rs.Spec.Rollout == nil || w.StrategyFix != "" || !w.Meshed || w.Revision == "" || !w.Stateful && rs.Lockless() {
			continue
		}
		if !known {
			r.Rollout = &ledger.Rollout{Revision: r.workload.Revision, Stable: r.commonestOldRevision(), Began: rs.NS.Now.Truncate(time.Second)}
		}
		r.track()
		records[name] = r.Rollout
	}
	rs.Record.Rollouts = records
}

// commonestOldRevision is the newest revision if the shards run no other.
func (r Rollout) commonestOldRevision() string {
	commonest, count := r.workload.Revision, map[string]int{}
	for _, m := range r.pods() {
		if revision := m.Info.Revision; m.Is(model.Assigned) && !r.o.UpToDate(m) {
			if count[revision]++; count[revision] > count[commonest] {
				commonest = revision
			}
		}
	}
	return commonest
}

func (r Rollout) track() {
	r.Accepts, r.Pins = model.OrEmpty(r.Accepts), model.OrEmpty(r.Pins)
	maps.DeleteFunc(r.Accepts, func(shard string, _ []string) bool {
		return r.o.Target().Shard(shard) == nil && r.o.Current().Shard(shard) == nil
	})
	if r.Revision != r.workload.Revision {
		r.changeRevision()
	}
	nothingToHoldAt := !r.workload.Stateful && len(r.workload.OldSets) == 0 && r.Shard == ""
	if behind := r.Behind(); nothingToHoldAt || len(behind) == 0 {
		if len(behind) > 0 {
			r.o.NS.Warn(r.o.Name, "HoldEnded", fmt.Sprintf("%s has no old ReplicaSet left, so revision %s reaches %s too", r.Name, r.Revision, model.ShardNames(behind)))
		}
		r.Stable, r.Halted = r.Revision, ""
		clear(r.Accepts)
		clear(r.Pins)
	}
	// What a shard runs is a given: it may have begun before the record, or have been about to be removed.
	for _, m := range r.pods() {
		revisions := r.accepted(m.Shard)
		if m.Is(model.Assigned) && r.canRun(m.Info.Revision) && !r.unwanted(m) && !slices.Contains(revisions, m.Info.Revision) {
			r.Accepts[m.Shard] = append([]string{m.Info.Revision}, revisions...)
		}
	}
}

// canRun reports whether the workload wants pods of a revision.
func (r Rollout) canRun(revision string) bool {
	return r.workload.Stateful || revision == r.Revision || r.workload.OldSets[revision].Replicas > 0
}

// Advance moves each rollout one step on.
func (rs Rollouts) Advance() {
	defer rs.keepWatch()
	for _, name := range rs.Workloads {
		var displaced *model.Member
		r, paced := rs.of(name)
		if paced {
			r.cancelReplacement()
			displaced = r.advance()
		}
		for _, m := range r.pods() {
			if m.Check, m.CheckCondition = 0, ""; paced {
				r.putOnTrial(m)
			}
		}
		// Once a new pod's gate is open the Deployment will remove an old one, and it has to be the one that was chosen.
		if !paced || r.workload.Stateful || !r.removalDue() {
			for _, m := range r.pods() {
				m.Displace(m == displaced)
			}
		}
		switch {
		case paced && r.workload.Stateful:
			r.pin()
		case paced:
			r.keepHeldShardsServed()
		}
	}
}

// keepWatch keeps planning going for as long as a rollout can move by itself.
func (rs Rollouts) keepWatch() {
	for _, r := range rs.All() {
		if phase := r.Phase(); phase != Complete && phase != Held {
			rs.NS.Recheck(model.Resync)
		}
	}
	rs.NS.Plan.AwaitsReports = rs.NS.Plan.AwaitsReports || rs.ShardInTurn() != ""
}

// advance returns the Deployment's pod that should go next, if any.
func (r Rollout) advance() (displaced *model.Member) {
	// Pausing and resuming retries a halted rollout.
	if paused := r.o.Spec.Rollout.Paused; r.Halted != "" && paused {
		r.Retry = true
	} else if r.Retry && !paused {
		r.Halted, r.Retry, r.SoakSince = "", false, time.Time{}
		if r.Shard != "" {
			r.beginTurn(r.Shard)
		}
		if !r.undoing() {
			r.Failure = nil
		}
	}
	if r.Shard != "" && !slices.Contains(r.Listed(), r.Shard) && (r.Halted == "" || r.o.Target().Shard(r.Shard) == nil) {
		r.endTurn()
	}
	switch phase := r.Phase(); {
	case phase == Halted:
		r.LeaderlessSince = time.Time{}
		r.giveBack()
		r.undo()
	case phase != Pending && phase != Updating && phase != Soaking:
		r.LeaderlessSince = time.Time{}
	case r.o.Resharding() != model.Settled:
		r.LeaderlessSince = time.Time{}
		r.stall("waiting for a handover to end")
	case r.workload.Replicas < len(r.o.ShardsOf(r.Name)) && r.aloneInItsShards():
		r.LeaderlessSince, r.SoakSince = time.Time{}, time.Time{}
		r.stall("waiting for the workload to have a replica for each shard")
	case phase == Pending:
		r.beginTurn(r.nextShard())
	default:
		return r.updateShard()
	}
	return nil
}

// aloneInItsShards reports whether no other workload serves the same shards.
func (r Rollout) aloneInItsShards() bool {
	shards := r.o.ShardsOf(r.Name)
	return !slices.ContainsFunc(r.o.Pods, func(m *model.Member) bool {
		return m.Is(model.Assigned) && m.Info.Workload != r.Name && slices.Contains(shards, m.Shard)
	})
}

func (r Rollout) stall(reason string) { r.o.Stalls[r.Name] = model.Stall{Reason: reason} }

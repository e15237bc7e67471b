package model

import (
	"slices"
	"time"

	"ctrlmesh.dev/ctrlmesh/internal/election"
	"ctrlmesh.dev/ctrlmesh/internal/ledger"
)

const (
	// takeoverTime is how long a healthy standby needs to take an expired lock.
	takeoverTime = 5 * time.Second
	// crashMemory is how long after its last exit a container that exits often still counts as crash-looping.
	crashMemory = 30 * time.Second
)

// Leader returns the pod that writes for a shard, or nil. A frozen pod cannot take back its word that it leads, so the
// shard's lock must bear it out.
func (o *Operator) Leader(shard string) *Member {
	claimant := o.claimant(shard)
	if claimant == nil || o.NS.Ledger.Layouts[claimant.View].Lock.Kind == election.None {
		return claimant
	}
	if lock, seen := o.ShardLock(shard); seen && (!lock.Held || o.NS.Past(lock.Expires)) {
		return nil
	}
	return claimant
}

// claimant returns the pod that leads a shard by its own account. Of two that say so, the later has taken the lock from the other.
func (o *Operator) claimant(shard string) (leader *Member) {
	for _, m := range o.Pods {
		if m.Shard != shard || len(m.Grant) == 0 || m.Is(Gone) || m.Ack == nil || m.Ack.Stopped {
			continue
		}
		if o.NS.Ledger.Layouts[m.View].Lock.Kind == election.None {
			return m
		}
		if m.SaysItLeads() && (leader == nil || m.Ack.LeadingSince.After(leader.Ack.LeadingSince)) {
			leader = m
		}
	}
	return leader
}

// WatchLeaders has planning happen again when time alone can change what Leader or Failure say.
func (o *Operator) WatchLeaders() {
	for _, m := range Filter(o.Pods, func(m *Member) bool { return m.Shard != "" && !m.Is(Gone) }) {
		if m.Info.ExitsOften {
			o.NS.WaitUntil(m.Info.RestartedAt.Add(crashMemory))
		}
		if lock, _ := o.ShardLock(m.Shard); lock.Held && o.NS.Past(lock.Expires) {
			o.NS.WaitUntil(lock.Expires.Add(takeoverTime))
		}
		if o.claimant(m.Shard) == m && o.Leader(m.Shard) == nil {
			o.NS.Recheck(time.Second) // renewals start no pass
		}
	}
}

// ShardLock returns a shard's lock, if the manager has seen it.
func (o *Operator) ShardLock(shard string) (lock ShardLock, seen bool) {
	lock, seen = o.NS.ShardLocks[ledger.ShardLockName(o.Name, shard)]
	return lock, seen
}

// StandsAside reports whether a pod must leave its shard's lock to a healthy one. A crash-looping pod that took the lock
// in one of its short runs would leave the shard unserved until that expired again. A pod of a revision that has failed
// leaves it to any other revision.
func (o *Operator) StandsAside(m *Member) bool {
	if !m.Is(Assigned) {
		return false
	}
	r := o.Record.Rollouts[m.Info.Workload]
	failed := r != nil && r.Halted != "" && r.Shard == m.Shard && r.Revision == m.Info.Revision && r.Revision != r.Stable
	return (failed || o.Failure(m) == keepsExiting) && slices.ContainsFunc(o.PodsIn(m.Shard), func(other *Member) bool {
		return len(other.Grant) > 0 && other.Info.Running && o.Failure(other) == "" && (!failed || other.Info.Revision != r.Revision)
	})
}

const keepsExiting = "keeps exiting"

// Failure says why an assigned pod cannot be counted on to lead its shard, or is "".
func (o *Operator) Failure(m *Member) string {
	lock, _ := o.ShardLock(m.Shard)
	leads := o.Leader(m.Shard) == m
	switch {
	case m.Info.Trouble != "":
		return "cannot start: " + m.Info.Trouble
	case leads && m.Info.Running:
		return ""
	case m.Info.ExitsOften && !o.NS.Past(m.Info.RestartedAt.Add(crashMemory)):
		return keepsExiting
	case m.Info.NodeLost():
		return "is on a node that does not answer"
	case len(m.Grant) == 0 || !m.Info.Running:
		return ""
	case m.SaysItLeads() && !leads:
		return "has stopped renewing the shard's lock"
	case lock.Held && m.Info.Created.Before(lock.Expires) && o.NS.Past(lock.Expires.Add(takeoverTime)):
		return "does not take the shard's lock, which has expired"
	}
	return ""
}

package model

import (
	"slices"
	"time"

	"ctrlmesh.dev/ctrlmesh/internal/ledger"
)

// Member is a meshed pod: its entry in the ledger, its Pod object and its proxy's acknowledgement. Only the methods in this
// file read or write the entry's booleans; .golangci.yml sees to that.
type Member struct {
	*ledger.Pod
	UID string
	// Info is nil once the Pod object is gone, and Ack until the proxy has answered.
	Info *PodInfo
	Ack  *ledger.Ack
	// Report is empty until then.
	Report ledger.Report

	now time.Time
	// hasNewEpoch is set once the entry has changed in this pass.
	hasNewEpoch bool
}

// DisplacedCost is the deletion cost of a displaced pod.
const DisplacedCost = -2000

// Phase is where a pod is in its life. docs/architecture.md has the diagram.
type Phase int

// The phases.
const (
	// Starting pods wait for their proxy to acknowledge its entry.
	Starting Phase = iota
	// Spare pods have a running proxy and no shard. The operator has not started.
	Spare
	// Unsharded pods run the operator without a ShardingConfig.
	Unsharded
	// Assigned pods belong to a shard, as its leader or as a standby.
	Assigned
	// Draining pods have lost their shard, and may still have writes under way.
	Draining
	// Drained pods have lost their shard and write nothing. They are moved to another, or replaced.
	Drained
	// Evicting pods are about to be deleted by the manager.
	Evicting
	// Terminating pods have been deleted, and may still run.
	Terminating
	// Gone pods have finished or left the API. Their entry stays until they cannot write any more.
	Gone
)

// Phase derives the pod's phase.
func (m *Member) Phase() Phase {
	switch {
	case m.Info == nil || m.Info.Finished:
		return Gone
	case !m.Info.DeletionTime.IsZero():
		return Terminating
	case m.Evict:
		return Evicting
	case m.Leaving && m.MayWrite():
		return Draining
	case m.Leaving:
		return Drained
	case m.Shard != "":
		return Assigned
	case m.Config == "" && !m.Wait:
		return Unsharded
	case m.Acked():
		return Spare
	}
	return Starting
}

// Is reports whether the pod is in one of the phases.
func (m *Member) Is(phases ...Phase) bool { return slices.Contains(phases, m.Phase()) }

// HasStarted reports whether the operator has been allowed to start.
func (m *Member) HasStarted() bool { return !m.Wait }

// IsAdmitted reports whether the pod may become ready.
func (m *Member) IsAdmitted() bool { return m.Admitted }

// IsDisplaced reports whether the pod is the next that its Deployment should remove.
func (m *Member) IsDisplaced() bool { return m.Displaced }

// LosesShard reports whether the pod has been told to drain, whatever its phase is by now.
func (m *Member) LosesShard() bool { return m.Leaving }

// IsRemoved reports whether the manager has decided to delete the pod, whatever its phase is by now.
func (m *Member) IsRemoved() bool { return m.Evict }

// MayHoldAnyGrant reports whether the ledger has lost track of what the pod may write.
func (m *Member) MayHoldAnyGrant() bool { return m.Unknown }

// Staying reports whether the pod is not on its way out.
func (m *Member) Staying() bool { return m.Is(Starting, Spare, Unsharded, Assigned) }

// HasShard reports whether the pod has a shard that a handover must reckon with. It keeps it while it is being deleted.
func (m *Member) HasShard() bool { return m.Shard != "" && !m.Leaving && !m.Is(Gone) }

// Acked reports whether the proxy has acknowledged the entry as it is now.
func (m *Member) Acked() bool { return m.Ack != nil && m.Ack.Epoch == m.Epoch }

// SaysItLeads reports whether the proxy's last word was that the operator holds its shard's lock.
func (m *Member) SaysItLeads() bool {
	return m.Ack != nil && !m.Ack.Stopped && !m.Ack.LeadingSince.IsZero()
}

// MayWrite reports whether the pod has a grant, or may still be using an earlier one.
func (m *Member) MayWrite() bool { return len(m.Grant) > 0 || m.OwesAck() }

// OwesAck reports whether the pod has yet to confirm that it has given up a grant.
func (m *Member) OwesAck() bool { return len(m.Held) > 0 || m.Unknown }

// NewEpoch makes the proxy apply and acknowledge the entry. Epochs follow the clock, so that they also grow across a lost ledger.
func (m *Member) NewEpoch() {
	if !m.hasNewEpoch {
		m.hasNewEpoch = true
		m.Epoch = max(m.Epoch+1, m.now.UnixMilli())
		if m.Ack != nil {
			m.Epoch = max(m.Epoch, m.Ack.Epoch+1)
		}
	}
}

// Recover writes the entry afresh from what the proxy says, for a pod that is new or that the ledger has lost track of.
// A pod that is already sharded may hold any grant, so it is drained.
func (m *Member) Recover() {
	switch {
	case m.Ack != nil && m.Ack.Config != "":
		*m.Pod = ledger.Pod{Name: m.Name, Config: m.Ack.Config, Unknown: true, Leaving: true, Admitted: true, Since: m.now}
	case m.Ack != nil && m.Ack.Unsharded:
		*m.Pod = ledger.Pod{Name: m.Name, Admitted: true}
	default:
		*m.Pod = ledger.Pod{Name: m.Name, Wait: true}
	}
	m.NewEpoch()
}

// SetConfig puts a pod whose operator has not started under a config, or none, without a shard.
func (m *Member) SetConfig(config string) {
	m.Config, m.Shard, m.View = config, "", ""
	m.NewEpoch()
}

// Assign gives the pod a shard.
func (m *Member) Assign(shard string) {
	m.Shard, m.Leaving = shard, false
	m.NewEpoch()
}

// Start lets the operator start.
func (m *Member) Start() {
	if m.Wait {
		m.Wait = false
		m.NewEpoch()
	}
}

// Admit lets the pod become ready.
func (m *Member) Admit() { m.Admitted = true }

// RevokeAdmission keeps the pod unready until it is admitted again.
func (m *Member) RevokeAdmission() { m.Admitted = false }

// Displace marks, or unmarks, the pod as the next that its Deployment should remove.
func (m *Member) Displace(displaced bool) { m.Displaced = displaced }

// SetView changes the layout that the pod reads by.
func (m *Member) SetView(layout string) {
	if m.View != layout {
		m.View = layout
		m.NewEpoch()
	}
}

// SetGrant replaces the pod's grant. The old one still counts until the pod acknowledges.
func (m *Member) SetGrant(grant []string) {
	if slices.Equal(m.Grant, grant) {
		return
	}
	if len(m.Grant) > 0 {
		if len(m.Held) == 0 {
			m.Since = m.now
		}
		m.Held = append(m.Held, m.Grant)
	}
	m.Grant = grant
	m.NewEpoch()
}

// ForgetOldGrants records that the pod can no longer be using any grant but its present one.
func (m *Member) ForgetOldGrants() { m.Held, m.Unknown, m.Since = nil, false, time.Time{} }

// Drain begins to take the pod's shard away.
func (m *Member) Drain() {
	m.Leaving = true
	m.SetGrant(nil)
}

// Remove has the pod deleted.
func (m *Member) Remove() { m.Evict = true }

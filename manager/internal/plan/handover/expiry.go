package handover

import (
	"time"

	"ctrlmesh.dev/ctrlmesh/internal/ledger"
	"ctrlmesh.dev/ctrlmesh/manager/internal/plan/model"
)

const (
	// ackTimeout is how long a pod has to acknowledge that it gave something up, before it is deleted.
	ackTimeout = 15 * time.Second
	// The apiserver remembers a verified token for 10 s, and accepts that of a terminating pod for a minute past its
	// grace period. Two seconds are added for clocks that differ.
	tokenOutlivesPod      = 12 * time.Second
	tokenOutlivesDeletion = time.Minute + tokenOutlivesPod
)

// ExpireGrants forgets the grants that pods can no longer be using, and then the pods that are gone.
func ExpireGrants(n *model.Namespace) {
	for _, m := range n.Members {
		switch {
		case m.Ack != nil && m.Ack.Epoch > m.Epoch:
			// The proxy has seen a later ledger than this one, as after etcd is restored from a backup.
			m.Recover()
			n.Warn(m.Config, "LedgerOutdated", "Pod "+m.Name+" has newer rules than the ledger; if it is sharded, it will be replaced")
		case m.Acked() && !m.Ack.Draining:
			m.ForgetOldGrants()
		}
		switch {
		case m.Info.Live():
			// A proxy writes only on a change, so one whose Lease was recreated needs a change to answer.
			if m.Ack == nil && n.WaitUntil(time.UnixMilli(m.Epoch).Add(model.Resync)) {
				m.NewEpoch()
			}
		case !m.MayWrite():
		case m.Ack != nil && m.Ack.Sealed || lastWriteHasEnded(n, m):
			m.SetGrant(nil)
			m.ForgetOldGrants()
			m.NewEpoch()
		case m.Ack != nil && m.Ack.Stopped:
			// The proxy could start again. Sealing fails if it has, and keeps it from doing so later.
			n.Plan.Seal = append(n.Plan.Seal, m.UID)
		}
		if m.Is(model.Gone) && !m.MayWrite() {
			n.Forget(m)
		}
	}
}

// lastWriteHasEnded reports whether a deleted pod's token has expired and its last write has timed out. Nothing less
// fences a process that is merely paused.
func lastWriteHasEnded(n *model.Namespace, m *model.Member) bool {
	var lastSend time.Time
	switch {
	case m.Info == nil:
		lastSend = n.Now.Add(tokenOutlivesPod)
	case m.Info.Finished:
		lastSend = n.Now
	default:
		lastSend = m.Info.DeletionTime.Add(tokenOutlivesDeletion)
	}
	if end := lastSend.Add(ledger.WriteTimeout).UTC(); m.QuietAt.IsZero() || end.Before(m.QuietAt) {
		m.QuietAt = end
	}
	return n.WaitUntil(m.QuietAt)
}

// RemoveUnresponsive has the pods deleted that do not confirm that they have given up a grant. No budget protects them,
// since the handover cannot end while they run.
func RemoveUnresponsive(n *model.Namespace) {
	for _, m := range n.Members {
		timeout := ackTimeout
		if m.Acked() {
			timeout += ledger.WriteTimeout // it has answered, and waits for a write to end
		}
		if m.Info.Live() && !m.IsRemoved() && m.OwesAck() && n.WaitUntil(m.Since.Add(timeout)) {
			m.Remove()
			n.Warn(m.Config, "PodUnresponsive", "Deleting pod "+m.Name+": its proxy did not acknowledge a handover")
		}
	}
}

package ledger

import "ctrlmesh.dev/ctrlmesh/internal/ownership"

// Protocol says how much a sidecar understands. A sidecar ignores fields that it does not know, so a release that gives
// the ledger a new meaning takes the next number. The manager hands a layout or a rule only to sidecars that have its number.
type Protocol = int

const (
	// ProtocolKeys is that of release e530dd1. It has keys, object selectors, cache filters and the report of refused writes.
	ProtocolKeys Protocol = 1
	// ProtocolEvidence has the evidence that a rollout waits for, cache filters that keep what an apply wrote, effects, holds and serving pods.
	ProtocolEvidence Protocol = 2

	// CurrentProtocol is that of this release.
	CurrentProtocol = ProtocolEvidence
)

// Understands reports whether the sidecar would read a layout as it is meant.
func (a *Ack) Understands(layout *ownership.Layout) bool {
	return (a.Protocol >= ProtocolKeys || !layout.HasKeys()) && (a.Protocol >= ProtocolEvidence || layout.Serving == nil)
}

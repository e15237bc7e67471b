package model

import "slices"

// Resharding is how far an operator has got towards its spec's layout. docs/architecture.md has the diagram.
type Resharding int

// The phases.
const (
	// Settled means that every pod serves the layout in force. The spec's layout may be waiting, as Operator.Postponed says.
	Settled Resharding = iota
	// Preparing means that pods are being readied for the next layout, while the old one stays in force.
	Preparing
	// Revoking means that the new layout is in force, and pods are giving up what they have lost.
	Revoking
	// Granting means that they have, and that some have yet to get their new view.
	Granting
)

// Resharding derives the phase.
func (o *Operator) Resharding() Resharding {
	givesUp := func(m *Member) bool {
		return m.Info.Live() && (len(m.Held) > 0 || m.LosesShard() && m.Info.Replaceable)
	}
	switch {
	case o.Record.Next != "":
		return Preparing
	case slices.ContainsFunc(o.Pods, givesUp):
		return Revoking
	case slices.ContainsFunc(o.Pods, func(m *Member) bool { return m.Is(Assigned) && m.View != o.Record.Layout }):
		return Granting
	}
	return Settled
}

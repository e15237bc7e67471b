package model

import "ctrlmesh.dev/ctrlmesh/internal/ownership"

// IsServing reports whether a pod is a serving pod. One whose operator has started stays so for life.
func (n *Namespace) IsServing(m *Member) bool {
	return m.View != "" && n.Ledger.Layouts[m.View].IsServing(m.Shard)
}

// ServingPods returns those that are assigned.
func (o *Operator) ServingPods() []*Member {
	return Filter(o.PodsIn(ownership.ServingShard), o.NS.IsServing)
}

// ReadyServingPods returns those that connections go to.
func (o *Operator) ReadyServingPods() []*Member {
	return Filter(o.ServingPods(), func(m *Member) bool { return m.Info.Ready })
}

// MovesLive reports whether a running pod can serve a shard of the target without a restart. No pod becomes a serving pod so,
// or ceases to be one: it would answer from a cache that is not whole.
func (o *Operator) MovesLive(m *Member, shard string) bool {
	return o.ChangesLive(m.View) && !o.NS.IsServing(m) && !o.Target().IsServing(shard)
}

// HasServingPorts reports whether a pod's sidecar gets the connections to all of them. A serving pod may answer its own, and needs only
// to be open to the others.
func (o *Operator) HasServingPorts(m *Member) bool {
	return o.Record.Serving == nil || m.Info.ServingPorts.Covers(o.Record.Serving.Ports) || o.NS.IsServing(m) && len(m.Info.ServingPorts) > 0
}

// AwaitsServing reports whether a pod must stay out of its Services, because it would refuse their connections.
func (o *Operator) AwaitsServing(m *Member) bool {
	passesOn := o.Record.Serving != nil && len(o.Record.Serving.Ports) > 0 && len(m.Info.ServingPorts) > 0 && !o.NS.IsServing(m)
	return passesOn && !m.Info.GateOpen && !m.Report.Relay.Reached
}

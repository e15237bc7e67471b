package placement

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"k8s.io/utils/ptr"

	"ctrlmesh.dev/ctrlmesh/internal/ledger"
	"ctrlmesh.dev/ctrlmesh/internal/ownership"
	"ctrlmesh.dev/ctrlmesh/manager/internal/plan/model"
)

// admissionTime is how much later than its admission a pod can be created.
const admissionTime = 2 * time.Second

// postponeDefaultServing keeps a serving pod that nobody has asked for from costing a shard its pod.
func (p Placer) postponeDefaultServing() {
	if p.Serving == nil || p.Spec.Serving != nil || p.Target().Serving != nil {
		return
	}
	wanted := p.Layout(p.Target().RootShards(), p.Current())
	sharing := model.Filter(wanted.Shards, func(s ownership.Shard) bool { return s.PodSelector == "" && !wanted.IsServing(s.Name) })
	missing := len(sharing)*int(max(p.Spec.Root.PodsPerShard, 1)) + p.Serving.Pods - p.replicas()
	switch lacking := p.Lacking(wanted); {
	case missing > 0:
		p.PostponeServing(fmt.Sprintf("Scale the operator up by %d.", missing))
	case len(lacking) > 0:
		p.PostponeServing(SidecarTooOld(lacking).Message)
	case slices.ContainsFunc(p.Pods, func(m *model.Member) bool { return m.Is(model.Assigned) && m.HasStarted() && !m.Info.ContainersReady }):
		p.PostponeServing("It comes once all pods are ready, since one that is ready only while it leads cannot serve.")
	}
}

// PublishServing tells the webhook which ports to redirect, and the sidecars where their connections go.
func (p Placer) PublishServing() {
	inTarget := ptr.Deref(p.Target().Serving, ownership.Serving{})
	ports := slices.Concat(inTarget.Ports, ptr.Deref(p.Serving, ownership.Serving{}).Ports)
	slices.Sort(ports)
	// They stay while a layout waits for pods, or the pods that it waits for would be replaced as soon as it began.
	if ports = slices.Compact(ports); p.ServingPostponed == nil && !slices.Equal(ports, p.Record.Redirect.Ports) {
		p.Record.Redirect = ledger.Redirect{Ports: ports}
	} else if redirect := &p.Record.Redirect; redirect.Since.IsZero() && len(redirect.Ports) > 0 {
		redirect.Since = p.NS.Now
	}
	if p.Record.Serving = nil; inTarget.Pods == 0 {
		return
	}
	published := &ledger.Serving{Ports: inTarget.Ports}
	for _, m := range model.Filter(p.Pods, p.NS.IsServing) {
		if !m.Is(model.Gone) && m.Info.ContainersReady && !m.Info.NodeLost() {
			published.Pods = append(published.Pods, ledger.ServingPod{UID: m.UID, Address: m.Info.RelayAddress, Fallback: !m.Is(model.Assigned) || !m.IsAdmitted()})
		}
	}
	p.Record.Serving = published
}

// PredatesPorts reports whether a pod lacks serving ports that its replacement would have. A pod that was created with the ports
// known cannot have them, as with redirect: env, and replacing it would never end.
func (p Placer) PredatesPorts(m *model.Member) bool {
	since := cmp.Or(p.Record.Redirect.Since, p.NS.Now)
	return m.Staying() && !p.HasServingPorts(m) && m.Info.Replaceable && !m.Info.MayBypass && m.Info.Created.Before(since.Add(admissionTime))
}

// ReplaceForPorts has such pods replaced: at once if their operator has not started, and otherwise one at a time while all others
// are ready. The serving pods go first, since nothing can be passed on to them, and the leaders last.
func (p Placer) ReplaceForPorts() {
	var running []*model.Member
	for _, m := range model.Filter(p.Pods, p.PredatesPorts) {
		if m.HasStarted() {
			running = append(running, m)
		} else {
			m.Remove()
		}
	}
	if len(running) == 0 {
		return
	}
	p.NS.Recheck(model.Resync)
	next := slices.MinFunc(running, func(a, b *model.Member) int {
		return cmp.Or(model.TrueFirst(p.NS.IsServing(a), p.NS.IsServing(b)), model.TrueFirst(!a.SaysItLeads(), !b.SaysItLeads()))
	})
	missing := -len(model.Filter(p.Pods, func(m *model.Member) bool { return m.Is(model.Assigned) && m.Info.Ready && m.Info.Workload != "" }))
	for _, name := range p.Workloads {
		missing += p.NS.Workloads[name].Replicas
	}
	if missing <= 0 && len(p.ReadyServingPods()) > 0 && p.ShardInTurn() == "" && p.Resharding() == model.Settled {
		p.NS.RemoveWithinBudget(p.Name, next)
	}
}

// servingCosts has a ReplicaSet take a surplus serving pod first, the only one last, and any other after the shards' standbys.
func servingCosts(o *model.Operator, costs map[string]int) {
	pods := model.Filter(o.ServingPods(), (*model.Member).IsAdmitted)
	slices.SortStableFunc(pods, func(a, b *model.Member) int {
		return cmp.Or(model.TrueFirst(a.Info.ContainersReady, b.Info.ContainersReady), model.TrueFirst(o.UpToDate(a), o.UpToDate(b)), a.Info.Created.Compare(b.Info.Created))
	})
	for rank, m := range pods {
		switch {
		case rank == 0:
			costs[m.UID] = assignedCost + 1
		case rank < o.Target().Serving.Pods:
			costs[m.UID] = assignedCost - 1
		default:
			costs[m.UID] = 0
		}
	}
}

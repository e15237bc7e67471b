package model

import (
	"fmt"
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/labels"

	"ctrlmesh.dev/ctrlmesh/api/v1alpha1"
	"ctrlmesh.dev/ctrlmesh/internal/election"
	"ctrlmesh.dev/ctrlmesh/internal/ledger"
	"ctrlmesh.dev/ctrlmesh/internal/ownership"
	"ctrlmesh.dev/ctrlmesh/internal/serving"
	"ctrlmesh.dev/ctrlmesh/internal/shardspec"
)

// Operator is one ShardingConfig with its record in the ledger and its pods.
type Operator struct {
	NS *Namespace
	Config
	Record *ledger.Config
	// Pods are the members under this config. Outsiders are the selected pods that run unsharded or unmeshed.
	Pods      []*Member
	Outsiders []*PodInfo
	// Workloads names those of the pods and the outsiders, sorted.
	Workloads []string

	// The steps of a pass note here what they wait for, so that the status can say it.

	// Wanted is the spec's layout.
	Wanted *ownership.Layout
	// Serving is what that has of serving pods. ServingPostponed says why it does without those that it should get by default.
	Serving          *ownership.Serving
	ServingPostponed *Problem
	// Postponed says why the spec's layout is not being worked towards.
	Postponed *Problem
	// Awaited are the pods whose old grants stand in the way of a new one.
	Awaited []*Member
	// Stalls says, by workload, what its rollout is waiting for.
	Stalls map[string]Stall
}

// Stall is what a rollout is waiting for.
type Stall struct {
	Reason string
	// ForSample means that the soak is over, and only a sample or a promotion is missing.
	ForSample bool
}

// NewOperator finds a config's pods, and gives it a record if it has none.
func NewOperator(n *Namespace, config Config) *Operator {
	o := &Operator{NS: n, Config: config, Record: n.Ledger.Configs[config.Name], Stalls: map[string]Stall{}}
	o.findServing()
	if o.Record == nil {
		o.Record = &ledger.Config{Layout: n.Store(o.Layout(1, nil))}
		n.Ledger.Configs[config.Name] = o.Record
	}
	o.Record.Selector = shardspec.SelectorText(&config.Spec.Selector)

	workloads := map[string]bool{}
	o.Pods = Filter(n.Members, func(m *Member) bool { return m.Config == config.Name })
	for _, m := range o.Pods {
		if m.Info != nil {
			workloads[m.Info.Workload] = true
		}
	}
	for i := range n.Pods {
		pod := &n.Pods[i]
		m := n.Member(pod.UID)
		outside := !pod.Meshed || m != nil && m.Config == "" && m.HasStarted()
		if outside && !pod.Finished && n.Selects(o.Record.Selector, pod.Labels) {
			o.Outsiders = append(o.Outsiders, pod)
			workloads[pod.Workload] = true
		}
	}
	for name := range o.Record.Rollouts {
		workloads[name] = true
	}
	o.Workloads = Filter(slices.Sorted(maps.Keys(workloads)), func(name string) bool { return n.Workloads[name] != nil })
	return o
}

// findServing goes by the record while there is no pod to tell which ports the Services lead to.
func (o *Operator) findServing() {
	called, selector := o.Exposures.Called().Ports(), shardspec.Selector(&o.Spec.Selector)
	if o.Record != nil && !slices.ContainsFunc(o.NS.Pods, func(pod PodInfo) bool { return selector.Matches(pod.Labels) }) {
		called = o.Record.Redirect.Ports
	}
	o.Serving = serving.Wanted(&o.Spec, called)
	if obstacle := serving.Obstacle(&o.Spec); o.Serving != nil && obstacle != "" {
		o.PostponeServing(obstacle)
	}
}

// PostponeServing leaves the serving pods out of the spec's layout, until something is done.
func (o *Operator) PostponeServing(remedy string) {
	answered := "the operator's webhooks"
	if called := o.Exposures.Called(); len(called) > 0 {
		answered = called[0].String()
	}
	o.Serving, o.ServingPostponed = nil, &Problem{"NoServingPod", fmt.Sprintf("The shards answer %s, each from a partial cache. "+
		"A serving pod would see everything. %s If the answers need no cache, set spec.serving.pods to 0.", answered, remedy)}
}

// Layout returns the spec's layout, which moves as few slots as it can from the previous one. That may be nil.
// rootShards counts only under root.podsPerShard.
func (o *Operator) Layout(rootShards int, previous *ownership.Layout) *ownership.Layout {
	layout := shardspec.Layout(o.ShardingConfig, shardspec.Resolved{RootShards: rootShards, Namespaces: o.Selected, Serving: o.Serving, Catalog: o.Catalog}, previous)
	for i := range layout.Resources {
		layout.Resources[i].Label = o.SlotLabels[layout.Resources[i].GroupResource()]
	}
	return layout
}

// Current is the layout in force.
func (o *Operator) Current() *ownership.Layout { return o.NS.Ledger.Layouts[o.Record.Layout] }

// TargetID names the layout that pods are assigned by: the next one, or else the one in force.
func (o *Operator) TargetID() string {
	if o.Record.Next != "" {
		return o.Record.Next
	}
	return o.Record.Layout
}

// Target is the layout that TargetID names.
func (o *Operator) Target() *ownership.Layout { return o.NS.Ledger.Layouts[o.TargetID()] }

// Lockless reports whether the operator has no leader election, so that only the mesh keeps a shard's pods from working at once.
func (o *Operator) Lockless() bool { return o.Target().Lock.Kind == election.None }

// ChangesLive reports whether a pod with the given view can reach the target without a restart. One lock cannot be
// swapped for another under a running operator.
func (o *Operator) ChangesLive(view string) bool {
	return o.Spec.HandoverPolicy == v1alpha1.HandoverLive && o.NS.Ledger.Layouts[view].Lock == o.Target().Lock
}

// SameView reports whether a shard has the same objects in two layouts.
func (o *Operator) SameView(shard, layout, other string) bool {
	return layout == other || o.NS.View(layout, shard).Equal(o.NS.View(other, shard))
}

// PodsIn returns the pods that are assigned to a shard.
func (o *Operator) PodsIn(shard string) []*Member {
	return Filter(o.Pods, func(m *Member) bool { return m.Shard == shard && m.Is(Assigned) })
}

// PodsOf returns a workload's live pods.
func (o *Operator) PodsOf(workload string) []*Member {
	return Filter(o.Pods, func(m *Member) bool { return m.Info.Live() && m.Info.Workload == workload })
}

// UpToDate reports whether a pod is of its workload's newest revision.
func (o *Operator) UpToDate(m *Member) bool {
	w := o.NS.Workloads[m.Info.Workload]
	return w == nil || w.Revision == m.Info.Revision
}

// Eligible names the shards that a pod may serve: those that reserve it, or else those that reserve no pods.
func (o *Operator) Eligible(layout *ownership.Layout, podLabels labels.Set) []string {
	var reserved, open []string
	for _, shard := range layout.Shards {
		if shard.PodSelector == "" {
			open = append(open, shard.Name)
		} else if o.NS.Selects(shard.PodSelector, podLabels) {
			reserved = append(reserved, shard.Name)
		}
	}
	if len(reserved) > 0 {
		return reserved
	}
	return open
}

// ShardsOf returns the shards that a workload serves, the canary first and the dedicated ones last.
func (o *Operator) ShardsOf(workload string) []string {
	shards := o.Eligible(o.Target(), o.NS.Workloads[workload].Labels)
	slices.SortStableFunc(shards, CompareShards)
	return shards
}

// Fits reports whether a pod can serve its shard in the target layout.
func (o *Operator) Fits(m *Member) bool {
	return slices.Contains(o.Eligible(o.Target(), m.Info.Labels), m.Shard) &&
		(!m.HasStarted() || o.MovesLive(m, m.Shard) || o.SameView(m.Shard, m.View, o.TargetID()))
}

// ExpectsPods reports whether any of the workloads is about to bring a pod. One whose rollout has halted brings old pods
// in place of the new ones that no shard takes.
func (o *Operator) ExpectsPods() bool {
	return slices.ContainsFunc(o.Workloads, func(name string) bool {
		admitted := Filter(o.Pods, func(m *Member) bool { return m.Is(Assigned, Spare) && m.Info.Workload == name && m.IsAdmitted() })
		rollout := o.Record.Rollouts[name]
		return o.Expects(name) || rollout != nil && rollout.Halted != "" && len(admitted) < o.NS.Workloads[name].Replicas
	})
}

// Expects reports whether a workload is about to bring a pod that could be given a shard.
func (o *Operator) Expects(workload string) bool {
	w, all, old := o.NS.Workloads[workload], 0, 0
	count := func(pod *PodInfo) {
		if pod.Workload == workload {
			all++
			if pod.Revision != w.Revision {
				old++
			}
		}
	}
	for _, m := range o.Pods {
		if m.Is(Assigned, Spare) {
			count(m.Info)
		}
	}
	for _, pod := range o.Outsiders {
		if !w.Meshed && pod.Live() { // otherwise it is about to be replaced
			count(pod)
		}
	}
	return all < w.Replicas || old < w.Old().Replicas
}

// Lacking returns the pods whose proxies have answered, and would misread a layout.
func (o *Operator) Lacking(layout *ownership.Layout) []*Member {
	return Filter(o.Pods, func(m *Member) bool { return m.Staying() && m.Ack != nil && !m.Ack.Understands(layout) })
}

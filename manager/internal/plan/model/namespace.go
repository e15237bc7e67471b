package model

import (
	"cmp"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/labels"

	"ctrlmesh.dev/ctrlmesh/api/v1alpha1"
	"ctrlmesh.dev/ctrlmesh/internal/ledger"
	"ctrlmesh.dev/ctrlmesh/internal/ownership"
)

// Resync bounds how long a change that nothing watches goes unnoticed.
const Resync = 30 * time.Second

// QueryEvery is how often Prometheus is asked during a soak.
const QueryEvery = 5 * time.Second

// Namespace is one planning pass: a snapshot, the time, and the plan so far.
type Namespace struct {
	*Snapshot
	Now  time.Time
	Plan *Plan
	// LedgerLost means that the snapshot had no ledger, so that running pods may hold grants that nobody knows.
	LedgerLost bool
	// Members has one for each of the ledger's pods, by name.
	Members []*Member
	// Blocked says, by config, which replacement a budget holds up.
	Blocked map[string]*Problem

	byUID     map[string]*Member
	views     map[[2]string]*ownership.View
	selectors map[string]labels.Selector
}

// NewNamespace begins a pass. It gives each new meshed pod an entry in the ledger.
func NewNamespace(s *Snapshot, now time.Time) *Namespace {
	n := &Namespace{
		Snapshot: s, Now: now.UTC(), LedgerLost: s.Ledger == nil, Blocked: map[string]*Problem{},
		byUID: map[string]*Member{}, views: map[[2]string]*ownership.View{}, selectors: map[string]labels.Selector{},
	}
	if n.LedgerLost {
		s.Ledger = &ledger.Ledger{}
	}
	s.Ledger.Pods, s.Ledger.Layouts, s.Ledger.Configs = OrEmpty(s.Ledger.Pods), OrEmpty(s.Ledger.Layouts), OrEmpty(s.Ledger.Configs)
	n.Plan = &Plan{Ledger: s.Ledger, Pods: map[string]PodState{}, Statuses: map[string]v1alpha1.ShardingConfigStatus{}}
	n.Plan.RecheckAfter, n.Plan.AtRest = Resync, true
	// Where two configs select one pod, the older has it.
	slices.SortFunc(s.Configs, func(a, b Config) int {
		return cmp.Or(a.CreationTimestamp.Compare(b.CreationTimestamp.Time), cmp.Compare(a.Name, b.Name))
	})

	join := func(uid, name string, info *PodInfo) {
		m := &Member{Pod: s.Ledger.Pods[uid], UID: uid, Info: info, Ack: s.Acks[uid], Report: s.Reports[uid], now: n.Now}
		if m.Pod == nil {
			m.Pod = &ledger.Pod{Name: name}
			m.Recover()
			s.Ledger.Pods[uid] = m.Pod
		}
		n.Members, n.byUID[uid] = append(n.Members, m), m
	}
	for i := range s.Pods {
		if pod := &s.Pods[i]; pod.Meshed && (s.Ledger.Pods[pod.UID] != nil || pod.Live() || n.LedgerLost) {
			join(pod.UID, pod.Name, pod)
		}
	}
	for uid := range s.Ledger.Pods {
		if n.byUID[uid] == nil {
			join(uid, "", nil)
		}
	}
	for uid, ack := range s.Acks {
		if n.LedgerLost && n.byUID[uid] == nil && ack != nil && ack.Config != "" && !ack.Sealed {
			join(uid, uid, nil)
		}
	}
	slices.SortFunc(n.Members, func(a, b *Member) int { return cmp.Or(cmp.Compare(a.Name, b.Name), cmp.Compare(a.UID, b.UID)) })
	return n
}

// Shards reports whether a config is to be in force. Under coordinated election the control plane elects for the original
// lock only, so no shard would ever get a leader. If one has a leader, a new revision has brought the change, and fails by itself.
func (n *Namespace) Shards(config Config) bool {
	led := func(m *Member) bool { return m.Config == config.Name && m.Info.Live() && m.SaysItLeads() }
	return config.DeletionTimestamp == nil && (!config.Candidates || slices.ContainsFunc(n.Members, led))
}

// Member returns the pod with a UID, or nil if it is not in the ledger.
func (n *Namespace) Member(uid string) *Member { return n.byUID[uid] }

// Forget takes a pod out of the ledger.
func (n *Namespace) Forget(m *Member) {
	delete(n.Ledger.Pods, m.UID)
	delete(n.byUID, m.UID)
	n.Members = Filter(n.Members, func(other *Member) bool { return other != m })
}

// Past reports whether a moment has come.
func (n *Namespace) Past(moment time.Time) bool { return !moment.After(n.Now) }

// WaitUntil makes sure that planning happens at a moment, and reports whether that has come.
func (n *Namespace) WaitUntil(moment time.Time) (come bool) {
	if !n.Past(moment) {
		n.Recheck(moment.Sub(n.Now))
	}
	return n.Past(moment)
}

// Recheck makes sure that planning happens again within the given time.
func (n *Namespace) Recheck(after time.Duration) {
	n.Plan.RecheckAfter, n.Plan.AtRest = min(n.Plan.RecheckAfter, after), false
}

// View returns a shard's part of one of the ledger's layouts.
func (n *Namespace) View(layout, shard string) *ownership.View {
	key := [2]string{layout, shard}
	if n.views[key] == nil {
		n.views[key] = n.Ledger.Layouts[layout].View(shard)
	}
	return n.views[key]
}

// Store puts a layout into the ledger, and returns its ID.
func (n *Namespace) Store(layout *ownership.Layout) string {
	id := layout.ID()
	// What is stored under the ID may have been edited by hand.
	if stored := n.Ledger.Layouts[id]; stored == nil || stored.ID() != id {
		n.Ledger.Layouts[id] = layout
	}
	return id
}

// Selects reports whether a selector from the ledger matches. One that is empty or does not parse matches nothing.
func (n *Namespace) Selects(text string, podLabels labels.Set) bool {
	if n.selectors[text] == nil {
		selector, err := labels.Parse(text)
		if err != nil || text == "" {
			selector = labels.Nothing()
		}
		n.selectors[text] = selector
	}
	return n.selectors[text].Matches(podLabels)
}

// Inform adds a normal Event to the plan.
func (n *Namespace) Inform(config, reason, message string) {
	n.Plan.Events = append(n.Plan.Events, Event{Config: config, Reason: reason, Message: message})
}

// Warn adds a warning Event to the plan.
func (n *Namespace) Warn(config, reason, message string) {
	n.Plan.Events = append(n.Plan.Events, Event{Config: config, Reason: reason, Message: message, Warning: true})
}

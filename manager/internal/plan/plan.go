// Package plan decides what the manager does next. It is pure: a snapshot and the time go in, and a plan comes out.
//
// Safety rests on one rule, in handover.go: a grant is given only if it overlaps nothing that another shard may still be
// using. Everything else is about getting there quickly, and may be wrong or interrupted without harm.
package plan

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"ctrlmesh.dev/ctrlmesh/api/v1alpha1"
	"ctrlmesh.dev/ctrlmesh/internal/ledger"
	"ctrlmesh.dev/ctrlmesh/internal/ownership"
)

// resync bounds how long a change that nothing watches, such as a deleted lock, goes unnoticed.
const resync = 30 * time.Second

// Plan is the next ledger and what follows from it. Nothing in it may be acted on before the ledger is stored by
// compare-and-swap.
type Plan struct {
	Ledger *ledger.Ledger
	// Pods has the wanted state of each live meshed pod, by UID.
	Pods map[string]PodState
	// Take and Release list the operators' original locks. Take includes those that are held already.
	Take, Release []LockHold
	// Statuses is keyed by ShardingConfig. Finalized names the deleted ones that have nothing left to undo.
	Statuses  map[string]v1alpha1.ShardingConfigStatus
	Finalized []string
	Events    []Event
	// RecheckAfter is when to plan again even if nothing changes.
	RecheckAfter time.Duration
}

// PodState is what the manager keeps on a pod.
type PodState struct {
	Shard    string
	GateOpen bool
	// DeletionCost steers a ReplicaSet's scale-down; it is set for pods with a config.
	DeletionCost *int
	Evict        bool
}

// Event is worth telling the owner of a ShardingConfig.
type Event struct {
	Config, Reason, Message string
	Warning                 bool
}

// member is a ledger entry with its pod, which is nil once gone, and its acknowledgement, which is nil at first.
type member struct {
	*ledger.Pod
	uid string
	pod *Pod
	ack *ledger.Ack
}

type planner struct {
	*Snapshot
	now     time.Time
	out     *Plan
	members []*member
	views   map[[2]string]*ownership.View
	// touched marks the entries that have their new epoch.
	touched map[string]bool
}

// Make plans one step for a namespace.
func Make(s *Snapshot, now time.Time) *Plan {
	lost := s.Ledger == nil
	if lost {
		s.Ledger = &ledger.Ledger{}
	}
	p := &planner{Snapshot: s, now: now.UTC(), views: map[[2]string]*ownership.View{}, touched: map[string]bool{}, out: &Plan{
		Ledger: s.Ledger, Pods: map[string]PodState{}, Statuses: map[string]v1alpha1.ShardingConfigStatus{}, RecheckAfter: resync,
	}}
	s.Ledger.Pods, s.Ledger.Layouts, s.Ledger.Configs = orEmpty(s.Ledger.Pods), orEmpty(s.Ledger.Layouts), orEmpty(s.Ledger.Configs)
	// Where two configs select one pod, the older has it.
	slices.SortFunc(s.Configs, func(a, b Config) int {
		return cmp.Or(a.CreationTimestamp.Compare(b.CreationTimestamp.Time), cmp.Compare(a.Name, b.Name))
	})

	p.enroll(lost)
	p.countOut()
	p.assignConfigs()
	var operators []*operator
	for _, config := range s.Configs {
		if config.DeletionTimestamp == nil {
			operators = append(operators, p.shard(config))
		}
	}
	p.unshard()
	p.evict()
	p.describePods()
	for _, o := range operators {
		o.steerScaleDown()
		p.out.Statuses[o.Name] = o.status()
	}
	used := s.Ledger.LayoutsInUse()
	maps.DeleteFunc(s.Ledger.Layouts, func(id string, _ *ownership.Layout) bool { return !used[id] })
	return p.out
}

func (p *planner) describePods() {
	for _, m := range p.members {
		if m.pod.live() {
			p.out.Pods[m.uid] = PodState{Shard: m.Shard, GateOpen: m.Admitted && !m.Displaced, Evict: m.Evict}
		}
	}
}

// touch gives an entry a new epoch. Epochs follow the clock so that they also grow across a lost ledger.
func (p *planner) touch(m *member) {
	if !p.touched[m.uid] {
		p.touched[m.uid] = true
		m.Epoch = max(m.Epoch+1, p.now.UnixMilli())
		if m.ack != nil {
			m.Epoch = max(m.Epoch, m.ack.Epoch+1)
		}
	}
}

// reached reports whether a moment has come, and if not makes sure that planning happens then.
func (p *planner) reached(moment time.Time) bool {
	wait := moment.Sub(p.now)
	if wait > 0 {
		p.recheck(wait)
	}
	return wait <= 0
}

func (p *planner) recheck(after time.Duration) { p.out.RecheckAfter = min(p.out.RecheckAfter, after) }

func (p *planner) view(layout, shard string) *ownership.View {
	key := [2]string{layout, shard}
	if p.views[key] == nil {
		p.views[key] = p.Ledger.Layouts[layout].View(shard)
	}
	return p.views[key]
}

func orEmpty[M ~map[string]V, V any](m M) M {
	if m == nil {
		return M{}
	}
	return m
}

func filter[T comparable](all []T, keep func(T) bool) []T {
	var kept []T
	for _, item := range all {
		if keep(item) {
			kept = append(kept, item)
		}
	}
	return kept
}

// first orders true before false.
func first(a, b bool) int {
	switch {
	case a == b:
		return 0
	case a:
		return -1
	}
	return 1
}

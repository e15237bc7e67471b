package plan

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/labels"

	"ctrlmesh.dev/ctrlmesh/api/v1alpha1"
	"ctrlmesh.dev/ctrlmesh/internal/election"
	"ctrlmesh.dev/ctrlmesh/internal/ledger"
	"ctrlmesh.dev/ctrlmesh/internal/ownership"
)

// operator plans for one ShardingConfig.
type operator struct {
	*planner
	Config
	record *ledger.Config
	// pods are the members under this config. Outsiders are the selected pods that run unsharded or unmeshed.
	pods      []*member
	outsiders []*Pod
	// workloads are those of the pods and the outsiders, sorted.
	workloads []string
	selectors map[string]labels.Selector

	// postponed says why the spec's layout is not being worked towards, and blockers who stands in the way of a grant.
	postponed *problem
	blockers  []*member
	// stalls says, by workload, what its rollout is waiting for.
	stalls map[string]string
}

func (p *planner) shard(config Config) *operator {
	o := &operator{planner: p, Config: config, record: p.Ledger.Configs[config.Name], selectors: map[string]labels.Selector{}, stalls: map[string]string{}}
	if o.record == nil {
		o.record = &ledger.Config{Layout: o.store(layoutFor(config, nil))}
		p.Ledger.Configs[config.Name] = o.record
	}
	o.record.Selector = selectorText(&config.Spec.Selector)
	o.gather()

	o.trackRevisions()
	o.chooseLayout()
	o.dismissUnfit()
	o.seat()
	o.rebalance()
	if o.commitLayout() {
		o.dismissUnfit()
	}
	o.pace()
	o.claimLocks()
	o.grant()
	return o
}

// gather finds the config's pods, and has those that started unsharded replaced.
func (o *operator) gather() {
	workloads := map[string]bool{}
	for _, m := range o.members {
		if m.Config == o.Name {
			o.pods = append(o.pods, m)
			if m.pod != nil {
				workloads[m.pod.Workload] = true
			}
		}
	}
	selector := selectorOf(&o.Spec.Selector)
	for i := range o.Pods {
		pod := &o.Pods[i]
		entry := o.Ledger.Pods[pod.UID]
		unsharded := entry != nil && entry.Config == "" && !entry.Wait
		if pod.Finished || pod.Meshed && !unsharded || !selector.Matches(pod.Labels) {
			continue
		}
		o.outsiders = append(o.outsiders, pod)
		workloads[pod.Workload] = true
		if unsharded && pod.Replaceable {
			entry.Evict = true
		}
	}
	if len(o.outsiders) > 0 {
		o.recheck(time.Second) // unmeshed pods are not watched
	}
	for name := range o.record.Rollouts {
		workloads[name] = true
	}
	o.workloads = filter(slices.Sorted(maps.Keys(workloads)), func(name string) bool { return o.Workloads[name] != nil })
}

func (o *operator) store(layout *ownership.Layout) string {
	id := layout.ID()
	if o.Ledger.Layouts[id] == nil {
		o.Ledger.Layouts[id] = layout
	}
	return id
}

func (o *operator) current() *ownership.Layout { return o.Ledger.Layouts[o.record.Layout] }

// targetID is the layout that pods are seated for.
func (o *operator) targetID() string {
	if o.record.Next != "" {
		return o.record.Next
	}
	return o.record.Layout
}

func (o *operator) target() *ownership.Layout { return o.Ledger.Layouts[o.targetID()] }

// lockless reports whether only the mesh keeps a shard's pods from running at once.
func (o *operator) lockless() bool { return o.target().Lock.Kind == election.None }

// changesLive reports whether a pod with the given view can reach the target without a restart. One lock cannot be
// swapped for another under a running operator.
func (o *operator) changesLive(view string) bool {
	return o.Spec.HandoverPolicy == v1alpha1.HandoverLive && o.Ledger.Layouts[view].Lock == o.target().Lock
}

// leader returns the pod that writes for a shard, or nil. Of two that say so, the later has taken the lock from the other.
func (o *operator) leader(shard string) *member {
	var leader *member
	for _, m := range o.pods {
		if m.Shard != shard || len(m.Grant) == 0 || m.pod == nil || m.pod.Finished || m.ack == nil || m.ack.Stopped {
			continue
		}
		if o.Ledger.Layouts[m.View].Lock.Kind == election.None {
			return m
		}
		if since := m.ack.LeadingSince; !since.IsZero() && (leader == nil || since.After(leader.ack.LeadingSince)) {
			leader = m
		}
	}
	return leader
}

// chooseLayout decides whether to start readying pods for the spec's layout.
func (o *operator) chooseLayout() {
	wanted := layoutFor(o.Config, o.current())
	id := wanted.ID()
	begun := id == o.record.Next
	switch {
	case id == o.record.Layout:
	case o.invalid() != nil:
		o.postponed = o.invalid()
	case !begun && o.rollingShard() != "":
		o.postponed = &problem{"WaitingForRollout", fmt.Sprintf("The new layout waits until the rollout is through with shard %q.", o.rollingShard())}
	case len(o.unstaffable(wanted)) > len(o.unstaffable(o.current())) && (!begun || !o.expectingPods()):
		o.postponed = o.tooFewPods(wanted)
		o.postponed.message += " The previous layout stays in force until then."
	default:
		if !begun {
			o.record.Next, o.record.NextSince = o.store(wanted), o.now
		}
		return
	}
	o.record.Next, o.record.NextSince = "", time.Time{}
}

// electionPatience is how long a Live handover waits for a new shard to elect a leader before it goes ahead anyway.
const electionPatience = 30 * time.Second

// commitLayout puts the next layout in force once the pods that will take over are as ready as they can get.
func (o *operator) commitLayout() bool {
	if o.record.Next == "" {
		return false
	}
	live := o.changesLive(o.record.Layout)
	for _, shard := range o.target().Shards {
		known := o.current().Shard(shard.Name) != nil
		if known && (live || o.view(o.record.Layout, shard.Name).Equal(o.view(o.record.Next, shard.Name))) {
			continue
		}
		successors := filter(o.podsIn(shard.Name), o.fit)
		switch {
		case len(successors) == 0 && o.expectingPods():
			return false
		case len(successors) == 0: // only a leader that is yet to be replaced can fill it
		case !slices.ContainsFunc(successors, func(m *member) bool { return m.pod.Running || m.Wait }):
			return false
		case live && o.leader(shard.Name) == nil && !o.reached(o.record.NextSince.Add(electionPatience)):
			return false
		}
	}
	o.record.Layout, o.record.Next, o.record.NextSince = o.record.Next, "", time.Time{}
	o.inform(o.Name, "Resharding", fmt.Sprintf("Handing over to a layout of %d shards", len(o.current().Shards)))
	return true
}

// fit reports whether a seated pod can serve its shard in the target layout.
func (o *operator) fit(m *member) bool {
	if !slices.Contains(o.eligible(o.target(), m.pod.Labels), m.Shard) {
		return false
	}
	return m.Wait || o.changesLive(m.View) || o.view(m.View, m.Shard).Equal(o.view(o.targetID(), m.Shard))
}

// dismissUnfit takes their shard from the pods that do not fit the target: standbys at once, and leaders together, when
// the layout is committed.
func (o *operator) dismissUnfit() {
	for _, m := range o.pods {
		switch {
		case m.Shard == "" || m.Leaving:
		case m.pod == nil || m.pod.Finished: // it answers nothing any more
		case o.fit(m):
		case m.Wait:
			m.Shard, m.View = "", ""
			o.touch(m)
		case o.record.Next == "" || o.leader(m.Shard) != m:
			o.dismiss(m)
		}
	}
}

// settled reports whether no handover is under way.
func (o *operator) settled() bool {
	return o.record.Next == "" && !slices.ContainsFunc(o.pods, func(m *member) bool {
		return m.pod.live() && (len(m.Held) > 0 || m.Leaving && m.pod.Replaceable) || m.seated() && m.View != o.record.Layout
	})
}

// unshard winds up the configs that are deleted: their pods stop writing and are replaced, and then the operator gets
// its own lock back.
func (p *planner) unshard() {
	active, deleted := map[string]bool{}, map[string]Config{}
	for _, config := range p.Configs {
		if config.DeletionTimestamp == nil {
			active[config.Name] = true
		} else {
			deleted[config.Name] = config
		}
	}
	writing := map[string]bool{}
	for _, m := range p.members {
		if m.Config != "" && !active[m.Config] {
			p.dismiss(m)
			writing[m.Config] = writing[m.Config] || m.holds()
		}
	}
	for _, name := range slices.Sorted(maps.Keys(p.Ledger.Configs)) {
		if record := p.Ledger.Configs[name]; !active[name] && !writing[name] {
			if p.settleClaims(name, record, nil); len(record.Holds) == 0 {
				delete(p.Ledger.Configs, name)
			}
		}
	}
	for name, config := range deleted {
		// The spec's lock is looked at too, in case the ledger was lost along with its claim.
		if p.Ledger.Configs[name] == nil && !writing[name] && !p.release(name, LockOf(config.ShardingConfig)) {
			p.out.Finalized = append(p.out.Finalized, name)
			continue
		}
		status := *config.Status.DeepCopy()
		p.setCondition(&status, config, v1alpha1.ConditionReady, &problem{"Deleting", "Waiting for the shards to stop writing; the operator then runs unsharded."}, "")
		p.out.Statuses[name] = status
	}
}

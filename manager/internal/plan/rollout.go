package plan

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"ctrlmesh.dev/ctrlmesh/internal/ledger"
	"ctrlmesh.dev/ctrlmesh/internal/ownership"
)

const (
	// leadTimeout is how long a shard's new pods have to take the lock once the old ones are gone. It covers a lock that
	// was not released and must expire.
	leadTimeout = 45 * time.Second
	// readyTimeout is how long a new pod has to become ready.
	readyTimeout = 5 * time.Minute
)

func accepted(r *ledger.Rollout, shard string) []string {
	if revisions, ok := r.Accepts[shard]; ok {
		return revisions
	}
	return []string{r.Stable}
}

func updated(r *ledger.Rollout, shard string) bool {
	return r.Shard != shard && slices.Equal(accepted(r, shard), []string{r.Revision})
}

func (o *operator) podsOf(workload string) []*member {
	return filter(o.pods, func(m *member) bool { return m.pod.live() && m.pod.Workload == workload })
}

// shardsOf returns the shards that a workload serves, the canary first and the dedicated ones last.
func (o *operator) shardsOf(workload string) []string {
	shards := o.eligible(o.target(), o.Workloads[workload].Labels)
	slices.SortStableFunc(shards, compareShards)
	return shards
}

func compareShards(a, b string) int {
	isRoot := func(name string) bool { return strings.Trim(name, "0123456789") == "" }
	return cmp.Or(first(a == ownership.CanaryShard, b == ownership.CanaryShard), first(isRoot(a), isRoot(b)))
}

// listed returns the workload's shards that the spec lets the new revision into, in order.
func (o *operator) listed(workload string) []string {
	var order []string
	for _, name := range o.Spec.Rollout.Shards {
		for _, shard := range o.shardsOf(workload) {
			if (name == "*" || name == shard) && !slices.Contains(order, shard) {
				order = append(order, shard)
			}
		}
	}
	return order
}

// rollingShard names a shard that a rollout is at work on, or is "".
func (o *operator) rollingShard() string {
	for _, workload := range o.workloads {
		if r := o.record.Rollouts[workload]; r != nil && r.Shard != "" && r.Halted == "" && !o.Spec.Rollout.Paused {
			return r.Shard
		}
	}
	return ""
}

// trackRevisions keeps a record for each workload that is paced, and notices new revisions.
func (o *operator) trackRevisions() {
	rollouts := map[string]*ledger.Rollout{}
	for _, name := range o.workloads {
		w, r := o.Workloads[name], o.record.Rollouts[name]
		if o.Spec.Rollout == nil || w.Unpaceable != "" || !w.Meshed || w.Revision == "" || !w.Stateful && o.lockless() {
			continue
		}
		if r == nil {
			r = o.newRollout(name)
		}
		r.Accepts, r.Pins = orEmpty(r.Accepts), orEmpty(r.Pins)
		maps.DeleteFunc(r.Accepts, func(shard string, _ []string) bool {
			return o.target().Shard(shard) == nil && o.current().Shard(shard) == nil
		})
		if r.Revision != w.Revision {
			*r = ledger.Rollout{Revision: w.Revision, Stable: r.Stable, Accepts: r.Accepts, Pins: r.Pins}
		}
		// With no old pod left to come back, as after scaling to zero, there is nothing to hold shards at.
		nothingOld := w.Replicas == 0 || !w.Stateful && w.OldReplicas == 0
		if nothingOld && r.Shard == "" && r.Halted == "" || o.allUpdated(name, r) {
			r.Stable, r.Halted = r.Revision, ""
			clear(r.Accepts)
			clear(r.Pins)
		}
		// What a shard runs is a given: it may have begun before the record, or have been about to be removed.
		for _, m := range filter(o.podsOf(name), (*member).seated) {
			if revisions := accepted(r, m.Shard); !nothingOld && !slices.Contains(revisions, m.pod.Revision) {
				r.Accepts[m.Shard] = append([]string{m.pod.Revision}, revisions...)
			}
		}
		rollouts[name] = r
	}
	o.record.Rollouts = rollouts
}

// newRollout takes the commonest older revision, if there is one, to be the stable one.
func (o *operator) newRollout(workload string) *ledger.Rollout {
	newest := o.Workloads[workload].Revision
	r := &ledger.Rollout{Revision: newest, Stable: newest}
	count := map[string]int{}
	for _, m := range filter(o.podsOf(workload), (*member).seated) {
		revision := m.pod.Revision
		if count[revision]++; revision != newest && (r.Stable == newest || count[revision] > count[r.Stable]) {
			r.Stable = revision
		}
	}
	return r
}

func (o *operator) allUpdated(workload string, r *ledger.Rollout) bool {
	return !slices.ContainsFunc(o.shardsOf(workload), func(shard string) bool { return !updated(r, shard) })
}

// pace moves each rollout one step on.
func (o *operator) pace() {
	for _, workload := range o.workloads {
		var victim *member
		if r := o.record.Rollouts[workload]; r != nil {
			victim = o.advance(workload, r)
			o.pin(workload, r)
		}
		// Once a new pod's gate is open the Deployment will remove an old one, and it has to be the one that was chosen.
		if w := o.Workloads[workload]; o.record.Rollouts[workload] == nil || o.committed(workload) <= w.Replicas {
			for _, m := range o.podsOf(workload) {
				m.Displaced = m == victim
			}
		}
	}
}

// advance returns the Deployment's pod whose gate should be shut, if any.
func (o *operator) advance(workload string, r *ledger.Rollout) *member {
	paused := o.Spec.Rollout.Paused
	if r.Halted != "" && paused {
		r.Retry = true
	} else if r.Retry && !paused {
		r.Halted, r.Retry, r.Since, r.SoakSince = "", false, o.now, time.Time{}
	}
	listed := o.listed(workload)
	switch {
	case r.Shard != "" && !slices.Contains(listed, r.Shard):
		endTurn(r)
	case paused || r.Halted != "":
		r.LeaderlessSince = time.Time{}
	case !o.settled():
		r.LeaderlessSince = time.Time{}
		o.stalls[workload] = "waiting for a handover to end"
	case r.Shard == "":
		if i := slices.IndexFunc(listed, func(shard string) bool { return !updated(r, shard) }); i >= 0 {
			r.Shard, r.Since = listed[i], o.now
			if revisions := accepted(r, r.Shard); !slices.Contains(revisions, r.Revision) {
				r.Accepts[r.Shard] = append(revisions, r.Revision)
			}
		}
	default:
		return o.updateShard(workload, r)
	}
	return nil
}

func endTurn(r *ledger.Rollout) {
	r.Shard, r.Since, r.LeaderlessSince, r.SoakSince = "", time.Time{}, time.Time{}, time.Time{}
}

func (o *operator) updateShard(workload string, r *ledger.Rollout) *member {
	pods := filter(o.podsOf(workload), func(m *member) bool { return m.seated() && m.Shard == r.Shard })
	fresh, old := filter(pods, o.upToDate), filter(pods, func(m *member) bool { return !o.upToDate(m) })
	for _, m := range fresh {
		if fault := o.fault(m, r); fault != "" {
			o.halt(r, fmt.Sprintf("pod %s %s", m.Name, fault))
			return nil
		}
	}
	if len(old) == 0 {
		o.soak(workload, r, fresh)
		return nil
	}
	r.LeaderlessSince, r.SoakSince = time.Time{}, time.Time{}
	leader := o.leader(r.Shard)
	victim := slices.MinFunc(old, func(a, b *member) int {
		return cmp.Or(first(a != leader, b != leader), first(!a.pod.ContainersReady, !b.pod.ContainersReady), first(a.Displaced, b.Displaced))
	})
	if o.Workloads[workload].Stateful {
		o.replaceStateful(workload, r, victim, fresh)
		return nil
	}
	return o.replaceDeployed(workload, r, victim, fresh)
}

// fault says how a pod of the new revision has failed, or is "".
func (o *operator) fault(m *member, r *ledger.Rollout) string {
	started := r.Since.Truncate(time.Second) // as coarse as a pod's timestamps
	if m.pod.Created.After(started) {
		started = m.pod.Created
	}
	switch {
	case !m.pod.RestartedAt.Before(started):
		return "restarted"
	case m.pod.Trouble != "":
		return "cannot start: " + m.pod.Trouble
	case m.ack != nil && len(m.ack.Traffic.Tripped) > 0:
		return "tripped circuit breaker " + strings.Join(m.ack.Traffic.Tripped, ", ")
	case m.pod.ContainersReady:
		return ""
	case m.pod.Created.Before(r.SoakSince.Truncate(time.Second)):
		return "turned unready"
	case o.reached(started.Add(readyTimeout)):
		return fmt.Sprintf("was not ready within %s", readyTimeout)
	}
	return ""
}

func (o *operator) halt(r *ledger.Rollout, reason string) {
	r.Halted = fmt.Sprintf("Revision %s halted at shard %q: %s.", r.Revision, r.Shard, reason)
	o.warn(o.Name, "RolloutHalted", r.Halted)
}

// soak watches a shard that runs only the new revision, and ends its turn.
func (o *operator) soak(workload string, r *ledger.Rollout, fresh []*member) {
	if len(accepted(r, r.Shard)) > 1 && o.expecting(workload) {
		o.stalls[workload] = "waiting for a pod to start"
		return
	}
	r.Accepts[r.Shard] = []string{r.Revision}
	leader := o.leader(r.Shard)
	switch {
	case slices.ContainsFunc(fresh, func(m *member) bool { return !m.pod.ContainersReady }):
		r.LeaderlessSince = time.Time{}
		o.stalls[workload] = "waiting for a new pod to be ready"
		return
	case leader == nil:
		r.SoakSince = time.Time{}
		o.stalls[workload] = "waiting for a new pod to lead"
		if r.LeaderlessSince.IsZero() {
			r.LeaderlessSince = o.now
		}
		if o.reached(r.LeaderlessSince.Add(leadTimeout)) {
			o.halt(r, fmt.Sprintf("no new pod took the lead within %s", leadTimeout))
		}
		return
	case !leader.pod.live():
		o.stalls[workload] = "waiting for the old leader to exit"
		return
	}
	r.LeaderlessSince = time.Time{}
	if r.SoakSince.IsZero() {
		r.SoakSince = o.now
	}
	if soak := o.Spec.Rollout.Soak; soak == nil || o.reached(r.SoakSince.Add(soak.Duration)) {
		o.inform(o.Name, "ShardUpdated", fmt.Sprintf("Shard %q runs revision %s", r.Shard, r.Revision))
		endTurn(r)
	}
}

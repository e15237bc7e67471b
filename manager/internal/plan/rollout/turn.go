package rollout

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"ctrlmesh.dev/ctrlmesh/manager/internal/plan/model"
)

const (
	// leadTimeout is how long a shard's new pods have to take the lock once the old ones are gone. It covers a lock that
	// was not released and must expire.
	leadTimeout = 45 * time.Second
	// readyTimeout is how long a new pod has to become ready.
	readyTimeout = 5 * time.Minute
)

func (r Rollout) beginTurn(shard string) {
	r.Shard, r.Since = shard, r.o.NS.Now
	if revisions := r.accepted(shard); !slices.Contains(revisions, r.Revision) {
		r.Accepts[shard] = append(revisions, r.Revision)
	}
	r.o.NS.Recheck(time.Second)
}

func (r Rollout) endTurn() {
	r.Shard, r.Since, r.LeaderlessSince, r.SoakSince = "", time.Time{}, time.Time{}, time.Time{}
}

// updateShard replaces the old pods of the shard in turn one by one, the leader last, and then lets it soak.
func (r Rollout) updateShard() (displaced *model.Member) {
	pods := model.Filter(r.pods(), func(m *model.Member) bool { return m.Is(model.Assigned) && m.Shard == r.Shard })
	fresh, old := model.Filter(pods, r.o.UpToDate), model.Filter(pods, func(m *model.Member) bool { return !r.o.UpToDate(m) })
	for _, m := range fresh {
		if failure := r.failure(m); failure != "" {
			r.halt(fmt.Sprintf("pod %s %s", m.Name, failure))
			return nil
		}
	}
	if len(old) == 0 {
		r.soak(fresh)
		return nil
	}
	r.LeaderlessSince, r.SoakSince = time.Time{}, time.Time{}
	leader := r.o.Leader(r.Shard)
	next := slices.MinFunc(old, func(a, b *model.Member) int {
		return cmp.Or(model.TrueFirst(a != leader, b != leader), model.TrueFirst(!a.Info.ContainersReady, !b.Info.ContainersReady), model.TrueFirst(a.Displaced, b.Displaced))
	})
	if r.workload.Stateful {
		r.replaceInStatefulSet(next, fresh)
		return nil
	}
	return r.replaceInDeployment(next, fresh)
}

// working reports whether a new pod is ready and could lead.
func working(m *model.Member) bool { return m.Info.ContainersReady && len(m.Grant) > 0 && m.Acked() }

// failure says how a pod of the new revision has failed, or is "".
func (r Rollout) failure(m *model.Member) string {
	started := r.Since.Truncate(time.Second) // as coarse as a pod's timestamps
	if m.Info.Created.After(started) {
		started = m.Info.Created
	}
	switch {
	case !m.Info.RestartedAt.Before(started):
		return "restarted"
	case m.Info.Trouble != "":
		return "cannot start: " + m.Info.Trouble
	case m.Ack != nil && len(m.Ack.Traffic.Tripped) > 0:
		return "tripped circuit breaker " + strings.Join(m.Ack.Traffic.Tripped, ", ")
	case m.Info.ContainersReady:
		return ""
	case m.Info.Created.Before(r.SoakSince.Truncate(time.Second)):
		return "turned unready"
	case r.o.NS.Reached(started.Add(readyTimeout)):
		return fmt.Sprintf("was not ready within %s", readyTimeout)
	}
	return ""
}

func (r Rollout) halt(reason string) {
	r.Halted = fmt.Sprintf("Revision %s halted at shard %q: %s.", r.Revision, r.Shard, reason)
	r.o.NS.Warn(r.o.Name, "RolloutHalted", r.Halted)
}

// soak watches a shard that runs only the new revision, and ends its turn.
func (r Rollout) soak(fresh []*model.Member) {
	n := r.o.NS
	if len(r.accepted(r.Shard)) > 1 && r.o.Expects(r.Name) {
		r.stall("waiting for a pod to start")
		return
	}
	r.Accepts[r.Shard] = []string{r.Revision}
	leader := r.o.Leader(r.Shard)
	switch {
	case slices.ContainsFunc(fresh, func(m *model.Member) bool { return !m.Info.ContainersReady }):
		r.LeaderlessSince = time.Time{}
		r.stall("waiting for a new pod to be ready")
		return
	case leader == nil:
		r.SoakSince = time.Time{}
		r.stall("waiting for a new pod to lead")
		if r.LeaderlessSince.IsZero() {
			r.LeaderlessSince = n.Now
		}
		if n.Reached(r.LeaderlessSince.Add(leadTimeout)) {
			r.halt(fmt.Sprintf("no new pod took the lead within %s", leadTimeout))
		}
		return
	case !leader.Info.Live():
		r.stall("waiting for the old leader to exit")
		return
	}
	r.LeaderlessSince = time.Time{}
	if r.SoakSince.IsZero() {
		r.SoakSince = n.Now
	}
	if soak := r.o.Spec.Rollout.Soak; soak == nil || n.Reached(r.SoakSince.Add(soak.Duration)) {
		n.Inform(r.o.Name, "ShardUpdated", fmt.Sprintf("Shard %q runs revision %s", r.Shard, r.Revision))
		r.endTurn()
	}
}

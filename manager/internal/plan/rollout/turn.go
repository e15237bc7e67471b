package rollout

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"ctrlmesh.dev/ctrlmesh/api/v1alpha1"
	"ctrlmesh.dev/ctrlmesh/internal/ledger"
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
	leader := r.o.Leader(r.Shard)
	if slices.Contains(old, leader) && leader.Info.Revision != r.Unproven {
		r.Excused = leader.Report.Failing
	}
	if failure := r.findFailure(fresh); failure != nil {
		r.halt(failure)
		return nil
	}
	if len(old) == 0 {
		r.soak(fresh)
		return nil
	}
	r.LeaderlessSince, r.SoakSince = time.Time{}, time.Time{}
	next := slices.MinFunc(old, func(a, b *model.Member) int {
		return cmp.Or(model.TrueFirst(a != leader, b != leader), model.TrueFirst(!a.Info.ContainersReady, !b.Info.ContainersReady), model.TrueFirst(a.IsDisplaced(), b.IsDisplaced()))
	})
	if r.workload.Stateful {
		r.replaceInStatefulSet(next, fresh)
		return nil
	}
	return r.replaceInDeployment(next, fresh)
}

// working reports whether a new pod is ready, and could lead or serve.
func (r Rollout) working(m *model.Member) bool {
	return m.Info.ContainersReady && (len(m.Grant) > 0 || r.o.NS.IsServing(m)) && m.Acked() && !r.o.AwaitsServing(m)
}

// soak watches a shard that runs only the new revision, and ends its turn.
func (r Rollout) soak(fresh []*model.Member) {
	n := r.o.NS
	if len(r.accepted(r.Shard)) > 1 && r.o.Expects(r.Name) {
		r.stall("waiting for a pod to start")
		return
	}
	r.Accepts[r.Shard] = []string{r.Revision}
	leader, serving := r.o.Leader(r.Shard), r.o.Target().IsServing(r.Shard)
	switch {
	case slices.ContainsFunc(fresh, func(m *model.Member) bool { return !m.Info.ContainersReady }):
		r.LeaderlessSince = time.Time{}
		r.stall("waiting for a new pod to be ready")
		return
	case serving && len(fresh) == 0:
		r.stall("waiting for a pod to start")
		return
	case serving:
	case leader == nil:
		r.SoakSince = time.Time{}
		r.stall("waiting for a new pod to lead")
		if r.LeaderlessSince.IsZero() {
			r.LeaderlessSince = n.Now
		}
		if n.WaitUntil(r.LeaderlessSince.Add(leadTimeout)) {
			r.halt(&ledger.Failure{Cause: string(v1alpha1.CauseNoLeader), Limit: leadTimeout.String(), Message: fmt.Sprintf("no new pod took the lead within %s", leadTimeout)})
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
	end := r.SoakSince
	if soak := r.o.Spec.Rollout.Soak; soak != nil && !r.undoing() {
		end = end.Add(soak.Duration)
	}
	waived := slices.ContainsFunc(r.o.PromotionOf(r.Revision, r.Began).WithoutSamples, func(shard string) bool {
		return shard == r.Shard || shard == v1alpha1.AllShards
	})
	var unanswered, pending, lacking string
	if !serving { // A serving pod reconciles nothing, so all that can be asked of it is to stay ready.
		unanswered, pending = r.askQueries(fresh, end)
		pending, lacking = cmp.Or(r.pendingFigures(leader), pending), cmp.Or(r.missingSample(leader), unanswered)
	}
	switch {
	case !n.WaitUntil(end):
		r.stall(unanswered)
	case pending != "":
		r.stall(pending)
	case lacking != "" && !waived:
		r.o.Stalls[r.Name] = model.Stall{Reason: lacking, ForSample: true}
	default:
		n.Inform(r.o.Name, "ShardUpdated", fmt.Sprintf("Shard %q runs revision %s", r.Shard, r.Revision))
		r.endTurn()
		r.Excused, r.Unproven = nil, ""
	}
}

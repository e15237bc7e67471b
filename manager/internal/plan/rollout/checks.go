package rollout

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"ctrlmesh.dev/ctrlmesh/api/v1alpha1"
	"ctrlmesh.dev/ctrlmesh/internal/ledger"
	"ctrlmesh.dev/ctrlmesh/internal/shardspec"
	"ctrlmesh.dev/ctrlmesh/manager/internal/plan/model"
)

// leastFailedWrites keeps a mishap or two among few writes from failing a revision.
const leastFailedWrites = 5

// returning reports whether the shards are going back to the revision that all of them ran before. That one is not judged
// by its work: it inherits the backlog and the open breakers of the revision that it replaces.
func (r Rollout) returning() bool { return r.Revision == r.Stable }

func (r Rollout) checks() v1alpha1.RolloutChecks {
	if r.returning() || r.o.Spec.Rollout.Checks == nil {
		return v1alpha1.RolloutChecks{}
	}
	return *r.o.Spec.Rollout.Checks
}

// checkFor returns the Check of a pod's entry. Each attempt at a shard has its own.
func (r Rollout) checkFor(m *model.Member) int64 {
	if phase := r.Phase(); phase != Updating && phase != Soaking || r.returning() || m.Shard != r.Shard || !r.o.UpToDate(m) {
		return 0
	}
	return r.Since.UnixMilli()
}

func (r Rollout) putOnTrial(m *model.Member) {
	if m.Check = r.checkFor(m); m.Check != 0 && r.checks().Lag != nil {
		m.CheckCondition = r.checks().Lag.Condition
	}
}

// health is nil until the pod has reported on this attempt.
func (r Rollout) health(m *model.Member) *ledger.Health {
	if h := m.Report.Health; h != nil && h.Check == r.checkFor(m) {
		return h
	}
	return nil
}

// findFailure says how the new pods of the shard in turn have failed, or is nil.
func (r Rollout) findFailure(fresh []*model.Member) *ledger.Failure {
	for _, m := range fresh {
		if f := cmp.Or(r.failsToRun(m), r.tripsBreaker(m), r.failsReads(m), r.failsWrites(m), r.lags(m)); f != nil {
			f.Pod, f.Message = m.Name, "pod "+m.Name+" "+f.Message
			return f
		}
	}
	if r.SoakSince.IsZero() {
		return nil
	}
	for _, check := range r.checks().Prometheus {
		limit, _ := strconv.ParseFloat(check.Max, 64) // The CRD has checked it.
		if answer, known := r.o.NS.Answers[query(check, fresh)]; known && answer.Problem == "" && answer.Value > limit {
			value := strconv.FormatFloat(answer.Value, 'g', 6, 64)
			return &ledger.Failure{Cause: string(v1alpha1.CausePrometheus), Subject: check.Name, Value: value, Limit: check.Max,
				Message: fmt.Sprintf("the query %s gave %s, and may give %s", check.Name, value, check.Max)}
		}
	}
	return nil
}

func (r Rollout) failsToRun(m *model.Member) *ledger.Failure {
	started := r.Since.Truncate(time.Second) // as coarse as a pod's timestamps
	if m.Info.Created.After(started) {
		started = m.Info.Created
	}
	switch {
	case !m.Info.RestartedAt.Before(started):
		return &ledger.Failure{Cause: string(v1alpha1.CauseRestarted), Message: "restarted"}
	case m.Info.Trouble != "":
		return &ledger.Failure{Cause: string(v1alpha1.CauseCannotStart), Message: "cannot start: " + m.Info.Trouble}
	case m.Info.ContainersReady:
		return nil
	case m.Info.Created.Before(r.SoakSince.Truncate(time.Second)):
		return &ledger.Failure{Cause: string(v1alpha1.CauseNotReady), Message: "turned unready"}
	case r.o.NS.WaitUntil(started.Add(readyTimeout)):
		return &ledger.Failure{Cause: string(v1alpha1.CauseNotReady), Limit: readyTimeout.String(), Message: fmt.Sprintf("was not ready within %s", readyTimeout)}
	}
	return nil
}

// tripsBreaker also blames a pod that has spent some of a budget, if another pod found it empty during the turn.
func (r Rollout) tripsBreaker(m *model.Member) *ledger.Failure {
	if r.returning() {
		return nil
	}
	for _, open := range r.o.NS.OpenRules {
		counts, name := m.Report.Traffic.Sources[open.BreakerUID].Rules[open.Rule], open.Breaker+"/"+open.Rule
		if spent := counts.Matched - counts.Refused; spent > 0 && !open.OpenedAt.Before(r.Since.Truncate(time.Second)) {
			return &ledger.Failure{Cause: string(v1alpha1.CauseBreakerTripped), Subject: name, Value: strconv.FormatInt(spent, 10),
				Message: fmt.Sprintf("tripped circuit breaker %s, having spent %d of its budget", name, spent)}
		}
	}
	if names := strings.Join(m.Report.Traffic.Tripped, ", "); names != "" {
		return &ledger.Failure{Cause: string(v1alpha1.CauseBreakerTripped), Subject: names, Message: "tripped circuit breaker " + names}
	}
	return nil
}

// failsReads needs no check in the spec: an operator that cannot read gets no events, and so would pass every check.
func (r Rollout) failsReads(m *model.Member) *ledger.Failure {
	h := r.health(m)
	if h == nil || h.FailingRead == nil || !h.FailingRead.Persistent {
		return nil
	}
	return &ledger.Failure{Cause: string(v1alpha1.CauseFailedReads), Subject: h.FailingRead.Resource,
		Message: fmt.Sprintf("keeps failing to list or watch %s: %s", h.FailingRead.Resource, h.FailingRead.Message)}
}

func (r Rollout) failsWrites(m *model.Member) *ledger.Failure {
	h, limit := r.health(m), r.checks().MaxFailedPercent
	if h == nil || limit == nil || h.FailedWrites < leastFailedWrites || 100*h.FailedWrites <= int64(*limit)*h.Writes {
		return nil
	}
	return &ledger.Failure{
		Cause: string(v1alpha1.CauseFailedWrites), Value: fmt.Sprintf("%.1f%%", 100*float64(h.FailedWrites)/float64(h.Writes)), Limit: fmt.Sprintf("%d%%", *limit),
		Message: fmt.Sprintf("had %d of %d writes fail, and %d%% may", h.FailedWrites, h.Writes, *limit),
	}
}

func (r Rollout) lags(m *model.Member) *ledger.Failure {
	h, check := r.health(m), r.checks().Lag
	if h == nil || check == nil {
		return nil
	}
	state := "unanswered"
	if check.Condition != "" {
		state += " or not " + check.Condition
	}
	for _, name := range resourcesOf(check) {
		if lag := h.Lag[name]; lag > check.Max.Duration {
			return &ledger.Failure{Cause: string(v1alpha1.CauseLag), Subject: name, Value: lag.String(), Limit: check.Max.Duration.String(),
				Message: fmt.Sprintf("left a change of %s %s for %s, and may for %s", name, state, lag, check.Max.Duration)}
		}
	}
	return nil
}

func resourcesOf(check *v1alpha1.LagCheck) (names []string) {
	for _, name := range shardspec.GroupResources(v1alpha1.ShardedResources{APIGroups: check.APIGroups, Resources: check.Resources}) {
		names = append(names, name.String())
	}
	return names
}

// query fills in $pods. A dot is the only character of a pod's name that means something in a regular expression.
func query(check v1alpha1.PrometheusCheck, pods []*model.Member) string {
	var names []string
	for _, m := range pods {
		names = append(names, strings.ReplaceAll(m.Name, ".", "[.]"))
	}
	slices.Sort(names)
	return strings.ReplaceAll(check.Query, "$pods", strings.Join(names, "|"))
}

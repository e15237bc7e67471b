package rollout

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"ctrlmesh.dev/ctrlmesh/internal/ledger"
	"ctrlmesh.dev/ctrlmesh/manager/internal/plan/model"
)

// A revision that has done nothing has not failed either. This file says what must have been seen before a turn may end.

// pendingFigures says what the leader's proxy is about to tell, or is "". No promotion skips that.
func (r Rollout) pendingFigures(leader *model.Member) string {
	switch h := r.health(leader); {
	case r.returning() || leader.Ack.Protocol < ledger.ProtocolEvidence:
	case h == nil || !h.Started:
		return "waiting for the figures of pod " + leader.Name
	case h.FailingRead != nil:
		return fmt.Sprintf("waiting for pod %s to list and watch %s: %s", leader.Name, h.FailingRead.Resource, h.FailingRead.Message)
	}
	return ""
}

// missingSample says what the leader has not been seen to do, or is "".
func (r Rollout) missingSample(leader *model.Member) string {
	h, checks := r.health(leader), r.checks()
	switch {
	case r.returning():
	case h == nil || leader.Ack.Protocol < ledger.ProtocolEvidence:
		return "SidecarTooOld: the sidecar of pod " + leader.Name + " cannot tell whether it works; delete that pod to give it the current one"
	case !h.Reading:
		return "pod " + leader.Name + " has not listed or watched any sharded resource"
	case checks.MaxFailedPercent != nil && h.StoredWrites <= h.FailedWrites:
		return fmt.Sprintf("maxFailedPercent needs writes that succeed, and pod %s has had %d of %d", leader.Name, h.StoredWrites, h.Writes)
	case checks.Lag != nil && !slices.ContainsFunc(resourcesOf(checks.Lag), func(name string) bool { return slices.Contains(h.Answered, name) }):
		return fmt.Sprintf("lag needs a change of %s, and pod %s has answered none", strings.Join(resourcesOf(checks.Lag), " or "), leader.Name)
	}
	return ""
}

// askQueries has Prometheus asked. It names a query that has no result, and one whose result is from before the soak's end.
func (r Rollout) askQueries(fresh []*model.Member, end time.Time) (unanswered, asking string) {
	n := r.o.NS
	for _, check := range r.checks().Prometheus {
		text := query(check, fresh)
		n.Plan.Queries = append(n.Plan.Queries, text)
		n.Recheck(model.QueryEvery)
		if answer := n.Answers[text]; answer.Problem != "" {
			unanswered = fmt.Sprintf("the query %s has no result: %s", check.Name, answer.Problem)
		} else if answer.At.Before(end) {
			asking = "waiting for the query " + check.Name
		}
	}
	return unanswered, asking
}

package limit

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"time"

	"ctrlmesh.dev/ctrlmesh/internal/rules"
	"ctrlmesh.dev/ctrlmesh/proxy/internal/match"
	"ctrlmesh.dev/ctrlmesh/proxy/internal/objects"
	"ctrlmesh.dev/ctrlmesh/proxy/internal/request"
)

type ownSpend struct {
	breakerUID string
	rules.Spend
}

// describe leaves out the rule. Of an outbound call it gives only the host, since a path may hold a secret.
func (a *admission) describe() rules.Spend {
	if !a.described.Time.IsZero() {
		return a.described
	}
	short := func(text string) string { return fmt.Sprintf("%.253s", text) }
	spend := rules.Spend{Time: time.Now(), Pod: a.opts.Pod.Name}
	if info := request.From(a.ctx); info == nil {
		call := match.CallFrom(a.ctx)
		spend.Verb, spend.Resource = short(call.Method), short(call.Host)
	} else {
		spend.Verb, spend.Resource = short(info.Verb), short(info.GroupResource().String())
		spend.Namespace, spend.Name = short(info.ObjectNamespace()), short(info.TargetName())
		if info.IsEviction() {
			spend.Verb = "evict"
		}
	}
	a.described = spend
	return spend
}

// noteRefusal remembers a request that a rule has refused or, in Audit mode, would have.
func (a *admission) noteRefusal(r *rule) {
	d := a.describe()
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.lastRefused == nil {
		a.opts.Changed()
	}
	r.lastRefused = rules.LatestRefusals(r.lastRefused, []rules.Refusal{{Time: d.Time, Verb: d.Verb, Resource: d.Resource, Namespace: d.Namespace, Name: d.Name}})
	if info := request.From(a.ctx); r.Action == rules.Deny && len(r.Match.Owners) > 0 && !r.breaker.Audit && !info.DeletesContents() {
		if tops, _ := objects.Of(info).Tops(r.Match.OwnerLabel); len(tops) > 0 {
			r.paused = tops[0].Targets()
		}
	}
}

// settle notes what became of a request that has spent Trip budgets. resp is nil if there was no answer. If the fence has
// refused it after all, because a handover began in between, it gets them back.
func (a *admission) settle(resp *http.Response) {
	result := "No answer"
	switch {
	case resp == nil:
	case request.RefusedBy(resp) == request.ByFence:
		result = rules.Refunded
		for _, r := range a.spentOn {
			a.refundTo(r)
		}
	case resp.StatusCode < http.StatusBadRequest:
		result = "OK"
	default:
		result = cmp.Or(http.StatusText(resp.StatusCode), strconv.Itoa(resp.StatusCode))
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	for i, r := range a.spentOn {
		// A breaker lists a request once, as its Lease does: under its first shared rule, if it has one.
		first := slices.IndexFunc(a.spentOn, func(other *rule) bool { return other.breaker == r.breaker && other.Shared })
		if first < 0 {
			first = slices.IndexFunc(a.spentOn, func(other *rule) bool { return other.breaker == r.breaker })
		}
		if spend := (ownSpend{r.breaker.UID, a.describe()}); i == first {
			spend.Rule, spend.Result = r.Name, result
			a.spent = append(a.spent[max(0, len(a.spent)+1-rules.MaxSpent):], spend)
		}
	}
}

// refund gives back what the request has spent so far.
func (a *admission) refund() {
	for _, r := range a.spentOn {
		a.refundTo(r)
	}
	a.spentOn = nil
}

func (a *admission) refundTo(r *rule) {
	if r.Shared {
		r.breaker.shared.submit(context.Background(), charge{rules: []*rule{r}, refund: true}, func([]verdict) {})
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	a.budgetFor(r).Refund()
}

// Spent returns the latest of the pod's requests that spent one of a breaker's Trip budgets.
func (s *Limiter) Spent(breakerUID string) (spent []rules.Spend) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, spend := range s.spent {
		if spend.breakerUID == breakerUID {
			spent = append(spent, spend.Spend)
		}
	}
	return spent
}

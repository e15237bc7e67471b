package limit

import (
	"context"
	"fmt"
	"math"
	"net/http"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"ctrlmesh.dev/ctrlmesh/internal/rules"
	"ctrlmesh.dev/ctrlmesh/proxy/internal/match"
	"ctrlmesh.dev/ctrlmesh/proxy/internal/objects"
	"ctrlmesh.dev/ctrlmesh/proxy/internal/request"
)

const (
	// maxWait is how long all Throttle rules together hold a request. It is well within Node's 30 s for headers.
	maxWait = 10 * time.Second
	// maxWaiting is how many requests they hold at once.
	maxWaiting = 256
	// maxRetryAfter is in seconds.
	maxRetryAfter = 60
)

// Stage is the breakers' place in the chain.
func (s *Limiter) Stage(r *http.Request, next http.RoundTripper) (*http.Response, error) {
	a := admission{Limiter: s, ctx: r.Context()}
	defer func() {
		for _, done := range a.released {
			done()
		}
	}()
	if refusal := a.admit(r); refusal != nil {
		return refusal, nil
	}
	resp, err := next.RoundTrip(r)
	if len(a.spentOn) > 0 {
		a.settle(resp)
	}
	return resp, err
}

// admission is one request on its way through the rules.
type admission struct {
	*Limiter
	ctx           context.Context
	watch, dryRun bool
	// deadline is when Throttle rules must have let it go, once the first has met it.
	deadline time.Time

	// ahead are the hits in set that come after the rule at hand.
	set   *ruleSet
	ahead []match.Hit
	// applied are the rules that it has met, and paid has the verdicts of shared ones, which come several at a time.
	applied []*usage
	paid    map[*usage]verdict
	// spentOn are the Trip rules whose budgets it has spent, and described is how their lists name it.
	spentOn   []*rule
	described rules.Spend
	// released end its turns under Hold rules.
	released []func()
}

// patience is how much longer Throttle rules may hold the request.
func (a *admission) patience() time.Duration {
	switch {
	case a.waiting.Load() > maxWaiting:
		return 0
	case a.deadline.IsZero():
		return maxWait
	}
	return time.Until(a.deadline)
}

// admit returns the refusal of a request that may not go on, or nil.
func (a *admission) admit(r *http.Request) *http.Response {
	info := request.From(a.ctx)
	if info != nil {
		if info.Lock {
			return nil
		}
		a.watch, a.dryRun = info.IsWatch(), info.DryRun
	}
	// A request that has waited meets the rules that came meanwhile, but none twice.
	for latest := a.current.Load(); a.set != latest; latest = a.current.Load() {
		a.set = latest
		hits := latest.matcher.WithCascades(info, latest.matcher.Match(r), func(i, j int) bool { return latest.rules[i].breaker == latest.rules[j].breaker })
		if len(hits) == 0 {
			continue
		}
		if refusal := a.opts.Screen(r); refusal != nil {
			return refusal
		}
		if a.deletesNothing(hits) {
			return request.NotFound(info.GroupResource(), info.Name)
		}
		if refusal := a.applyAll(hits); refusal != nil {
			return refusal
		}
	}
	return nil
}

// deletesNothing reports whether a Trip rule would count the delete of an object that does not exist. Some operators send
// one on every pass. It must not be sent uncounted, since the object may be made meanwhile.
func (a *admission) deletesNothing(hits []match.Hit) bool {
	info := request.From(a.ctx)
	if info == nil || info.Verb != request.Delete || info.Subresource != "" || info.DryRun || info.DeletesContents() ||
		!slices.ContainsFunc(hits, func(hit match.Hit) bool { return a.set.rules[hit.Rule].Action == rules.Trip }) {
		return false
	}
	stored := objects.Of(info).Stored()
	return stored.Known && stored.Metadata == nil
}

func (a *admission) applyAll(hits []match.Hit) *http.Response {
	var finished *breaker
	for i, hit := range hits {
		a.ahead = hits[i+1:]
		switch rule := &a.set.rules[hit.Rule]; {
		case rule.breaker == finished:
		case rule.Action == rules.Allow:
			rule.matched.Add(1)
			finished = rule.breaker
		case !slices.Contains(a.applied, rule.usage):
			a.applied = append(a.applied, rule.usage)
			refusal := a.apply(rule, hit)
			if refusal == nil {
				continue
			}
			if a.noteRefusal(rule); !rule.breaker.Audit {
				a.settle(refusal)
				return request.Sign(refusal, "rule "+rule.breaker.Name+"/"+rule.Name)
			}
			finished = rule.breaker
		}
	}
	return nil
}

// apply returns a rule's refusal, also in Audit mode, or nil.
func (a *admission) apply(r *rule, hit match.Hit) *http.Response {
	r.matched.Add(1)
	switch {
	case r.Action == rules.Hold && a.refusedAhead():
		return nil
	case r.Action == rules.Hold:
		why, done := a.opts.Holds.Admit(a.ctx, &r.breaker.Breaker, r.BreakerRule)
		if done != nil {
			a.released = append(a.released, done)
		}
		if why == "" {
			return nil
		}
		if r.refused.Add(1); !r.breaker.Audit {
			a.refund() // The operator will try again and again.
		}
		return a.forbid(r, why)
	case r.Action == rules.Throttle && r.PerObject:
		return a.throttleObject(r)
	case r.Action == rules.Throttle:
		return a.throttle(r)
	case hit.Unbounded && request.From(a.ctx).DeletesContents():
		r.refused.Add(1)
		return a.forbid(r, "guards objects that would be deleted with this one. To permit it, give the breaker a rule on deleting "+request.From(a.ctx).Resource)
	case r.Action == rules.Deny:
		r.refused.Add(1)
		return a.forbid(r, fmt.Sprintf("denies this request. To permit it, change the rule: kubectl edit circuitbreaker -n %s %s", a.opts.Namespace, r.breaker.Name))
	case hit.Unbounded:
		r.refused.Add(1)
		return a.forbid(r, "limits deletes and cannot count those of a deletecollection. Delete the objects one by one")
	case a.dryRun:
		return nil
	}
	switch v := a.charge(r, 0); {
	case v.ok:
		a.spentOn = append(a.spentOn, r)
		return nil
	case v.err != nil:
		return a.unavailable(r, v.err)
	}
	recovery := ""
	if r.RecoverAfter > 0 {
		recovery = fmt.Sprintf(" It closes by itself %s after it opened.", r.RecoverAfter)
	}
	return a.forbid(r, fmt.Sprintf("is open: its budget (%s) is spent.%s To close it: ctrlmesh breaker reset -n %s %s",
		describe(r.Rate), recovery, a.opts.Namespace, r.breaker.Name))
}

// refusedAhead reports whether a later rule is sure to refuse the request, which then must not take a Hold rule's place.
func (a *admission) refusedAhead() bool {
	var finished *breaker
	for _, hit := range a.ahead {
		switch r := &a.set.rules[hit.Rule]; {
		case r.breaker == finished || r.breaker.Audit:
		case r.Action == rules.Allow:
			finished = r.breaker
		case r.Action == rules.Deny || r.knownOpen():
			return true
		}
	}
	return false
}

// throttle never refuses a watch, since some clients' informers would stop for good.
func (a *admission) throttle(r *rule) *http.Response {
	remaining := maxWait
	if !r.breaker.Audit {
		if a.deadline.IsZero() {
			a.deadline = time.Now().Add(maxWait)
		}
		a.waiting.Add(1)
		defer a.waiting.Add(-1)
		remaining = a.patience()
	}
	switch v := a.charge(r, remaining); {
	case (v.ok || a.watch) && r.breaker.Audit:
		return nil
	case v.ok || a.watch:
		return a.delay(r, min(v.wait, remaining))
	case v.err != nil:
		return a.unavailable(r, v.err)
	default:
		return request.RefuseForNow(http.StatusTooManyRequests, metav1.StatusReasonTooManyRequests,
			a.message(r, fmt.Sprintf("throttles this request (%s). Try again later", describe(r.Rate))), int(min(math.Ceil(v.wait.Seconds()), maxRetryAfter)))
	}
}

// delay waits for a request's turn, or until its rule is deleted or changed. It refuses the request if the client left.
func (a *admission) delay(r *rule, wait time.Duration) *http.Response {
	if wait <= 0 {
		return nil
	}
	turn := time.NewTimer(wait)
	defer turn.Stop()
	for {
		set := a.current.Load()
		if !slices.ContainsFunc(set.rules, func(now rule) bool { return now.usage == r.usage && now.Action == r.Action && now.Rate == r.Rate }) {
			return nil
		}
		select {
		case <-turn.C:
			return nil
		case <-set.replaced:
		case <-a.ctx.Done():
			return a.unavailable(r, context.Cause(a.ctx))
		}
	}
}

func (a *admission) forbid(r *rule, why string) *http.Response {
	return request.Refuse(http.StatusForbidden, metav1.StatusReasonForbidden, a.message(r, why))
}

func (a *admission) unavailable(r *rule, err error) *http.Response {
	return request.RefuseForNow(http.StatusServiceUnavailable, metav1.StatusReasonServiceUnavailable,
		a.message(r, "could not spend its budget, so the request was not sent: "+err.Error()), 1)
}

func (a *admission) message(r *rule, what string) string {
	return fmt.Sprintf("ctrlmesh: rule %s of CircuitBreaker %s/%s %s", r.Name, a.opts.Namespace, r.breaker.Name, what)
}

func describe(rate rules.Rate) string {
	return fmt.Sprintf("%d requests per %s, burst %d", rate.Requests, rate.Interval, rate.Burst)
}

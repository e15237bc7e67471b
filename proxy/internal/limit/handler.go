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

// Wrap puts the stage before next.
func (s *Stage) Wrap(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if s.admit(w, r) {
			next.ServeHTTP(w, r)
		}
	})
}

// passage is one request on its way through the rules.
type passage struct {
	*Stage
	w             http.ResponseWriter
	ctx           context.Context
	watch, dryRun bool
	deadline      time.Time
}

// admit reports whether a request may go on, and answers it if not.
func (s *Stage) admit(w http.ResponseWriter, r *http.Request) bool {
	set := s.current.Load()
	if len(set.rules) == 0 {
		return true
	}
	p := passage{Stage: s, w: w, ctx: r.Context()}
	if info := request.From(p.ctx); info != nil {
		if info.Lock {
			return true
		}
		p.watch, p.dryRun = info.IsWatch(), info.DryRun
	}
	var buffer [8]match.Hit
	passed := make([]*tally, 0, len(buffer))
	// A request that has waited meets the rules that came meanwhile, but none twice.
	for {
		hits, ok := set.index.Match(w, r, buffer[:0])
		if !ok || len(hits) == 0 {
			return ok
		}
		var finished *breaker
		for _, hit := range hits {
			switch rule := &set.rules[hit.Rule]; {
			case rule.breaker == finished:
			case rule.Action == rules.Allow:
				rule.matched.Add(1)
				finished = rule.breaker
			case slices.Contains(passed, rule.tally):
			case p.apply(rule, hit):
				passed = append(passed, rule.tally)
			case rule.breaker.Audit:
				passed, finished = append(passed, rule.tally), rule.breaker
			default:
				return false
			}
		}
		latest := s.current.Load()
		if latest == set {
			return true
		}
		set = latest
	}
}

// apply reports whether a rule lets the request through. Unless the rule only audits, it answers a refusal.
func (p *passage) apply(r *rule, hit match.Hit) bool {
	r.matched.Add(1)
	switch {
	case r.Action == rules.Throttle:
		return p.throttle(r)
	case r.Action == rules.Deny:
		r.refused.Add(1)
		return p.forbid(r, "denies this request. To permit it, change the rule: kubectl edit circuitbreaker -n %s %s", p.opts.Namespace, r.breaker.Name)
	case hit.Unbounded:
		r.refused.Add(1)
		return p.forbid(r, "limits deletes and cannot count those of a deletecollection. Delete the objects one by one")
	case p.dryRun:
		return true
	}
	switch a := p.charge(p.ctx, r, 0, true); {
	case a.ok:
		return true
	case a.err != nil:
		return p.unavailable(r, a.err)
	}
	recovery := ""
	if r.RecoverAfter > 0 {
		recovery = fmt.Sprintf(" It closes by itself %s after it opened.", r.RecoverAfter)
	}
	return p.forbid(r, "is open: its budget (%s) is spent.%s To close it: ctrlmesh breaker reset -n %s %s",
		describe(r.Rate), recovery, p.opts.Namespace, r.breaker.Name)
}

// throttle never refuses a watch, since some clients' informers would stop for good.
func (p *passage) throttle(r *rule) bool {
	if r.breaker.Audit {
		return p.charge(p.ctx, r, maxWait, !p.watch).ok || p.watch
	}
	if p.deadline.IsZero() {
		p.deadline = time.Now().Add(maxWait)
	}
	patience := time.Until(p.deadline)
	defer p.waiting.Add(-1)
	if p.waiting.Add(1) > maxWaiting {
		patience = 0
	}
	switch a := p.charge(p.ctx, r, patience, !p.watch); {
	case a.ok || p.watch:
		return p.hold(r, min(a.wait, patience))
	case a.err != nil:
		return p.unavailable(r, a.err)
	default:
		request.FailRetry(p.w, http.StatusTooManyRequests, metav1.StatusReasonTooManyRequests,
			p.message(r, "throttles this request (%s). Try again later", describe(r.Rate)), int(min(math.Ceil(a.wait.Seconds()), maxRetryAfter)))
		return false
	}
}

// hold waits for a request's turn, or until its rule is deleted or changed. It returns false if the client left.
func (p *passage) hold(r *rule, wait time.Duration) bool {
	if wait <= 0 {
		return true
	}
	turn := time.NewTimer(wait)
	defer turn.Stop()
	for {
		set := p.current.Load()
		if !slices.ContainsFunc(set.rules, func(now rule) bool { return now.tally == r.tally && now.Action == r.Action && now.Rate == r.Rate }) {
			return true
		}
		select {
		case <-turn.C:
			return true
		case <-set.replaced:
		case <-p.ctx.Done():
			return p.unavailable(r, context.Cause(p.ctx))
		}
	}
}

func (p *passage) forbid(r *rule, format string, args ...any) bool {
	if !r.breaker.Audit {
		request.Fail(p.w, http.StatusForbidden, metav1.StatusReasonForbidden, p.message(r, format, args...))
	}
	return false
}

func (p *passage) unavailable(r *rule, err error) bool {
	request.FailRetry(p.w, http.StatusServiceUnavailable, metav1.StatusReasonServiceUnavailable,
		p.message(r, "could not spend its budget, so the request was not sent: %v", err), 1)
	return false
}

func (p *passage) message(r *rule, format string, args ...any) string {
	return fmt.Sprintf("ctrlmesh: rule %s of CircuitBreaker %s/%s ", r.Name, p.opts.Namespace, r.breaker.Name) + fmt.Sprintf(format, args...)
}

func describe(rate rules.Rate) string {
	return fmt.Sprintf("%d requests per %s, burst %d", rate.Requests, rate.Interval, rate.Burst)
}

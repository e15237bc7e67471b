package limit

import (
	"context"
	"slices"
	"time"

	"ctrlmesh.dev/ctrlmesh/internal/rules"
)

// verdict is a budget's reply to one request.
type verdict struct {
	ok   bool
	wait time.Duration
	err  error
}

// holdsUp reports whether the request does not go straight on to the next rule.
func (v verdict) holdsUp(audit bool) bool { return !v.ok || v.wait > 0 && !audit }

func (r *rule) spend(budget *rules.Budget, pod rules.PodID, maxWait time.Duration) (v verdict) {
	if r.Action == rules.Trip {
		v.ok = budget.Trip(r.BreakerRule, pod, time.Now())
	} else {
		v.wait, v.ok = budget.Reserve(r.Rate, maxWait, time.Now())
	}
	return v
}

func (r *rule) knownOpen() bool {
	known := r.known()
	return r.Action == rules.Trip && !r.PerObject && known.Open(r.RecoverAfter, time.Now())
}

func (r *rule) count(v verdict, watch bool) {
	if !v.ok && (!watch || r.Action == rules.Trip) {
		r.refused.Add(1)
	} else if v.wait > 0 {
		r.delayed.Add(1)
	}
}

// charge spends one request of a rule's budget and counts the outcome.
func (a *admission) charge(r *rule, maxWait time.Duration) (v verdict) {
	if _, paid := a.paid[r.usage]; !paid && r.Shared && !r.knownOpen() {
		a.payShared(a.sharedRun(r))
	}
	switch paid, isPaid := a.paid[r.usage]; {
	case isPaid && r.breaker.Audit:
		return paid
	case isPaid:
		v = paid
	case !r.knownOpen() && !r.Shared:
		r.mu.Lock()
		budget := a.budgetFor(r)
		if v = r.spend(budget, a.opts.Pod, maxWait); budget.OpenedAt.After(r.budget.OpenedAt) {
			r.budget = *budget
		}
		r.mu.Unlock()
		if r.Action == rules.Trip && !v.ok {
			a.opts.Changed()
		}
	}
	r.count(v, a.watch)
	return v
}

// sharedRun returns a shared rule, and the later shared rules of its breaker that the request is sure to reach if the
// shared budgets allow. All of those are spent in one write.
func (a *admission) sharedRun(first *rule) []*rule {
	run := []*rule{first}
	for _, hit := range a.ahead {
		switch r := &a.set.rules[hit.Rule]; {
		case r.breaker != first.breaker || r.PerObject || r.Action != rules.Trip && r.Action != rules.Throttle || r.Action == rules.Trip && hit.Unbounded || r.knownOpen():
			return run
		case slices.Contains(a.applied, r.usage) || r.Action == rules.Trip && a.dryRun:
		case r.Shared:
			run = append(run, r)
		default:
			if trial := r.known(); r.spend(&trial, a.opts.Pod, a.patience()).holdsUp(r.breaker.Audit) {
				return run
			}
		}
	}
	return run
}

// payShared fills in paid. An audit does not wait for the cluster, and is counted when its answer comes.
func (a *admission) payShared(run []*rule) {
	b, watch := run[0].breaker, a.watch
	c := charge{rules: run, maxWait: a.patience(), request: a.describe()}
	verdicts := slices.Repeat([]verdict{{ok: true}}, len(run))
	if b.Audit {
		c.maxWait = maxWait
		b.shared.submit(context.Background(), c, func(verdicts []verdict) {
			for i, v := range verdicts {
				run[i].count(v, watch)
			}
		})
	} else {
		done := make(chan []verdict, 1)
		b.shared.submit(a.ctx, c, func(verdicts []verdict) { done <- verdicts })
		verdicts = <-done
	}
	if a.paid == nil {
		a.paid = map[*usage]verdict{}
	}
	for i, v := range verdicts {
		a.paid[run[i].usage] = v
	}
}

// Package limit is the proxy's stage for circuit breakers.
package limit

import (
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"ctrlmesh.dev/ctrlmesh/internal/rules"
	"ctrlmesh.dev/ctrlmesh/proxy/internal/hold"
	"ctrlmesh.dev/ctrlmesh/proxy/internal/match"
	"ctrlmesh.dev/ctrlmesh/proxy/internal/own"
	"ctrlmesh.dev/ctrlmesh/proxy/internal/wake"
)

// Options connect the stage to its pod.
type Options struct {
	Namespace string
	Pod       rules.PodID
	// Leases are those of the pod's namespace.
	Leases own.Objects
	// Changed says that a rule has opened or closed. It must not block.
	Changed func()
	// Screen returns the answer to a request that a later stage would not send on, or nil.
	Screen func(*http.Request) *http.Response
	// Holds decides on what Hold rules match.
	Holds *hold.Keeper
	// Wake makes the operator repeat a write.
	Wake func([]wake.Target)
}

// Limiter enforces the breakers that it was last given.
type Limiter struct {
	opts    Options
	current atomic.Pointer[ruleSet]
	waiting atomic.Int32
	mu      sync.Mutex
	// spent has the latest requests that spent a Trip budget, of all breakers together.
	spent []ownSpend
}

// ruleSet never changes. What must outlast it is in each rule's usage and each breaker's shared budgets.
type ruleSet struct {
	breakers []*breaker
	rules    []rule
	matcher  *match.Matcher
	replaced chan struct{}
}

type breaker struct {
	rules.Breaker
	shared *sharedBudgets
	// usages are by rules.BudgetKey.
	usages map[string]*usage
}

type rule struct {
	*rules.BreakerRule
	breaker *breaker
	key     string
	*usage
}

// usage is what a rule has done in this pod.
type usage struct {
	matched, delayed, refused atomic.Int64

	mu sync.Mutex
	// budget is the pod's own, for a rule that is not shared. Where each object has one, it is a copy of the last that opened.
	budget      rules.Budget
	objects     objectBudgets
	lastRefused []rules.Refusal
	// paused is what a Deny on owners refused last.
	paused []wake.Target
}

// New returns a Limiter with no breakers.
func New(opts Options) *Limiter {
	s := &Limiter{opts: opts}
	s.current.Store(&ruleSet{matcher: match.New(nil), replaced: make(chan struct{})})
	return s
}

// Set replaces the breakers. A rule keeps its counts and what it has spent for as long as it keeps its name.
// Calls must not overlap.
func (s *Limiter) Set(breakers []rules.Breaker) {
	old, next := s.current.Load(), &ruleSet{replaced: make(chan struct{})}
	var matched []match.Rule
	for _, spec := range breakers {
		before := &breaker{shared: &sharedBudgets{opts: &s.opts, lease: rules.BudgetLeaseName(spec.UID)}}
		if i := slices.IndexFunc(old.breakers, func(b *breaker) bool { return b.UID == spec.UID }); i >= 0 {
			before = old.breakers[i]
		}
		b := &breaker{Breaker: spec, shared: before.shared, usages: map[string]*usage{}}
		for i := range b.Rules {
			b.inherit(before, b.Rules[i].Name)
			key := rules.BudgetKey(b.Rules[i].Name, b.Audit)
			next.rules = append(next.rules, rule{&b.Rules[i], b, key, b.usages[key]})
			matched = append(matched, match.Rule{Match: &b.Rules[i].Match, Permits: b.Rules[i].Action == rules.Allow, Action: b.Rules[i].Action})
		}
		if before.Version() != b.Version() && slices.ContainsFunc(b.Rules, func(r rules.BreakerRule) bool { return r.Shared }) {
			b.shared.refresh()
		}
		next.breakers = append(next.breakers, b)
	}
	next.matcher = match.New(matched)
	s.current.Store(next)
	close(old.replaced)
	// The operator's backoff for an owner that was paused may be minutes by now.
	for _, r := range old.rules {
		r.mu.Lock()
		if r.paused != nil && !slices.ContainsFunc(next.rules, func(now rule) bool { return now.usage == r.usage }) {
			go s.opts.Wake(r.paused)
		}
		r.mu.Unlock()
	}
}

// inherit takes over a rule's usages in both modes, and refills its budgets if the breaker was reset.
func (b *breaker) inherit(before *breaker, name string) {
	for _, key := range []string{rules.BudgetKey(name, false), rules.BudgetKey(name, true)} {
		t := before.usages[key]
		if t == nil {
			t = &usage{}
		} else if before.Round != b.Round {
			t.mu.Lock()
			t.budget, t.objects = rules.Budget{}, objectBudgets{}
			t.mu.Unlock()
		}
		b.usages[key] = t
	}
}

// known returns a rule's budget as this pod last saw it.
func (r *rule) known() rules.Budget {
	if !r.Shared {
		r.mu.Lock()
		defer r.mu.Unlock()
		return r.budget
	}
	if budgets := r.breaker.shared.known.Load(); budgets != nil && budgets.Round == r.breaker.Round {
		return budgets.Rules[r.key]
	}
	return rules.Budget{}
}

// Status describes one rule.
type Status struct {
	Breaker *rules.Breaker
	Rule    *rules.BreakerRule
	Counts  rules.RuleAck
	// Open is as this pod last saw it. OpenedHere means by a request of its own.
	Open, OpenedHere bool
}

// Statuses describes every rule.
func (s *Limiter) Statuses() []Status {
	set, now := s.current.Load(), time.Now()
	statuses := make([]Status, len(set.rules))
	for i := range set.rules {
		r := &set.rules[i]
		status := Status{Breaker: &r.breaker.Breaker, Rule: r.BreakerRule}
		status.Counts = rules.RuleAck{Matched: r.matched.Load(), Delayed: r.delayed.Load(), Refused: r.refused.Load()}
		r.mu.Lock()
		status.Counts.LastRefused = r.lastRefused
		r.mu.Unlock()
		if r.Action == rules.Hold {
			status.Counts.Held = s.opts.Holds.Held(status.Breaker, r.Name)
		}
		if budget := r.known(); r.Action == rules.Trip && budget.Open(r.RecoverAfter, now) {
			status.Open, status.OpenedHere = true, budget.OpenedByUID == s.opts.Pod.UID
			if !r.Shared {
				status.Counts.OpenedAt = budget.OpenedAt
			}
		}
		statuses[i] = status
	}
	return statuses
}

// Waiting returns how many requests a Throttle holds.
func (s *Limiter) Waiting() int { return int(s.waiting.Load()) }

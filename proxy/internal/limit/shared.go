package limit

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"ctrlmesh.dev/ctrlmesh/internal/rules"
)

const (
	// spendTimeout bounds one attempt to spend, and the time after which no other is begun.
	spendTimeout = 5 * time.Second
	// maxQueued bounds the requests that wait for one Lease.
	maxQueued = 4096
	// retryAfter follows a failure, such as a Role that the apiserver has not seen yet. conflictPause follows a lost race.
	retryAfter    = 200 * time.Millisecond
	conflictPause = 20 * time.Millisecond
)

// sharedBudgets spends a breaker's shared budgets, in its Lease, by compare-and-swap. Requests that arrive during one write
// share the next, so a pod has one write under way however busy it is. A write whose fate is unknown is made again,
// which can waste budget but never lets a request through unpaid.
type sharedBudgets struct {
	opts  *Options
	lease string
	known atomic.Pointer[rules.Budgets]

	mu      sync.Mutex
	queue   []charge
	working bool

	// last is the Lease as last seen, which saves a read. It belongs to the goroutine that is working.
	last *unstructured.Unstructured
}

// charge is one request's need of several budgets or, with no rules, of a fresh look at the Lease.
type charge struct {
	rules   []*rule
	maxWait time.Duration
	request rules.Spend
	// refund gives the request back instead.
	refund bool

	deadline time.Time
	// abandoned returns an error once nobody waits for the answer.
	abandoned func() error
	reply     func([]verdict)
}

// spend goes through the rules in order, up to the first that refuses or delays the request. spent is the request, if it
// has passed a Trip rule and was not refused.
func (c *charge) spend(budgets *rules.Budgets, pod rules.PodID) (verdicts []verdict, spent []rules.Spend) {
	for _, r := range c.rules {
		budget := budgets.Rules[r.key]
		if c.refund {
			budget.Refund()
			budgets.Rules[r.key] = budget
			continue
		}
		v := r.spend(&budget, pod, c.maxWait)
		budgets.Rules[r.key], verdicts = budget, append(verdicts, v)
		if !v.ok {
			return verdicts, nil
		}
		if r.Action == rules.Trip && spent == nil {
			c.request.Rule = r.Name
			spent = []rules.Spend{c.request}
		}
		if v.holdsUp(r.breaker.Audit) {
			break
		}
	}
	return verdicts, spent
}

func (c *charge) fail(err error) { c.reply([]verdict{{err: err}}) }

func (s *sharedBudgets) refresh() { s.submit(context.Background(), charge{}, func([]verdict) {}) }

// submit calls reply exactly once.
func (s *sharedBudgets) submit(ctx context.Context, c charge, reply func([]verdict)) {
	c.deadline, c.abandoned, c.reply = time.Now().Add(spendTimeout), ctx.Err, reply
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.queue) >= maxQueued {
		c.fail(fmt.Errorf("%d requests already wait for the Lease %s", maxQueued, s.lease))
		return
	}
	s.queue = append(s.queue, c)
	if !s.working {
		s.working = true
		go s.work()
	}
}

// take adds the queue to a batch. When there is nothing to do, the work is over.
func (s *sharedBudgets) take(batch []charge) []charge {
	s.mu.Lock()
	defer s.mu.Unlock()
	batch, s.queue = append(batch, s.queue...), nil
	batch = slices.DeleteFunc(batch, func(c charge) bool {
		err := c.abandoned()
		if err != nil {
			c.fail(err)
		}
		return err != nil
	})
	s.working = len(batch) > 0
	return batch
}

func (s *sharedBudgets) work() {
	for batch := s.take(nil); len(batch) > 0; batch = s.take(batch) {
		verdicts, err := s.attempt(batch)
		if err == nil {
			for i, c := range batch {
				c.reply(verdicts[i])
			}
			batch = nil
			continue
		}
		stale := s.last != nil && (errors.Is(err, errStale) || apierrors.IsConflict(err))
		s.last = nil
		batch = slices.DeleteFunc(batch, func(c charge) bool {
			late := !errors.Is(err, errStale) && time.Now().After(c.deadline)
			if late {
				c.fail(fmt.Errorf("the Lease %s: %w", s.lease, err))
			}
			return late
		})
		switch {
		case stale:
		case apierrors.IsConflict(err):
			time.Sleep(rand.N(conflictPause))
		default:
			time.Sleep(retryAfter)
		}
	}
}

// errStale means that an answer would rest on a remembered Lease, with no write to prove it current.
var errStale = errors.New("it must be read again")

// attempt tries once to answer a batch.
func (s *sharedBudgets) attempt(batch []charge) ([][]verdict, error) {
	ctx, cancel := context.WithTimeout(context.Background(), spendTimeout)
	defer cancel()
	var err error
	lease := s.last
	if lease == nil {
		if lease, err = s.opts.Leases.Get(ctx, s.lease); err != nil {
			return nil, err
		}
	}
	annotations := lease.GetAnnotations()
	budgets, err := rules.DecodeBudgets(annotations)
	if err != nil {
		return nil, err
	}
	var spent []rules.Spend
	verdicts, before, opened := make([][]verdict, len(batch)), maps.Clone(budgets.Rules), false
	for i, c := range batch {
		var passed []rules.Spend
		verdicts[i], passed = c.spend(budgets, s.opts.Pod)
		spent, opened = append(spent, passed...), opened || c.rules == nil
	}
	changed := false
	for key, budget := range budgets.Rules {
		changed, opened = changed || budget != before[key], opened || !budget.OpenedAt.Equal(before[key].OpenedAt)
	}
	switch {
	case changed:
		if annotations == nil {
			annotations = map[string]string{}
		}
		if annotations[rules.BudgetsAnnotation], err = budgets.Encode(); err != nil {
			return nil, err
		}
		if err := rules.AppendSpent(annotations, spent); err != nil {
			return nil, err
		}
		lease.SetAnnotations(annotations)
		if lease, err = s.opts.Leases.Update(ctx, lease); err != nil {
			return nil, err
		}
	case s.last != nil:
		return nil, errStale
	}
	s.last = lease
	s.known.Store(budgets)
	if opened {
		s.opts.Changed()
	}
	return verdicts, nil
}

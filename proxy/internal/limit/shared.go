package limit

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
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

// charge is one request for budget or, with no rule, for a fresh look at the Lease.
type charge struct {
	rule     *rule
	maxWait  time.Duration
	deadline time.Time
	// abandoned returns an error once nobody waits for the answer.
	abandoned func() error
	reply     func(verdict)
}

func (s *sharedBudgets) refresh() { s.submit(context.Background(), nil, 0, func(verdict) {}) }

// submit calls reply exactly once.
func (s *sharedBudgets) submit(ctx context.Context, r *rule, maxWait time.Duration, reply func(verdict)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.queue) >= maxQueued {
		reply(verdict{err: fmt.Errorf("%d requests already wait for the Lease %s", maxQueued, s.lease)})
		return
	}
	s.queue = append(s.queue, charge{rule: r, maxWait: maxWait, deadline: time.Now().Add(spendTimeout), abandoned: ctx.Err, reply: reply})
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
			c.reply(verdict{err: err})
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
				c.reply(verdict{err: fmt.Errorf("the Lease %s: %w", s.lease, err)})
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
func (s *sharedBudgets) attempt(batch []charge) ([]verdict, error) {
	ctx, cancel := context.WithTimeout(context.Background(), spendTimeout)
	defer cancel()
	var err error
	lease := s.last
	if lease == nil {
		if lease, err = s.opts.Leases.Get(ctx, s.lease, metav1.GetOptions{}); err != nil {
			return nil, err
		}
	}
	annotations := lease.GetAnnotations()
	budgets, err := rules.DecodeBudgets(annotations)
	if err != nil {
		return nil, err
	}
	verdicts, changed, opened := make([]verdict, len(batch)), false, false
	for i, c := range batch {
		if c.rule == nil {
			opened = true
			continue
		}
		before := budgets.Rules[c.rule.key]
		budget := before
		verdicts[i] = c.rule.spend(&budget, s.opts.Pod, c.maxWait)
		budgets.Rules[c.rule.key] = budget
		changed, opened = changed || budget != before, opened || !budget.OpenedAt.Equal(before.OpenedAt)
	}
	switch {
	case changed:
		if annotations == nil {
			annotations = map[string]string{}
		}
		if annotations[rules.BudgetsAnnotation], err = budgets.Encode(); err != nil {
			return nil, err
		}
		lease.SetAnnotations(annotations)
		if lease, err = s.opts.Leases.Update(ctx, lease, metav1.UpdateOptions{}); err != nil {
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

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
	// maxClaims bounds the requests that wait for one Lease.
	maxClaims = 4096
	// retryAfter follows a failure, such as a Role that the apiserver has not seen yet. conflictPause follows a lost race.
	retryAfter    = 200 * time.Millisecond
	conflictPause = 20 * time.Millisecond
)

// account spends a breaker's shared budgets, in its Lease, by compare-and-swap. Requests that arrive during one write
// share the next, so a pod has one write under way however busy it is. A write whose fate is unknown is made again,
// which can waste budget but never lets a request through unpaid.
type account struct {
	opts  *Options
	lease string
	known atomic.Pointer[rules.Budgets]

	mu      sync.Mutex
	queue   []claim
	working bool

	// last is the Lease as last seen, which saves a read. It belongs to the goroutine that is working.
	last *unstructured.Unstructured
}

// claim is one request for budget or, with no rule, for a fresh look at the Lease.
type claim struct {
	rule     *rule
	patience time.Duration
	deadline time.Time
	// abandoned returns an error once nobody waits for the answer.
	abandoned func() error
	reply     func(answer)
}

func (a *account) refresh() { a.submit(context.Background(), nil, 0, func(answer) {}) }

// submit calls reply exactly once.
func (a *account) submit(ctx context.Context, r *rule, patience time.Duration, reply func(answer)) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if len(a.queue) >= maxClaims {
		reply(answer{err: fmt.Errorf("%d requests already wait for the Lease %s", maxClaims, a.lease)})
		return
	}
	a.queue = append(a.queue, claim{rule: r, patience: patience, deadline: time.Now().Add(spendTimeout), abandoned: ctx.Err, reply: reply})
	if !a.working {
		a.working = true
		go a.work()
	}
}

// take adds the queue to a batch. When there is nothing to do, the work is over.
func (a *account) take(batch []claim) []claim {
	a.mu.Lock()
	defer a.mu.Unlock()
	batch, a.queue = append(batch, a.queue...), nil
	batch = slices.DeleteFunc(batch, func(c claim) bool {
		err := c.abandoned()
		if err != nil {
			c.reply(answer{err: err})
		}
		return err != nil
	})
	a.working = len(batch) > 0
	return batch
}

func (a *account) work() {
	for batch := a.take(nil); len(batch) > 0; batch = a.take(batch) {
		answers, err := a.settle(batch)
		if err == nil {
			for i, c := range batch {
				c.reply(answers[i])
			}
			batch = nil
			continue
		}
		stale := a.last != nil && (errors.Is(err, errStale) || apierrors.IsConflict(err))
		a.last = nil
		batch = slices.DeleteFunc(batch, func(c claim) bool {
			late := !errors.Is(err, errStale) && time.Now().After(c.deadline)
			if late {
				c.reply(answer{err: fmt.Errorf("the Lease %s: %w", a.lease, err)})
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

// settle makes one attempt at answering a batch.
func (a *account) settle(batch []claim) ([]answer, error) {
	ctx, cancel := context.WithTimeout(context.Background(), spendTimeout)
	defer cancel()
	var err error
	lease := a.last
	if lease == nil {
		if lease, err = a.opts.Leases.Get(ctx, a.lease, metav1.GetOptions{}); err != nil {
			return nil, err
		}
	}
	annotations := lease.GetAnnotations()
	budgets, err := rules.DecodeBudgets(annotations)
	if err != nil {
		return nil, err
	}
	answers, changed, announce := make([]answer, len(batch)), false, false
	for i, c := range batch {
		if c.rule == nil {
			announce = true
			continue
		}
		before := budgets.Rules[c.rule.key]
		budget := before
		answers[i] = c.rule.spend(&budget, a.opts.Pod, c.patience)
		budgets.Rules[c.rule.key] = budget
		changed, announce = changed || budget != before, announce || !budget.OpenedAt.Equal(before.OpenedAt)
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
		if lease, err = a.opts.Leases.Update(ctx, lease, metav1.UpdateOptions{}); err != nil {
			return nil, err
		}
	case a.last != nil:
		return nil, errStale
	}
	a.last = lease
	a.known.Store(budgets)
	if announce {
		a.opts.Changed()
	}
	return answers, nil
}

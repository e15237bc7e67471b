// Package control is the proxy's side of the contract with the manager: it follows the ledger, and
// acknowledges in the pod's Lease. It listens for no commands.
package control

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"ctrlmesh.dev/ctrlmesh/internal/election"
	"ctrlmesh.dev/ctrlmesh/internal/ledger"
	"ctrlmesh.dev/ctrlmesh/internal/state"
	"ctrlmesh.dev/ctrlmesh/internal/wakeup"
	"ctrlmesh.dev/ctrlmesh/proxy/internal/metrics"
	"ctrlmesh.dev/ctrlmesh/proxy/internal/own"
)

const (
	callTimeout = 10 * time.Second
	// stopTimeout bounds the release of the lock, and then the last acknowledgement.
	stopTimeout = 5 * time.Second
)

// Options connect the loop to the rest of the proxy.
type Options struct {
	PodUID, Version string
	Client          own.Client
	State           *state.State
	Metrics         *metrics.Metrics
	Log             *slog.Logger
	// Apply is given each version of the ledger before it is acknowledged.
	Apply func(*ledger.Ledger) error
	// Reporters each fill in their part of the report.
	Reporters []func(*ledger.Report)
	// Release gives up the shard's lock.
	Release func(context.Context) error
}

// Loop keeps the state and the Lease up to date.
type Loop struct {
	Options
	started time.Time
	lease   lease
	ready   chan struct{}
	open    func()
	// reread is sent when etcd may have been restored. The Lease then holds an older acknowledgement, and the manager
	// needs the present one to notice.
	reread wakeup.Signal

	// ledgerProblem says why the latest ledger is not in force.
	ledgerProblem atomic.Pointer[string]
}

// New returns a Loop that does nothing until it is run.
func New(opts Options) *Loop {
	l := &Loop{Options: opts, started: time.Now().UTC(), ready: make(chan struct{}), reread: wakeup.NewSignal()}
	l.ledgerProblem.Store(new(string))
	l.lease = lease{client: opts.Client.Of(election.Lease), name: ledger.AckLeaseName(opts.PodUID), first: opts.State.Resume}
	l.open = sync.OnceFunc(func() {
		l.Log.Info("The operator may start", "shard", l.State.Shard())
		close(l.ready)
	})
	return l
}

// Ready is closed once the operator may be served.
func (l *Loop) Ready() <-chan struct{} { return l.ready }

func (l *Loop) report() *ledger.Report {
	report := &ledger.Report{}
	for _, fill := range l.Reporters {
		fill(report)
	}
	report.Problem = cmp.Or(*l.ledgerProblem.Load(), report.Problem)
	return report
}

// Run works until ctx ends. Then it closes the fence, waits for the writes under way, releases the lock, and says so.
func (l *Loop) Run(ctx context.Context) {
	var group sync.WaitGroup
	group.Go(func() { l.followLedger(ctx) })
	group.Go(func() { l.acknowledgeChanges(ctx) })
	<-ctx.Done()
	l.State.Close()
	group.Wait()
	l.stop(context.WithoutCancel(ctx))
}

func (l *Loop) stop(ctx context.Context) {
	drainCtx, cancel := context.WithTimeout(ctx, ledger.WriteTimeout)
	defer cancel()
	err := l.State.Drain(drainCtx)
	if err == nil {
		err = retryBriefly(ctx, l.Release)
	}
	if err != nil {
		l.Log.Warn("The shard's lock was not released, and will expire", "error", err)
	}
	released := err == nil
	if !l.lease.found {
		return // The manager has never heard of this proxy, which has served nobody.
	}
	err = retryBriefly(ctx, func(ctx context.Context) error {
		_, err := l.acknowledge(ctx, released)
		return err
	})
	if err != nil {
		l.Log.Warn("The manager was not told that this proxy has stopped, and will wait until it is sure", "error", err)
	}
}

// retryBriefly tries for stopTimeout.
func retryBriefly(ctx context.Context, try func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, stopTimeout)
	defer cancel()
	for retry := (retrier{}); ; {
		if err := try(ctx); err == nil || errors.Is(err, errSealed) || !retry.wait(ctx) {
			return err
		}
	}
}

// retrier is quick at first, because a new pod's permissions arrive a moment after the pod.
type retrier struct{ failures int }

const (
	quickRetries = 100
	quickRetry   = 100 * time.Millisecond
	slowRetry    = time.Second
)

// wait returns false if ctx ends first.
func (r *retrier) wait(ctx context.Context) bool {
	if r.failures++; r.failures > quickRetries {
		return wakeup.Sleep(ctx, slowRetry)
	}
	return wakeup.Sleep(ctx, quickRetry)
}

// worthLogging is true after some seconds of failure, and then about once a minute.
func (r *retrier) worthLogging() bool {
	return r.failures == quickRetries/2 || r.failures > quickRetries && r.failures%60 == 0
}

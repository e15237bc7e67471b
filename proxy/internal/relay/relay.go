// Package relay passes the connections that arrive for an operator's serving ports on to a serving pod, byte for byte.
//
// A connection that iptables has redirected arrives at the inbound port, and may go to another pod. One that arrives at the
// relay port goes to this pod's operator or nowhere, so none is passed on twice.
package relay

import (
	"context"
	"errors"
	"math/rand/v2"
	"net"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	"k8s.io/utils/ptr"

	"ctrlmesh.dev/ctrlmesh/internal/ledger"
)

const (
	// maxConnections is for each of the two ports. More wait in the kernel's queue.
	maxConnections = 1024
	// pingEvery is how soon a serving pod that cannot be reached shows in the report. A ping that has failed is repeated sooner.
	pingEvery, pingAgain = 10 * time.Second, time.Second
)

// Relay is that of one pod.
type Relay struct {
	uid string
	// changed is called when the report has.
	changed func()
	// Destination returns the port that a redirected connection was for.
	Destination func(*net.TCPConn) (uint16, error)

	pingNow chan struct{}

	mu sync.Mutex
	// config is nil while the pod's operator answers for itself.
	config    *ledger.Serving
	isServing bool
	// failures has, by UID, how each serving pod answered its last ping.
	failures map[string]error
	// route ends when the ports that are passed on change, and with it the connections that were made under it.
	route    context.Context
	endRoute context.CancelFunc
}

// New returns a Relay that passes nothing on before Apply.
func New(podUID string, changed func()) *Relay {
	r := &Relay{uid: podUID, changed: changed, Destination: originalPort, pingNow: make(chan struct{}, 1)}
	r.route, r.endRoute = context.WithCancel(context.Background())
	return r
}

// Apply takes a version of the ledger. A pod whose config has gone from it goes on as before, since its cache is still partial.
func (r *Relay) Apply(stored *ledger.Ledger) {
	entry := stored.Pods[r.uid]
	if entry == nil || stored.Configs[entry.Config] == nil {
		return
	}
	config, access := stored.Configs[entry.Config].Serving, stored.Access(entry)
	r.mu.Lock()
	defer r.mu.Unlock()
	old, next := ptr.Deref(r.config, ledger.Serving{}), ptr.Deref(config, ledger.Serving{})
	r.config, r.isServing = config, access != nil && access.View.Serving
	if !slices.Equal(old.Ports, next.Ports) {
		r.endRoute()
		r.route, r.endRoute = context.WithCancel(context.Background())
	}
	if !slices.Equal(old.Pods, next.Pods) {
		select {
		case r.pingNow <- struct{}{}:
		default:
		}
	}
}

// Run serves until ctx ends, and returns once the connections under way have been closed.
func (r *Relay) Run(ctx context.Context, inbound, fromShards *net.TCPListener) {
	var running sync.WaitGroup
	running.Go(func() { r.accept(ctx, inbound, r.connectInbound) })
	running.Go(func() { r.accept(ctx, fromShards, r.connectRelayed) })
	for ctx.Err() == nil {
		select {
		case <-time.After(r.pingAll(ctx)):
		case <-r.pingNow:
		case <-ctx.Done():
		}
	}
	running.Wait()
}

func (r *Relay) accept(ctx context.Context, listener *net.TCPListener, connect func(context.Context, *net.TCPConn) (*net.TCPConn, error)) {
	defer context.AfterFunc(ctx, func() { _ = listener.Close() })()
	var links errgroup.Group
	links.SetLimit(maxConnections)
	for ctx.Err() == nil {
		caller, err := listener.AcceptTCP()
		if err != nil {
			time.Sleep(10 * time.Millisecond) // It has been closed, or there are too many open files.
			continue
		}
		links.Go(func() error {
			r.mu.Lock()
			route := r.route
			r.mu.Unlock()
			if server, err := connect(context.WithoutCancel(ctx), caller); err == nil {
				(&link{caller: caller, server: server}).run(ctx, route)
			} else {
				_ = caller.SetLinger(0) // It is reset, as if the operator were down.
			}
			return caller.Close()
		})
	}
	_ = links.Wait()
}

// connectInbound tries the pod's own operator, if that may answer, and then each serving pod.
func (r *Relay) connectInbound(ctx context.Context, caller *net.TCPConn) (*net.TCPConn, error) {
	port, err := r.Destination(caller)
	if err != nil || int(port) == caller.LocalAddr().(*net.TCPAddr).Port {
		return nil, errors.Join(err, errors.New("the connection was not redirected"))
	}
	own, others := r.choices(port)
	err = errors.New("no serving pod is ready")
	var server *net.TCPConn
	if own {
		server, err = dialOperator(ctx, caller, port)
	}
	for i := 0; err != nil && i < len(others); i++ {
		server, err = dialServingPod(ctx, others[i], port)
	}
	return server, err
}

// choices spreads connections over the serving pods, and leaves for last those that are in doubt.
func (r *Relay) choices(port uint16) (own bool, others []ledger.ServingPod) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.config == nil || !slices.Contains(r.config.Ports, int32(port)) {
		return true, nil
	}
	pods := r.otherPods()
	rand.Shuffle(len(pods), func(i, j int) { pods[i], pods[j] = pods[j], pods[i] })
	var doubtful []ledger.ServingPod
	for _, pod := range pods {
		if pod.Fallback || r.failures[pod.UID] != nil {
			doubtful = append(doubtful, pod)
		} else {
			others = append(others, pod)
		}
	}
	return r.isServing, append(others, doubtful...)
}

// otherPods is called with the lock held.
func (r *Relay) otherPods() []ledger.ServingPod {
	pods := slices.Clone(ptr.Deref(r.config, ledger.Serving{}).Pods)
	return slices.DeleteFunc(pods, func(pod ledger.ServingPod) bool { return pod.UID == r.uid || pod.Address == "" })
}

// connectRelayed answers another sidecar. The UID tells a serving pod from a pod that has come to have its address.
func (r *Relay) connectRelayed(ctx context.Context, caller *net.TCPConn) (*net.TCPConn, error) {
	hello, err := readHello(caller)
	if err != nil {
		return nil, err
	}
	r.mu.Lock()
	meant := r.isServing && hello == newHello(r.uid, hello.Port)
	served := r.config != nil && slices.Contains(r.config.Ports, int32(hello.Port))
	r.mu.Unlock()
	switch {
	case meant && hello.Port == ping:
		_, _ = caller.Write([]byte{welcome}) // The other end reports a failure.
		return nil, errPing
	case !meant || !served:
		return nil, errors.New("this pod does not serve that")
	}
	server, err := dialOperator(ctx, caller, hello.Port)
	if err == nil {
		_, _ = caller.Write([]byte{welcome}) // The link ends if the caller has gone.
	}
	return server, err
}

var errPing = errors.New("a ping leads nowhere")

// pingAll returns when to do so again.
func (r *Relay) pingAll(ctx context.Context) time.Duration {
	r.mu.Lock()
	pods := r.otherPods()
	r.mu.Unlock()
	failures, next := map[string]error{}, pingEvery
	for _, pod := range pods {
		conn, err := dialServingPod(ctx, pod, ping)
		if failures[pod.UID] = err; err != nil {
			next = pingAgain
		} else {
			_ = conn.Close()
		}
	}
	before := r.report()
	r.mu.Lock()
	r.failures = failures
	r.mu.Unlock()
	if r.report() != before {
		r.changed()
	}
	return next
}

// Report fills in the relay's part.
func (r *Relay) Report(report *ledger.Report) { report.Relay = r.report() }

func (r *Relay) report() (report ledger.RelayReport) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, pod := range r.otherPods() {
		switch err, pinged := r.failures[pod.UID]; {
		case !pinged:
		case err == nil:
			report.Reached = true
		case !pod.Fallback:
			report.Failure = pod.Address
		}
	}
	return report
}

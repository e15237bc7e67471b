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
	"ctrlmesh.dev/ctrlmesh/internal/wakeup"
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

	pingNow wakeup.Signal

	mu sync.Mutex
	// config is nil while the pod's operator answers for itself.
	config    *ledger.Serving
	isServing bool
	// failures has, by UID, how each serving pod answered its last ping.
	failures map[string]error
	// routes has, by port, the connections that were made since that port began or ceased to be passed on.
	routes map[uint16]route
}

// route ends, and with it its connections, when they would now go elsewhere.
type route struct {
	ended    context.Context
	end      context.CancelFunc
	passedOn bool
}

// New returns a Relay that passes nothing on before Apply.
func New(podUID string, changed func()) *Relay {
	return &Relay{uid: podUID, changed: changed, Destination: originalPort, pingNow: wakeup.NewSignal(), routes: map[uint16]route{}}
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
	// Connections leave a serving pod before its operator closes them, since that news would reach the caller late.
	leaving := slices.ContainsFunc(old.Pods, func(pod ledger.ServingPod) bool { return !pod.Fallback && !slices.Contains(next.Pods, pod) })
	for port, route := range r.routes {
		if route.passedOn != r.passesOn(port) || route.passedOn && leaving {
			route.end()
			delete(r.routes, port)
		}
	}
	if !slices.Equal(old.Pods, next.Pods) {
		r.pingNow.Send()
	}
}

// passesOn is called with the lock held.
func (r *Relay) passesOn(port uint16) bool {
	return r.config != nil && slices.Contains(r.config.Ports, int32(port))
}

// routeOf is called with the lock held.
func (r *Relay) routeOf(port uint16) route {
	if _, known := r.routes[port]; !known {
		ended, end := context.WithCancel(context.Background())
		r.routes[port] = route{ended, end, r.passesOn(port)}
	}
	return r.routes[port]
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

func (r *Relay) accept(ctx context.Context, listener *net.TCPListener, connect func(context.Context, *link) error) {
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
			if l := (&link{caller: caller, opened: time.Now()}); connect(context.WithoutCancel(ctx), l) == nil {
				l.run(ctx)
			} else {
				_ = caller.SetLinger(0) // It is reset, as if the operator were down.
			}
			return caller.Close()
		})
	}
	_ = links.Wait()
}

// connectInbound tries each pod that may answer, which can be this one.
func (r *Relay) connectInbound(ctx context.Context, l *link) error {
	port, err := r.Destination(l.caller)
	if err != nil || int(port) == l.caller.LocalAddr().(*net.TCPAddr).Port {
		return errors.Join(err, errors.New("the connection was not redirected"))
	}
	r.mu.Lock()
	route := r.routeOf(port)
	choices := []ledger.ServingPod{{UID: r.uid}}
	if route.passedOn {
		choices = r.choices()
	}
	r.mu.Unlock()
	l.outdated, err = route.ended, errors.New("no serving pod is ready")
	for i := 0; err != nil && i < len(choices); i++ {
		if choices[i].UID == r.uid {
			l.server, err = dialOperator(ctx, l.caller, port)
		} else {
			l.server, err = dialServingPod(ctx, choices[i], port)
		}
	}
	return err
}

// choices spreads connections over the serving pods, and leaves for last those that are in doubt. It is called with the lock held.
func (r *Relay) choices() (sound []ledger.ServingPod) {
	pods := r.otherPods()
	rand.Shuffle(len(pods), func(i, j int) { pods[i], pods[j] = pods[j], pods[i] })
	if r.isServing {
		leaving := slices.ContainsFunc(r.config.Pods, func(pod ledger.ServingPod) bool { return pod.UID == r.uid && pod.Fallback })
		pods = slices.Insert(pods, 0, ledger.ServingPod{UID: r.uid, Fallback: leaving})
	}
	var doubtful []ledger.ServingPod
	for _, pod := range pods {
		if pod.Fallback || r.failures[pod.UID] != nil {
			doubtful = append(doubtful, pod)
		} else {
			sound = append(sound, pod)
		}
	}
	return append(sound, doubtful...)
}

// otherPods is called with the lock held.
func (r *Relay) otherPods() []ledger.ServingPod {
	pods := slices.Clone(ptr.Deref(r.config, ledger.Serving{}).Pods)
	return slices.DeleteFunc(pods, func(pod ledger.ServingPod) bool { return pod.UID == r.uid || pod.Address == "" })
}

// connectRelayed answers another sidecar. The UID tells a serving pod from a pod that has come to have its address.
func (r *Relay) connectRelayed(ctx context.Context, l *link) error {
	hello, err := readHello(l.caller)
	if err != nil {
		return err
	}
	r.mu.Lock()
	meant, served := r.isServing && hello == newHello(r.uid, hello.Port), r.passesOn(hello.Port)
	r.mu.Unlock()
	switch {
	case meant && hello.Port == ping:
		answerPing(l.caller)
		return errors.New("a ping leads nowhere")
	case !meant || !served:
		return errors.New("this pod does not serve that")
	}
	if l.server, err = dialOperator(ctx, l.caller, hello.Port); err == nil {
		_, _ = l.caller.Write([]byte{welcome}) // The link ends if the caller has gone.
	}
	return err
}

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

// Package proxy is the sidecar. It stands in for the apiserver towards the operator, and passes each request
// through one chain of stages; see Proxy.chain.
package proxy

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"go.uber.org/zap"
	"golang.org/x/sync/errgroup"
	"k8s.io/apimachinery/pkg/types"

	"ctrlmesh.dev/ctrlmesh/internal/ledger"
	"ctrlmesh.dev/ctrlmesh/internal/state"
	"ctrlmesh.dev/ctrlmesh/proxy/internal/cachefilter"
	"ctrlmesh.dev/ctrlmesh/proxy/internal/control"
	"ctrlmesh.dev/ctrlmesh/proxy/internal/dryrun"
	"ctrlmesh.dev/ctrlmesh/proxy/internal/egress"
	"ctrlmesh.dev/ctrlmesh/proxy/internal/fence"
	"ctrlmesh.dev/ctrlmesh/proxy/internal/front"
	"ctrlmesh.dev/ctrlmesh/proxy/internal/health"
	"ctrlmesh.dev/ctrlmesh/proxy/internal/keys"
	"ctrlmesh.dev/ctrlmesh/proxy/internal/labelled"
	"ctrlmesh.dev/ctrlmesh/proxy/internal/load"
	"ctrlmesh.dev/ctrlmesh/proxy/internal/lock"
	"ctrlmesh.dev/ctrlmesh/proxy/internal/metrics"
	"ctrlmesh.dev/ctrlmesh/proxy/internal/request"
	"ctrlmesh.dev/ctrlmesh/proxy/internal/upstream"
	"ctrlmesh.dev/ctrlmesh/proxy/internal/view"
)

// republishEvery is how soon the operator's trust folder follows a change of the cluster's CA.
const republishEvery = 30 * time.Second

// Proxy is one pod's sidecar.
type Proxy struct {
	opts       Options
	registry   *prometheus.Registry
	metrics    *metrics.Metrics
	state      *state.State
	upstream   *upstream.Transport
	lock       *lock.Mapper
	traffic    *traffic
	control    *control.Loop
	namespaces *control.NamespaceSource
	keys       keys.Store
	load       load.Meter
	health     *health.Monitor
	leaf       *tls.Certificate
	// copy is nil except in a preview.
	copy *dryrun.Copy

	api   []net.Listener
	admin net.Listener

	rejections, clientCertificates recurring
}

// Listen publishes the pod's CA and opens the ports. Nothing is served before Run.
func Listen(opts Options) (*Proxy, error) {
	p, err := assemble(opts)
	if err != nil {
		return nil, err
	}
	if p.leaf, err = opts.Trust.CA.Issue(opts.Pod.ServerNames...); err != nil {
		return nil, fmt.Errorf("issue the pod's certificate: %w", err)
	}
	if err := opts.Trust.Publish(); err != nil {
		return nil, err
	}
	return p, p.listen()
}

func assemble(opts Options) (*Proxy, error) {
	p := &Proxy{opts: opts, registry: prometheus.NewRegistry(), state: state.New(time.Now)}
	p.registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	p.metrics = metrics.New(p.registry, metrics.Source{Shard: p.state.Shard, Leading: p.state.Leading})
	p.health = &health.Monitor{Leading: p.state.Leading, Answered: p.metrics.Lag, Changed: p.state.Notify}
	p.upstream = upstream.New(upstream.Options{Address: opts.Pod.APIServer, Dial: opts.Pod.DialAPIServer, Roots: opts.Trust.ClusterRoots})
	p.lock = &lock.Mapper{State: p.state, Namespace: opts.Pod.PodNamespace}

	client, err := p.upstream.OwnClient(opts.TokenFile, "ctrlmesh-proxy/"+opts.Version)
	if err != nil {
		return nil, err
	}
	p.traffic, err = newTraffic(trafficEnv{
		Log: opts.Log, Namespace: opts.Pod.PodNamespace, Pod: opts.Pod.PodName, PodUID: types.UID(opts.Pod.PodUID), Runtime: opts.Pod,
		Client: client, CA: opts.Trust.CA, Trust: opts.Trust,
		Registry: p.registry, EgressAddr: opts.EgressAddr, Changed: p.state.Notify,
	})
	if err != nil {
		return nil, err
	}
	if opts.Preview != nil {
		p.copy = dryrun.New(opts.Preview)
	}
	p.namespaces = control.NewNamespaceSource(client, opts.Pod.PodNamespace)
	p.control = control.New(control.Options{
		Namespace: opts.Pod.PodNamespace, PodUID: opts.Pod.PodUID, Version: opts.Version,
		Client: client, State: p.state, Metrics: p.metrics, Log: opts.Log,
		Apply: func(stored *ledger.Ledger) error {
			if entry := stored.Pods[opts.Pod.PodUID]; entry != nil {
				p.health.Check(entry.Check, entry.CheckCondition)
			}
			return p.traffic.Apply(stored)
		},
		Report: func(ack *ledger.Ack) {
			p.traffic.Report(ack)
			ack.Load, ack.Health = p.load.Report(time.Now()), p.health.Report()
		},
		Release: func(ctx context.Context) error { return p.lock.Release(ctx, client) },
	})
	return p, nil
}

// chain is the way of every request. docs/architecture.md gives the reasons for the order.
func (p *Proxy) chain() http.RoundTripper {
	if p.copy != nil {
		return p.previewChain()
	}
	return request.Chain(p.upstream,
		p.metrics.Stage,
		front.AnswerFailures(p.opts.Log),
		p.checkCredentials,
		p.lock.Mark,
		p.health.Stage,
		labelled.Offer,
		p.traffic.faults.Stage,
		p.traffic.limits.Stage,
		labelled.Hold,
		egress.WatchForLeaks(p.opts.EgressAddr, p.state.NoteEgressLeak),
		(&fence.Fence{State: p.state, Keys: &p.keys, Load: &p.load, Refused: func(info *request.Info, _ string) { p.metrics.Fenced(info) }}).Stage,
		(&view.Filter{State: p.state, Keys: &p.keys, Load: &p.load, Health: p.health, Namespaces: p.namespaces.Get, Filtered: p.metrics.Filtered}).Stage,
		(&cachefilter.Filter{Filters: p.opts.Filters, Selected: p.metrics.Selected, Stripped: p.metrics.Stripped}).Stage,
		p.lock.Stage,
	)
}

// Run serves until ctx ends, which in a pod means that the operator has exited. It returns once the writes under
// way have ended, the shard's lock is released and the manager has been told.
func (p *Proxy) Run(ctx context.Context) error {
	defer p.upstream.Close()
	defer p.health.Check(0, "")
	// Everything else outlives the control loop, whose last steps wait for requests to end.
	serving, stopServing := context.WithCancel(context.WithoutCancel(ctx))
	defer stopServing()
	group, serving := errgroup.WithContext(serving)
	ctx, stopControl := context.WithCancel(ctx)
	defer stopControl()
	context.AfterFunc(serving, stopControl)

	api, admin := p.apiServer(serving), p.adminServer()
	group.Go(func() error { return ignoreClosed(admin.Serve(p.admin)) })
	for _, listener := range p.api {
		group.Go(func() error {
			defer func() { _ = listener.Close() }()
			select {
			case <-p.control.Ready(): // Until then, connections wait in the kernel's queue.
				return ignoreClosed(api.ServeTLS(listener, "", ""))
			case <-serving.Done():
				return nil
			}
		})
	}
	group.Go(func() error { return p.traffic.Run(serving, p.control.Ready()) })
	group.Go(func() error { p.republish(serving); return nil })

	if p.copy != nil {
		p.runPreview(ctx)
	} else {
		p.control.Run(ctx)
	}
	closed := errors.Join(api.Close(), admin.Close())
	stopServing()
	return errors.Join(group.Wait(), closed)
}

func (p *Proxy) republish(ctx context.Context) {
	for ticks := time.Tick(republishEvery); ; {
		select {
		case <-ticks:
			if err := p.opts.Trust.Publish(); err != nil {
				p.opts.Log.Error("Cannot update the CAs that the operator trusts", zap.Error(err))
			}
		case <-ctx.Done():
			return
		}
	}
}

func ignoreClosed(err error) error {
	if errors.Is(err, http.ErrServerClosed) {
		return nil
	}
	return err
}

// Package proxy is the sidecar. It stands in for the apiserver towards the operator, and passes each request
// through one chain of stages; see Proxy.chain.
package proxy

import (
	"context"
	"net/http"

	"golang.org/x/sync/errgroup"

	"ctrlmesh.dev/ctrlmesh/internal/state"
	"ctrlmesh.dev/ctrlmesh/proxy/internal/control"
	"ctrlmesh.dev/ctrlmesh/proxy/internal/egress"
	"ctrlmesh.dev/ctrlmesh/proxy/internal/fence"
	"ctrlmesh.dev/ctrlmesh/proxy/internal/findings"
	"ctrlmesh.dev/ctrlmesh/proxy/internal/front"
	"ctrlmesh.dev/ctrlmesh/proxy/internal/health"
	"ctrlmesh.dev/ctrlmesh/proxy/internal/labelled"
	"ctrlmesh.dev/ctrlmesh/proxy/internal/load"
	"ctrlmesh.dev/ctrlmesh/proxy/internal/lock"
	"ctrlmesh.dev/ctrlmesh/proxy/internal/metrics"
	"ctrlmesh.dev/ctrlmesh/proxy/internal/objects"
	"ctrlmesh.dev/ctrlmesh/proxy/internal/observe"
	"ctrlmesh.dev/ctrlmesh/proxy/internal/own"
	"ctrlmesh.dev/ctrlmesh/proxy/internal/recorder"
	"ctrlmesh.dev/ctrlmesh/proxy/internal/relay"
	"ctrlmesh.dev/ctrlmesh/proxy/internal/request"
	"ctrlmesh.dev/ctrlmesh/proxy/internal/server"
	"ctrlmesh.dev/ctrlmesh/proxy/internal/traffic"
	"ctrlmesh.dev/ctrlmesh/proxy/internal/upstream"
	"ctrlmesh.dev/ctrlmesh/proxy/internal/wake"
)

// Proxy is one pod's sidecar.
type Proxy struct {
	*server.Server
	opts     Options
	state    *state.State
	upstream *upstream.Transport
	client   own.Client

	objects objects.Source
	traffic traffic.Traffic
	fence   fence.Fence
	lock    lock.Mapper
	relay   *relay.Relay

	metrics  *metrics.Metrics
	findings findings.Findings
	health   health.Monitor
	load     load.Meter
	watches  wake.Watches
	journal  *recorder.Recorder
}

// chain is the way of every request. docs/architecture.md gives the reasons for the order.
func (p *Proxy) chain() http.RoundTripper {
	return request.Chain(p.upstream,
		p.watches.Resume,
		observe.Stage(p.state, p.metrics, &p.findings, &p.health, &p.load, &p.watches, &p.objects.Prompts, p.journal,
			egress.Leaks{Address: p.opts.EgressAddr, Found: p.findings.NoteEgressLeak}),
		front.AnswerFailures(p.opts.Log),
		server.CheckCredentials(p.findings.NoteProblem),
		p.lock.Mark,
		p.objects.Stage,
		p.traffic.Faults.Stage,
		p.traffic.Limits.Stage,
		p.journal.Stage,
		labelled.Stage,
		p.fence.Stage,
		p.view(control.NewNamespaceSource(p.client).Get),
		p.cacheFilter(p.opts.Filters),
		p.lock.Stage,
	)
}

// Run serves until ctx ends, which in a pod means that the operator has exited. It returns once the writes under
// way have ended, the shard's lock is released and the manager has been told.
func (p *Proxy) Run(ctx context.Context) error {
	defer p.upstream.Close()
	if p.opts.Preview != nil {
		return p.runPreview(ctx)
	}
	defer p.health.Check(0, "", nil)
	loop := p.controlLoop()
	// The ports outlive the control loop, whose last steps wait for requests to end.
	serving, stopServing := context.WithCancel(context.WithoutCancel(ctx))
	ctx, stopControl := context.WithCancel(ctx)
	defer stopControl()
	var group errgroup.Group
	group.Go(func() error {
		defer stopControl()
		return p.serve(serving, p.chain(), p.local(), loop.Ready())
	})
	go p.traffic.Holds.Run(ctx)
	loop.Run(ctx)
	stopServing()
	return group.Wait()
}

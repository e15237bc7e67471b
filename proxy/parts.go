package proxy

import (
	"context"
	"net/http"
	"time"

	"golang.org/x/net/http/httpproxy"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/watch"

	"ctrlmesh.dev/ctrlmesh/internal/election"
	"ctrlmesh.dev/ctrlmesh/internal/holds"
	"ctrlmesh.dev/ctrlmesh/internal/journal"
	"ctrlmesh.dev/ctrlmesh/internal/ledger"
	"ctrlmesh.dev/ctrlmesh/internal/rules"
	"ctrlmesh.dev/ctrlmesh/internal/state"
	"ctrlmesh.dev/ctrlmesh/proxy/internal/cachefilter"
	"ctrlmesh.dev/ctrlmesh/proxy/internal/control"
	"ctrlmesh.dev/ctrlmesh/proxy/internal/egress"
	"ctrlmesh.dev/ctrlmesh/proxy/internal/fault"
	"ctrlmesh.dev/ctrlmesh/proxy/internal/fence"
	"ctrlmesh.dev/ctrlmesh/proxy/internal/findings"
	"ctrlmesh.dev/ctrlmesh/proxy/internal/front"
	"ctrlmesh.dev/ctrlmesh/proxy/internal/health"
	"ctrlmesh.dev/ctrlmesh/proxy/internal/hold"
	"ctrlmesh.dev/ctrlmesh/proxy/internal/limit"
	"ctrlmesh.dev/ctrlmesh/proxy/internal/load"
	"ctrlmesh.dev/ctrlmesh/proxy/internal/lock"
	"ctrlmesh.dev/ctrlmesh/proxy/internal/metrics"
	"ctrlmesh.dev/ctrlmesh/proxy/internal/observe"
	"ctrlmesh.dev/ctrlmesh/proxy/internal/own"
	"ctrlmesh.dev/ctrlmesh/proxy/internal/recorder"
	"ctrlmesh.dev/ctrlmesh/proxy/internal/relay"
	"ctrlmesh.dev/ctrlmesh/proxy/internal/request"
	"ctrlmesh.dev/ctrlmesh/proxy/internal/server"
	"ctrlmesh.dev/ctrlmesh/proxy/internal/traffic"
	"ctrlmesh.dev/ctrlmesh/proxy/internal/upstream"
	"ctrlmesh.dev/ctrlmesh/proxy/internal/view"
)

// Listen puts a sidecar's parts together, publishes the pod's CA and opens the ports. Nothing is served before Run.
func Listen(opts Options) (p *Proxy, err error) {
	pod := opts.Pod
	p = &Proxy{opts: opts, state: state.New(time.Now), journal: recorder.New()}
	p.upstream = upstream.New(upstream.Options{Address: pod.APIServer, Dial: pod.DialAPIServer, Roots: opts.Trust.ClusterRoots})
	p.client = own.Client{Send: p.upstream.Send, Namespace: pod.PodNamespace, TokenFile: opts.TokenFile, UserAgent: "ctrlmesh-proxy/" + opts.Version}
	p.metrics = metrics.New(p.state)
	p.findings = findings.Findings{State: p.state, Log: opts.Log}
	p.health = health.Monitor{State: p.state, Answered: p.metrics.Lag, Changed: p.changed}
	p.load = load.Meter{State: p.state}
	p.relay = relay.New(pod.PodUID, p.state.Notify)
	p.fence = fence.Fence{State: p.state, Refused: p.findings.NoteRefusal}
	p.lock = lock.Mapper{State: p.state, Namespace: pod.PodNamespace, Unlisted: p.findings.NoteUnlistedLock}
	leases := p.client.Of(election.Lease)
	keeper := &hold.Keeper{Namespace: pod.PodNamespace, Leases: leases, Wake: p.watches.Wake, Changed: p.state.Notify}
	p.traffic = traffic.Traffic{PodUID: pod.PodUID, Faults: fault.New(pod.PodNamespace), Holds: keeper, Prompts: &p.objects.Prompts, Limits: limit.New(limit.Options{
		Namespace: pod.PodNamespace, Pod: rules.PodID{Name: pod.PodName, UID: pod.PodUID}, Changed: p.state.Notify, Screen: p.fence.Screen,
		Leases: leases, Holds: keeper, Wake: p.watches.Wake,
	})}
	if opts.EgressAddr != "" {
		p.traffic.Egress = egress.New(egress.Options{
			CA: opts.Trust.CA, Roots: opts.Trust.EgressRoots, Stages: []request.Stage{p.traffic.Faults.Stage, p.traffic.Limits.Stage}, Log: opts.Log,
			Inherited: httpproxy.Config{HTTPProxy: pod.HTTPProxy, HTTPSProxy: pod.HTTPSProxy, NoProxy: pod.NoProxy},
		})
	}
	p.Server, err = server.Listen(pod, opts.Addresses, opts.Trust, opts.Log)
	return p, err
}

// changed takes an edit or a deletion that is delivered to the operator.
func (p *Proxy) changed(resource schema.GroupResource, object *observe.Object) {
	if p.objects.Prompts.Changed(resource, object); object.Event == watch.Deleted {
		p.traffic.Holds.Deleted(resource, object.Namespace, object.Name)
	}
}

// local is what commands read through pods/portforward.
func (p *Proxy) local() http.Handler {
	paths := http.NewServeMux()
	paths.Handle("GET "+holds.Path, &p.traffic)
	paths.HandleFunc("GET "+journal.RecentPath, p.journal.ServeRecent)
	paths.HandleFunc("GET "+journal.TapPath, p.journal.ServeTap)
	return paths
}

func (p *Proxy) view(namespaces func(context.Context) *ledger.Namespaces) request.Stage {
	return (&view.Filter{State: p.state, Keys: &p.objects.Keys, Namespaces: namespaces, Filtered: p.metrics.Filtered}).Stage
}

func (p *Proxy) cacheFilter(filters rules.Filters) request.Stage {
	return (&cachefilter.Filter{Filters: filters, Selected: p.metrics.Selected, Stripped: p.metrics.Stripped, Hides: p.findings.NoteHidden}).Stage
}

func (p *Proxy) controlLoop() *control.Loop {
	return control.New(control.Options{
		PodUID: p.opts.Pod.PodUID, Version: p.opts.Version,
		Client: p.client, State: p.state, Metrics: p.metrics, Log: p.opts.Log,
		Apply: func(stored *ledger.Ledger) error {
			if entry := stored.Pods[p.opts.Pod.PodUID]; entry != nil {
				p.health.Check(entry.Check, entry.CheckCondition, stored.Excused(entry))
			}
			p.relay.Apply(stored)
			return p.traffic.Apply(stored)
		},
		Reporters: []func(*ledger.Report){
			p.findings.Report, p.health.Report, p.traffic.Report, p.journal.Report, p.relay.Report, func(r *ledger.Report) { r.Load = p.load.Report(time.Now()) },
		},
		Release: func(ctx context.Context) error { return p.lock.Release(ctx, p.client) },
	})
}

func (p *Proxy) serve(ctx context.Context, chain http.RoundTripper, local http.Handler, ready <-chan struct{}) error {
	return p.Serve(ctx, server.Handlers{
		API: front.New(chain, p.opts.Log), Local: local, Metrics: p.metrics.Handler(p.traffic.Collect, p.journal.Collect),
		Egress: p.traffic.Egress.Serve, Relay: p.relay.Run, Ready: ready,
		Untrusted: func() {
			p.metrics.RejectedHandshakes.Inc()
			p.findings.NoteProblem(server.UntrustedProblem)
		},
	})
}

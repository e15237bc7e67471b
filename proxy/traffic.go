package proxy

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net"
	"slices"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"go.uber.org/zap"
	"golang.org/x/net/http/httpproxy"
	"golang.org/x/sync/errgroup"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"

	"ctrlmesh.dev/ctrlmesh/certs"
	"ctrlmesh.dev/ctrlmesh/internal/election"
	"ctrlmesh.dev/ctrlmesh/internal/ledger"
	"ctrlmesh.dev/ctrlmesh/internal/podspec"
	"ctrlmesh.dev/ctrlmesh/internal/rules"
	"ctrlmesh.dev/ctrlmesh/proxy/internal/egress"
	"ctrlmesh.dev/ctrlmesh/proxy/internal/fault"
	"ctrlmesh.dev/ctrlmesh/proxy/internal/limit"
	"ctrlmesh.dev/ctrlmesh/proxy/internal/request"
)

const (
	// countsEvery is how often changed counts are acknowledged. Each acknowledgement is a write to the cluster.
	countsEvery = 10 * time.Second
	// maxCounted and maxTripped keep an acknowledgement within the 256 KiB that annotations may take, since handovers
	// depend on it too. The metrics have every rule.
	maxCounted, maxTripped = 1000, 16
)

// trafficEnv is what the fault, limit and egress stages get from the rest of the proxy.
type trafficEnv struct {
	Log            *zap.Logger
	Namespace, Pod string
	PodUID         types.UID
	Runtime        podspec.Runtime
	// Client acts as the pod's service account, goes straight to the apiserver, and has no rate limit.
	Client   dynamic.Interface
	CA       *certs.CA
	Trust    certs.Trust
	Registry prometheus.Registerer
	// EgressAddr is where to listen for outbound calls, or "" if the pod has no egress.
	EgressAddr string
	// Changed asks for a new acknowledgement. It never blocks.
	Changed func()
}

// traffic holds the stages that breakers and faults configure.
type traffic struct {
	env    trafficEnv
	faults *fault.Injector
	limits *limit.Limiter
	// egress and its listener are nil in a pod without egress.
	egress   *egress.Server
	listener net.Listener

	mu         sync.Mutex
	breakers   []rules.Breaker
	injections []rules.Injection
	sources    map[string]rules.SourceAck
}

func newTraffic(env trafficEnv) (*traffic, error) {
	t := &traffic{env: env, faults: fault.New(env.Namespace), limits: limit.New(limit.Options{
		Namespace: env.Namespace, Pod: rules.PodID{Name: env.Pod, UID: string(env.PodUID)}, Leases: env.Client.Resource(election.Lease.Resource()).Namespace(env.Namespace), Changed: env.Changed,
	})}
	if err := env.Registry.Register(trafficMetrics{t}); err != nil || env.EgressAddr == "" {
		return t, err
	}
	t.egress = egress.New(egress.Options{
		CA: env.CA, Roots: env.Trust.EgressRoots, Stages: []request.Stage{t.faults.Stage, t.limits.Stage}, Log: env.Log,
		Inherited: httpproxy.Config{HTTPProxy: env.Runtime.HTTPProxy, HTTPSProxy: env.Runtime.HTTPSProxy, NoProxy: env.Runtime.NoProxy},
	})
	var err error
	if t.listener, err = net.Listen("tcp", env.EgressAddr); err != nil {
		return nil, fmt.Errorf("listen for outbound calls: %w", err)
	}
	return t, nil
}

// EgressAddr is where a pod with egress sends its outbound calls.
func (p *Proxy) EgressAddr() string { return p.traffic.listener.Addr().String() }

// Run does the stages' background work until ctx ends. Outbound calls wait until ready is closed.
func (t *traffic) Run(ctx context.Context, ready <-chan struct{}) error {
	group, ctx := errgroup.WithContext(ctx)
	if t.egress != nil {
		group.Go(func() error {
			select {
			case <-ready:
				return t.egress.Serve(ctx, t.listener)
			case <-ctx.Done():
				return t.listener.Close()
			}
		})
	}
	for ticks := time.Tick(countsEvery); ; {
		select {
		case <-ticks:
			t.env.Changed() // An acknowledgement that says nothing new is not written.
		case <-ctx.Done():
			return group.Wait()
		}
	}
}

// Apply takes a new ledger. An object that this release cannot read keeps the version in force, and is named in the error.
func (t *traffic) Apply(stored *ledger.Ledger) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	// A ledger that does not know this pod yet, or any more, says nothing about its limits.
	uid := string(t.env.PodUID)
	if stored.Pods[uid] == nil || len(stored.Traffic.Pods) > 0 && !slices.Contains(stored.Traffic.Pods, uid) {
		return nil
	}
	breakers, injections := stored.Traffic.For(uid)
	sources := map[string]rules.SourceAck{}
	breakers, breakersErr := readable(breakers, t.breakers, sources, "CircuitBreaker",
		func(b *rules.Breaker) *rules.Source { return &b.Source }, (*rules.Breaker).Check)
	injections, injectionsErr := readable(injections, t.injections, sources, "FaultInjection",
		func(i *rules.Injection) *rules.Source { return &i.Source }, (*rules.Injection).Check)

	if !maps.EqualFunc(sources, t.sources, func(a, b rules.SourceAck) bool { return a.Version == b.Version && a.Unreadable == b.Unreadable }) {
		t.limits.Set(breakers)
		t.faults.Set(injections)
		if t.egress != nil {
			t.egress.Set(breakers, injections)
		}
		t.breakers, t.injections, t.sources = breakers, injections, sources
		t.noteUncovered()
		t.env.Changed()
	}
	return errors.Join(breakersErr, injectionsErr)
}

// readable returns the entries to put in force, and notes their versions in acks.
func readable[T rules.Breaker | rules.Injection](
	offered, inForce []T, acks map[string]rules.SourceAck, kind string, source func(*T) *rules.Source, check func(*T) error,
) (usable []T, err error) {
	for _, entry := range offered {
		s, problem := source(&entry), check(&entry)
		if s.Protocol > ledger.CurrentProtocol {
			problem = errors.New("it needs a newer sidecar")
		}
		if problem == nil {
			usable, acks[s.UID] = append(usable, entry), rules.SourceAck{Version: s.Version()}
			continue
		}
		err = errors.Join(err, fmt.Errorf("%s %s: %w", kind, s.Name, problem))
		ack := rules.SourceAck{Unreadable: problem.Error()}
		if i := slices.IndexFunc(inForce, func(old T) bool { return source(&old).UID == s.UID }); i >= 0 {
			usable, ack.Version = append(usable, inForce[i]), source(&inForce[i]).Version()
		}
		acks[s.UID] = ack
	}
	return usable, err
}

// noteUncovered marks the objects that have an http entry which can never match in this pod.
func (t *traffic) noteUncovered() {
	note := func(uid string, entries []rules.HTTPMatch) {
		ack := t.sources[uid]
		for i := 0; i < len(entries) && ack.Uncovered == ""; i++ {
			if t.egress == nil {
				ack.Uncovered = fmt.Sprintf(`its outbound calls do not pass the proxy: add %s: "true" to its template`, podspec.Egress)
			} else {
				ack.Uncovered = t.egress.Bypassed(entries[i])
			}
		}
		t.sources[uid] = ack
	}
	for _, b := range t.breakers {
		for _, rule := range b.Rules {
			note(b.UID, rule.Match.HTTP)
		}
	}
	for _, i := range t.injections {
		for _, f := range i.Faults {
			note(i.UID, f.Match.HTTP)
		}
	}
}

// Report adds to an acknowledgement.
func (t *traffic) Report(ack *ledger.Ack) {
	t.mu.Lock()
	defer t.mu.Unlock()
	report := rules.TrafficAck{Sources: maps.Clone(t.sources)}
	counted := 0
	count := func(uid, name string, counts rules.RuleAck) {
		if counts.Matched == 0 || counted == maxCounted {
			return
		}
		counted++
		source := report.Sources[uid]
		if source.Rules == nil {
			source.Rules = map[string]rules.RuleAck{}
		}
		source.Rules[name] = counts
		report.Sources[uid] = source
	}
	for _, s := range t.limits.Statuses() {
		count(s.Breaker.UID, s.Rule.Name, s.Counts)
		if s.OpenedHere && len(report.Tripped) < maxTripped {
			report.Tripped = append(report.Tripped, s.Breaker.Name+"/"+s.Rule.Name)
		}
	}
	for uid, source := range report.Sources {
		source.Spent = t.limits.Spent(uid)
		report.Sources[uid] = source
	}
	for _, s := range t.faults.Statuses() {
		count(s.Injection.UID, s.Fault.Name, s.Counts)
	}
	ack.Traffic = report
}

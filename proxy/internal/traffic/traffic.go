// Package traffic puts the ledger's circuit breakers and faults in force, and reports on them.
package traffic

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"sync"

	"ctrlmesh.dev/ctrlmesh/internal/holds"
	"ctrlmesh.dev/ctrlmesh/internal/ledger"
	"ctrlmesh.dev/ctrlmesh/internal/podspec"
	"ctrlmesh.dev/ctrlmesh/internal/rules"
	"ctrlmesh.dev/ctrlmesh/proxy/internal/egress"
	"ctrlmesh.dev/ctrlmesh/proxy/internal/fault"
	"ctrlmesh.dev/ctrlmesh/proxy/internal/hold"
	"ctrlmesh.dev/ctrlmesh/proxy/internal/limit"
	"ctrlmesh.dev/ctrlmesh/proxy/internal/prompt"
)

// These numbers of rules keep a report within the 256 KiB that annotations may take, since the acknowledgement shares
// them. The metrics have every rule.
const maxCounted, maxTripped, maxWithRefusals = 1000, 16, 16

// Traffic holds the stages that breakers and faults configure.
type Traffic struct {
	PodUID string
	Faults *fault.Injector
	Limits *limit.Limiter
	Holds  *hold.Keeper
	// Prompts is switched on while a rule needs it.
	Prompts *prompt.Tracker
	// Egress is nil in a pod without egress.
	Egress *egress.Server

	mu         sync.Mutex
	breakers   []rules.Breaker
	injections []rules.Injection
	sources    map[string]rules.SourceAck
}

// Apply takes a new ledger. An object that this release cannot read keeps the version in force, and is named in the error.
func (t *Traffic) Apply(stored *ledger.Ledger) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	// A ledger that does not know this pod yet, or any more, says nothing about its limits.
	uid := t.PodUID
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
		t.Prompts.On.Store(needPrompts(breakers, injections))
		t.Holds.Set(breakers, stored.Traffic.RevisionOf(uid))
		t.Limits.Set(breakers)
		t.Faults.Set(injections)
		if t.Egress != nil {
			t.Egress.Set(breakers, injections)
		}
		t.breakers, t.injections, t.sources = breakers, injections, sources
		t.noteUncovered()
	}
	return errors.Join(breakersErr, injectionsErr)
}

func needPrompts(breakers []rules.Breaker, injections []rules.Injection) bool {
	return slices.ContainsFunc(breakers, func(b rules.Breaker) bool {
		return slices.ContainsFunc(b.Rules, func(r rules.BreakerRule) bool { return r.Match.Unprompted || r.Action == rules.Hold })
	}) || slices.ContainsFunc(injections, func(i rules.Injection) bool {
		return slices.ContainsFunc(i.Faults, func(f rules.Fault) bool { return f.Match.Unprompted })
	})
}

// ServeHTTP lists all held owners.
func (t *Traffic) ServeHTTP(w http.ResponseWriter, _ *http.Request) {
	_ = json.NewEncoder(w).Encode(t.Holds.Entries()) // A client that has gone needs no answer.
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
func (t *Traffic) noteUncovered() {
	note := func(uid string, entries []rules.HTTPMatch) {
		ack := t.sources[uid]
		for i := 0; i < len(entries) && ack.Uncovered == ""; i++ {
			if t.Egress == nil {
				ack.Uncovered = fmt.Sprintf(`its outbound calls do not pass the proxy: add %s: "true" to its template`, podspec.Egress)
			} else {
				ack.Uncovered = t.Egress.Bypassed(entries[i])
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

// Report fills in what the rules have done.
func (t *Traffic) Report(whole *ledger.Report) {
	t.mu.Lock()
	defer t.mu.Unlock()
	held := t.Holds.Entries()
	report := rules.TrafficAck{Sources: maps.Clone(t.sources), Holds: held[:min(len(held), holds.MaxReported)]}
	counted, withRefusals := 0, 0
	count := func(uid, name string, counts rules.RuleAck) {
		if counts.Matched == 0 || counted == maxCounted {
			return
		}
		if counted++; counts.LastRefused != nil {
			withRefusals++
		}
		if withRefusals > maxWithRefusals {
			counts.LastRefused = nil
		}
		source := report.Sources[uid]
		if source.Rules == nil {
			source.Rules = map[string]rules.RuleAck{}
		}
		source.Rules[name] = counts
		report.Sources[uid] = source
	}
	for _, s := range t.Limits.Statuses() {
		count(s.Breaker.UID, s.Rule.Name, s.Counts)
		if s.OpenedHere && len(report.Tripped) < maxTripped {
			report.Tripped = append(report.Tripped, s.Breaker.Name+"/"+s.Rule.Name)
		}
	}
	for uid, source := range report.Sources {
		source.Spent = t.Limits.Spent(uid)
		report.Sources[uid] = source
	}
	for _, s := range t.Faults.Statuses() {
		count(s.Injection.UID, s.Fault.Name, s.Counts)
	}
	whole.Traffic = report
}

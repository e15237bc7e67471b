// Package rules holds circuit breakers and faults in the form in which the ledger carries them to the proxies.
package rules

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/labels"
)

// MaxTrafficBytes is the share of the ledger that circuit breakers and faults may take.
const MaxTrafficBytes = 512 << 10

// Traffic holds a namespace's circuit breakers and faults, each in order of name.
type Traffic struct {
	// Pods are the UIDs that Source.Pods point into.
	Pods       []string    `json:"pods,omitempty"`
	Breakers   []Breaker   `json:"breakers,omitempty"`
	Injections []Injection `json:"injections,omitempty"`
}

// For returns what applies to one pod.
func (t *Traffic) For(podUID string) (breakers []Breaker, injections []Injection) {
	pod := slices.Index(t.Pods, podUID)
	for _, b := range t.Breakers {
		if b.selects(pod) {
			breakers = append(breakers, b)
		}
	}
	for _, i := range t.Injections {
		if i.selects(pod) {
			injections = append(injections, i)
		}
	}
	return breakers, injections
}

// Source names the object that some rules come from, and the pods that it selects.
type Source struct {
	Name       string `json:"name"`
	UID        string `json:"uid"`
	Generation int64  `json:"generation"`
	// Round changes with each reset of a breaker.
	Round    string `json:"round,omitempty"`
	Selector string `json:"selector,omitempty"`
	Pods     []int  `json:"pods,omitempty"`
	// Protocol is the ledger.Protocol below which a proxy would misread the rules.
	Protocol int `json:"protocol,omitempty"`
}

func (s *Source) selects(pod int) bool { return slices.Contains(s.Pods, pod) }

// Version is what a proxy acknowledges. It changes whenever the rules do.
func (s *Source) Version() string { return fmt.Sprintf("%d/%s", s.Generation, s.Round) }

// Match selects the requests that fit any of its entries.
type Match struct {
	Resources []ResourceMatch `json:"resources,omitempty"`
	HTTP      []HTTPMatch     `json:"http,omitempty"`
}

// ResourceMatch selects calls to the apiserver. Every value is a glob, and an empty list means any.
type ResourceMatch struct {
	Groups     []string `json:"groups,omitempty"`
	Resources  []string `json:"resources,omitempty"`
	Verbs      []string `json:"verbs,omitempty"`
	Namespaces []string `json:"namespaces,omitempty"`
	Names      []string `json:"names,omitempty"`
	// ObjectSelector is a label selector, or "".
	ObjectSelector string `json:"objectSelector,omitempty"`
	// ClusterScoped means that the cluster has all of the resources and none is namespaced, so that deleting a
	// Namespace deletes none of their objects.
	ClusterScoped bool `json:"clusterScoped,omitempty"`
}

// HTTPMatch selects outbound calls. ParseURLPattern reads its URL.
type HTTPMatch struct {
	URL     string   `json:"url"`
	Methods []string `json:"methods,omitempty"`
}

func (m *Match) check() error {
	for _, entry := range m.Resources {
		if _, err := labels.Parse(entry.ObjectSelector); err != nil {
			return fmt.Errorf("its objectSelector: %w", err)
		}
	}
	for _, entry := range m.HTTP {
		if _, err := ParseURLPattern(entry.URL); err != nil {
			return fmt.Errorf("the URL %q %w", entry.URL, err)
		}
	}
	return nil
}

// Action is what a breaker's rule does.
type Action string

// The actions.
const (
	Trip     Action = "Trip"
	Throttle Action = "Throttle"
	Deny     Action = "Deny"
	Allow    Action = "Allow"
)

// Breaker is a CircuitBreaker with its defaults filled in.
type Breaker struct {
	Source
	Audit bool          `json:"audit,omitempty"`
	Rules []BreakerRule `json:"rules"`
}

// BreakerRule is one limit.
type BreakerRule struct {
	Name   string `json:"name"`
	Match  Match  `json:"match"`
	Action Action `json:"action"`
	Rate   Rate   `json:"rate,omitzero"`
	// Shared means that the budget is kept in the breaker's Lease, for all pods.
	Shared       bool          `json:"shared,omitempty"`
	RecoverAfter time.Duration `json:"recoverAfter,omitempty"`
}

// Check returns an error if this release cannot enforce the breaker as it is meant.
func (b *Breaker) Check() error {
	for i := range b.Rules {
		if err := b.Rules[i].check(); err != nil {
			return fmt.Errorf("rule %q: %w", b.Rules[i].Name, err)
		}
	}
	return nil
}

func (r *BreakerRule) check() error {
	switch r.Action {
	case Allow, Deny:
	case Trip, Throttle:
		if r.Rate.Requests < 1 || r.Rate.Burst < 1 || r.Rate.Interval <= 0 {
			return errors.New("its rate is missing or not above zero")
		}
	default:
		return fmt.Errorf("this release does not know the action %q", r.Action)
	}
	return r.Match.check()
}

// FaultEffect is what a fault does.
type FaultEffect string

// The effects.
const (
	Abort        FaultEffect = "abort"
	Delay        FaultEffect = "delay"
	DropResponse FaultEffect = "dropResponse"
	WatchLag     FaultEffect = "watchLag"
	WatchExpiry  FaultEffect = "watchExpiry"
)

// Injection is a FaultInjection.
type Injection struct {
	Source
	Until  time.Time `json:"until"`
	Faults []Fault   `json:"faults"`
}

// Fault is one effect on a share of some requests.
type Fault struct {
	Name    string      `json:"name"`
	Match   Match       `json:"match"`
	Percent int         `json:"percent"`
	Effect  FaultEffect `json:"effect"`
	// Status goes with Abort; Duration with Delay, WatchLag and WatchExpiry.
	Status   int           `json:"status,omitempty"`
	Duration time.Duration `json:"duration,omitempty"`
}

// Check returns an error if this release cannot inject the faults as they are meant.
func (i *Injection) Check() error {
	for n := range i.Faults {
		if err := i.Faults[n].check(); err != nil {
			return fmt.Errorf("fault %q: %w", i.Faults[n].Name, err)
		}
	}
	return nil
}

func (f *Fault) check() error {
	switch f.Effect {
	case Delay, DropResponse, WatchLag, WatchExpiry:
	case Abort:
		if f.Status < 400 || f.Status > 599 {
			return fmt.Errorf("%d is not an error status", f.Status)
		}
	default:
		return fmt.Errorf("this release does not know the effect %q", f.Effect)
	}
	return f.Match.check()
}

// TrafficAck is a proxy's report on circuit breakers and faults.
type TrafficAck struct {
	// Tripped names the breaker rules that this pod's own requests opened or, in Audit mode, would have, as
	// "BREAKER/RULE", while they stay open. A rollout halts on it.
	Tripped []string `json:"tripped,omitempty"`
	// Sources has an entry, by UID, for each object that selects the pod.
	Sources map[string]SourceAck `json:"sources,omitempty"`
}

// SourceAck reports on one CircuitBreaker or FaultInjection.
type SourceAck struct {
	// Version is the Source.Version in force, if any is.
	Version string `json:"version,omitempty"`
	// Unreadable says why the ledger's version is not.
	Unreadable string `json:"unreadable,omitempty"`
	// Uncovered says why the calls that an http entry means do not reach the proxy.
	Uncovered string `json:"uncovered,omitempty"`
	// Rules has an entry, by name, for each rule or fault that has matched a request.
	Rules map[string]RuleAck `json:"rules,omitempty"`
	// Spent are the latest requests of this pod that spent a Trip budget.
	Spent []Spend `json:"spent,omitempty"`
}

// RuleAck counts what a rule or fault has done since the proxy got it.
type RuleAck struct {
	Matched  int64 `json:"matched,omitempty"`
	Delayed  int64 `json:"delayed,omitempty"`
	Refused  int64 `json:"refused,omitempty"`
	Injected int64 `json:"injected,omitempty"`
	// OpenedAt is set while a Trip rule with a budget of the pod's own is open.
	OpenedAt time.Time `json:"openedAt,omitzero"`
}

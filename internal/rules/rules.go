// Package rules holds circuit breakers and faults in the form in which the ledger carries them to the proxies.
package rules

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"ctrlmesh.dev/ctrlmesh/internal/holds"
)

// MaxTrafficBytes is the share of the ledger that circuit breakers and faults may take.
const MaxTrafficBytes = 512 << 10

// Traffic holds a namespace's circuit breakers and faults, each in order of name.
type Traffic struct {
	// Pods are the UIDs that Source.Pods point into.
	Pods []string `json:"pods,omitempty"`
	// Revisions has each of those pods' holds.Revision, if a rule holds.
	Revisions  []string    `json:"revisions,omitempty"`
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

// RevisionOf returns "" unless a rule holds.
func (t *Traffic) RevisionOf(podUID string) string {
	if pod := slices.Index(t.Pods, podUID); pod >= 0 && pod < len(t.Revisions) {
		return t.Revisions[pod]
	}
	return ""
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
	// Needs says the same to a sidecar of ledger.ProtocolKeys, which sets aside rules that need anything unknown to it. The
	// manager cannot tell a sidecar's protocol before its first acknowledgement.
	Needs []string `json:"needs,omitempty"`
}

func (s *Source) selects(pod int) bool { return slices.Contains(s.Pods, pod) }

// Version is what a proxy acknowledges. It changes whenever the rules do.
func (s *Source) Version() string { return fmt.Sprintf("%d/%s", s.Generation, s.Round) }

// Action is what a breaker's rule does.
type Action string

// The actions.
const (
	Trip     Action = "Trip"
	Throttle Action = "Throttle"
	Deny     Action = "Deny"
	Allow    Action = "Allow"
	Hold     Action = "Hold"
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
	Shared bool `json:"shared,omitempty"`
	// PerObject means that a pod keeps a budget for each object.
	PerObject    bool          `json:"perObject,omitempty"`
	RecoverAfter time.Duration `json:"recoverAfter,omitempty"`
	// Release and Windows go with Hold.
	Release holds.Policy `json:"release,omitzero"`
	Windows []Window     `json:"windows,omitempty"`
}

// Window is the stored form of the API's.
type Window struct {
	Schedule string        `json:"schedule"`
	Duration time.Duration `json:"duration"`
	TimeZone string        `json:"timeZone,omitempty"`
}

// Holds reports whether the breaker has a Hold rule.
func (b *Breaker) Holds() bool {
	return slices.ContainsFunc(b.Rules, func(rule BreakerRule) bool { return rule.Action == Hold })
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
	case Allow, Deny, Hold:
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

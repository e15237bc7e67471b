package rules

import (
	"slices"
	"time"

	"ctrlmesh.dev/ctrlmesh/internal/holds"
)

// TrafficAck is a proxy's report on circuit breakers and faults.
type TrafficAck struct {
	// Tripped names the breaker rules that this pod's own requests opened or, in Audit mode, would have, as
	// "BREAKER/RULE", while they stay open. A rollout halts on it.
	Tripped []string `json:"tripped,omitempty"`
	// Sources has an entry, by UID, for each object that selects the pod.
	Sources map[string]SourceAck `json:"sources,omitempty"`
	// Holds are the owners that have been held longest.
	Holds []holds.Entry `json:"holds,omitempty"`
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
	// Held counts the owners that a Hold rule holds now.
	Held        int       `json:"held,omitempty"`
	LastRefused []Refusal `json:"lastRefused,omitempty"`
}

// Refusal is the stored form of the API's RefusedRequest.
type Refusal struct {
	Time      time.Time `json:"time"`
	Verb      string    `json:"verb"`
	Resource  string    `json:"resource"`
	Namespace string    `json:"namespace,omitempty"`
	Name      string    `json:"name,omitempty"`
}

// LatestRefusals returns the last refusal of each of the last five objects, oldest first.
func LatestRefusals(lists ...[]Refusal) (latest []Refusal) {
	all := slices.Concat(lists...)
	slices.SortStableFunc(all, func(a, b Refusal) int { return a.Time.Compare(b.Time) })
	for _, r := range slices.Backward(all) {
		known := slices.ContainsFunc(latest, func(l Refusal) bool {
			return l.Resource == r.Resource && l.Namespace == r.Namespace && l.Name == r.Name
		})
		if !known && len(latest) < 5 {
			latest = slices.Insert(latest, 0, r)
		}
	}
	return latest
}

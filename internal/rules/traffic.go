package rules

// Traffic holds a namespace's circuit breakers and faults.
type Traffic struct{}

// TrafficAck is a proxy's report on them.
type TrafficAck struct {
	// Tripped names the breaker rules that this pod's own requests opened or would have, as "BREAKER/RULE", while they
	// stay open. A rollout halts on it.
	Tripped []string `json:"tripped,omitempty"`
}

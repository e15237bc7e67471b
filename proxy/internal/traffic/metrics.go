package traffic

import (
	"ctrlmesh.dev/ctrlmesh/internal/rules"
	"ctrlmesh.dev/ctrlmesh/proxy/internal/metrics"
)

var (
	ruleLabels = []string{"breaker", "rule", "mode"}
	matched    = metrics.Declare("ctrlmesh_proxy_breaker_matched_total", "Requests that a breaker's rule matched.", ruleLabels...)
	throttled  = metrics.Declare("ctrlmesh_proxy_throttled_requests_total", "Requests that a Throttle rule delayed, or in Audit mode would have.", ruleLabels...)
	refused    = metrics.Declare("ctrlmesh_proxy_refused_requests_total", "Requests that a breaker's rule refused, or in Audit mode would have.", ruleLabels...)
	open       = metrics.Declare("ctrlmesh_proxy_breaker_open", "1 while this pod knows a Trip rule to be open.", ruleLabels...)
	held       = metrics.Declare("ctrlmesh_proxy_held_owners", "Owners whose writes a Hold rule holds, or in Audit mode would have.", ruleLabels...)
	waiting    = metrics.Declare("ctrlmesh_proxy_waiting_requests", "Requests that Throttle rules hold now.")
	faulted    = metrics.Declare("ctrlmesh_proxy_faulted_requests_total", "Requests that a fault hit.", "injection", "fault", "effect")
)

// Collect adds the series of the rules and faults that are in force.
func (t *Traffic) Collect(into *metrics.Set) {
	waiting.Gauge(into).Set(float64(t.Limits.Waiting()))
	for _, s := range t.Limits.Statuses() {
		mode := "Enforce"
		if s.Breaker.Audit {
			mode = "Audit"
		}
		rule := []string{s.Breaker.Name, s.Rule.Name, mode}
		matched.Counter(into, rule...).AddInt64(s.Counts.Matched)
		if s.Rule.Action != rules.Allow {
			refused.Counter(into, rule...).AddInt64(s.Counts.Refused)
		}
		switch {
		case s.Rule.Action == rules.Throttle:
			throttled.Counter(into, rule...).AddInt64(s.Counts.Delayed)
		case s.Rule.Action == rules.Hold:
			held.Gauge(into, rule...).Set(float64(s.Counts.Held))
		case s.Open:
			open.Gauge(into, rule...).Set(1)
		case s.Rule.Action == rules.Trip:
			open.Gauge(into, rule...).Set(0)
		}
	}
	for _, s := range t.Faults.Statuses() {
		faulted.Counter(into, s.Injection.Name, s.Fault.Name, string(s.Fault.Effect)).AddInt64(s.Counts.Injected)
	}
}

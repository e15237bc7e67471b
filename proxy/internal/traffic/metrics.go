package traffic

import (
	"github.com/prometheus/client_golang/prometheus"

	"ctrlmesh.dev/ctrlmesh/internal/rules"
)

var (
	ruleLabels    = []string{"breaker", "rule", "mode"}
	matchedDesc   = prometheus.NewDesc("ctrlmesh_proxy_breaker_matched_total", "Requests that a breaker's rule matched.", ruleLabels, nil)
	throttledDesc = prometheus.NewDesc("ctrlmesh_proxy_throttled_requests_total", "Requests that a Throttle rule delayed, or in Audit mode would have.", ruleLabels, nil)
	refusedDesc   = prometheus.NewDesc("ctrlmesh_proxy_refused_requests_total", "Requests that a breaker's rule refused, or in Audit mode would have.", ruleLabels, nil)
	openDesc      = prometheus.NewDesc("ctrlmesh_proxy_breaker_open", "1 while this pod knows a Trip rule to be open.", ruleLabels, nil)
	heldDesc      = prometheus.NewDesc("ctrlmesh_proxy_held_owners", "Owners whose writes a Hold rule holds, or in Audit mode would have.", ruleLabels, nil)
	waitingDesc   = prometheus.NewDesc("ctrlmesh_proxy_waiting_requests", "Requests that Throttle rules hold now.", nil, nil)
	faultedDesc   = prometheus.NewDesc("ctrlmesh_proxy_faulted_requests_total", "Requests that a fault hit.", []string{"injection", "fault", "effect"}, nil)
)

// Describe implements prometheus.Collector.
func (*Traffic) Describe(descs chan<- *prometheus.Desc) {
	for _, desc := range []*prometheus.Desc{matchedDesc, throttledDesc, refusedDesc, openDesc, heldDesc, waitingDesc, faultedDesc} {
		descs <- desc
	}
}

// Collect reads the stages at each scrape, so that a rule's series end with the rule.
func (t *Traffic) Collect(metrics chan<- prometheus.Metric) {
	metrics <- prometheus.MustNewConstMetric(waitingDesc, prometheus.GaugeValue, float64(t.Limits.Waiting()))
	for _, s := range t.Limits.Statuses() {
		mode := "Enforce"
		if s.Breaker.Audit {
			mode = "Audit"
		}
		send := func(desc *prometheus.Desc, kind prometheus.ValueType, value int64) {
			metrics <- prometheus.MustNewConstMetric(desc, kind, float64(value), s.Breaker.Name, s.Rule.Name, mode)
		}
		send(matchedDesc, prometheus.CounterValue, s.Counts.Matched)
		if s.Rule.Action != rules.Allow {
			send(refusedDesc, prometheus.CounterValue, s.Counts.Refused)
		}
		switch {
		case s.Rule.Action == rules.Throttle:
			send(throttledDesc, prometheus.CounterValue, s.Counts.Delayed)
		case s.Rule.Action == rules.Hold:
			send(heldDesc, prometheus.GaugeValue, int64(s.Counts.Held))
		case s.Open:
			send(openDesc, prometheus.GaugeValue, 1)
		case s.Rule.Action == rules.Trip:
			send(openDesc, prometheus.GaugeValue, 0)
		}
	}
	for _, s := range t.Faults.Statuses() {
		metrics <- prometheus.MustNewConstMetric(faultedDesc, prometheus.CounterValue, float64(s.Counts.Injected), s.Injection.Name, s.Fault.Name, string(s.Fault.Effect))
	}
}

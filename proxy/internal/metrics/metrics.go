// Package metrics holds the proxy's Prometheus series. No label takes unbounded values from a request.
package metrics

import (
	"net/http"
	"strconv"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"ctrlmesh.dev/ctrlmesh/proxy/internal/observe"
	"ctrlmesh.dev/ctrlmesh/proxy/internal/request"
)

const (
	// MaxResources bounds the values of the labels group and resource together. Further ones count as Other.
	MaxResources = 200
	// Other stands for any value beyond a label's bounds.
	Other = "other"
)

// Metrics are the series of one proxy.
type Metrics struct {
	// RulesValid is 0 while the latest rules cannot be read.
	RulesValid prometheus.Gauge
	// AckFailures counts failed writes of the proxy's Lease.
	AckFailures prometheus.Counter
	// RejectedHandshakes counts clients that refused the pod's certificate.
	RejectedHandshakes prometheus.Counter

	requests, unchanged, filtered, fenced, selected, stripped *prometheus.CounterVec
	duration, lag                                             *prometheus.HistogramVec
	watches                                                   *prometheus.GaugeVec
	shard                                                     func() string

	mu        sync.Mutex
	resources map[resource]struct{}
	series    map[seriesKey]series
}

type resource struct{ group, name string }

type seriesKey struct {
	resource
	verb, shard string
	code        int
}

type series struct {
	count    prometheus.Counter
	duration prometheus.Observer
}

// Source is what the proxy knows about its pod at the time of asking.
type Source struct {
	// Shard is empty for a pod that is not sharded.
	Shard func() string
	// Leading says whether the pod may write its shard's objects.
	Leading func() bool
}

// New registers the series.
func New(registry prometheus.Registerer, source Source) *Metrics {
	with := promauto.With(registry)
	counter := func(name, help string, labels ...string) *prometheus.CounterVec {
		return with.NewCounterVec(prometheus.CounterOpts{Name: name, Help: help}, labels)
	}
	registry.MustRegister(leadership{source, prometheus.NewDesc("ctrlmesh_proxy_leading",
		"1 if this pod may write its shard's objects, 0 if it is a standby. Absent if it is not sharded.", []string{"shard"}, nil)})
	return &Metrics{
		shard: source.Shard, resources: map[resource]struct{}{}, series: map[seriesKey]series{},
		requests: counter("ctrlmesh_proxy_requests_total",
			"Requests to the apiserver, counted when their answer begins. Code 0 means that there was none.", "verb", "group", "resource", "code", "shard"),
		unchanged: counter("ctrlmesh_proxy_unchanged_writes_total", "Writes that succeeded and changed nothing.", "group", "resource", "shard"),
		duration: with.NewHistogramVec(prometheus.HistogramOpts{
			Name: "ctrlmesh_proxy_request_duration_seconds", Help: "Time until an answer begins, with any throttling and injected delay.",
			Buckets: []float64{.001, .0025, .005, .01, .025, .05, .1, .25, .5, 1, 2.5, 10, 30},
		}, []string{"verb", "shard"}),
		lag: with.NewHistogramVec(prometheus.HistogramOpts{
			Name: "ctrlmesh_proxy_reconcile_lag_seconds", Help: "Time from the event that brings a new object or generation to the leader's next write to it.",
			Buckets: []float64{.01, .05, .1, .25, .5, 1, 2.5, 5, 10, 30, 60, 300, 900},
		}, []string{"group", "resource", "shard"}),
		selected: counter("ctrlmesh_proxy_cache_filter_reads_total",
			"Lists and watches that a CacheFilter's selector was added to, by whether the apiserver accepted it.", "group", "resource", "accepted"),
		stripped: counter("ctrlmesh_proxy_stripped_bytes_total", "Bytes of managed fields that a CacheFilter took out.", "group", "resource"),
		watches: with.NewGaugeVec(prometheus.GaugeOpts{Name: "ctrlmesh_proxy_open_watches", Help: "Watches that are open now."},
			[]string{"group", "resource"}),
		filtered: counter("ctrlmesh_proxy_filtered_objects_total",
			"Objects of other shards that the apiserver sent and the proxy dropped.", "group", "resource"),
		fenced: counter("ctrlmesh_proxy_fenced_requests_total", "Writes refused because this pod does not own the object.", "group", "resource"),
		RulesValid: with.NewGauge(prometheus.GaugeOpts{
			Name: "ctrlmesh_proxy_rules_valid", Help: "1 if the latest rules are in force, 0 if there are none or they cannot be read."}),
		AckFailures: counter("ctrlmesh_proxy_acknowledgement_failures_total", "Failed writes of the proxy's own Lease.").WithLabelValues(),
		RejectedHandshakes: counter("ctrlmesh_proxy_rejected_handshakes_total",
			"Connections whose client refused the pod's certificate.").WithLabelValues(),
	}
}

// Filtered returns the counter of dropped objects for a request's resource.
func (m *Metrics) Filtered(info *request.Info) prometheus.Counter {
	r := m.resourceOf(info)
	return m.filtered.WithLabelValues(r.group, r.name)
}

// Lag records a reconcile's lag.
func (m *Metrics) Lag(name schema.GroupResource, lag time.Duration) {
	r := m.bounded(resource{name.Group, name.Resource})
	m.lag.WithLabelValues(r.group, r.name, m.shard()).Observe(lag.Seconds())
}

// Selected counts a read that a CacheFilter added a selector to.
func (m *Metrics) Selected(info *request.Info, accepted bool) {
	r := m.resourceOf(info)
	m.selected.WithLabelValues(r.group, r.name, strconv.FormatBool(accepted)).Inc()
}

// Stripped returns the counter of stripped bytes for a request's resource.
func (m *Metrics) Stripped(info *request.Info) prometheus.Counter {
	r := m.resourceOf(info)
	return m.stripped.WithLabelValues(r.group, r.name)
}

// Finished implements observe.Observer.
func (m *Metrics) Finished(r *observe.Request) {
	code := r.Code
	if r.WebSocket && code == http.StatusOK {
		code = http.StatusSwitchingProtocols
	}
	if r.RefusedBy == request.ByFence {
		fenced := m.resourceOf(r.Info)
		m.fenced.WithLabelValues(fenced.group, fenced.name).Inc()
	}
	if r.Unchanged {
		written := m.resourceOf(r.Info)
		m.unchanged.WithLabelValues(written.group, written.name, m.shard()).Inc()
	}
	m.count(r.Info, code, r.Took)
}

// Opened implements observe.StreamObserver. It counts the open watches.
func (m *Metrics) Opened(stream *observe.Stream) observe.Follower {
	if !stream.IsWatch() {
		return nil
	}
	r := m.resourceOf(stream.Info)
	open := m.watches.WithLabelValues(r.group, r.name)
	open.Inc()
	return openWatch{open}
}

type openWatch struct{ prometheus.Gauge }

func (openWatch) Delivered(*observe.Object) {}
func (w openWatch) Closed()                 { w.Dec() }

func (m *Metrics) resourceOf(info *request.Info) resource {
	r := resource{info.APIGroup, info.Resource}
	if info.Subresource != "" {
		r.name += "/" + info.Subresource
	}
	return m.bounded(r)
}

func (m *Metrics) bounded(r resource) resource {
	m.mu.Lock()
	defer m.mu.Unlock()
	if _, known := m.resources[r]; known {
		return r
	}
	if len(m.resources) >= MaxResources || !plain(r.group) || !plain(r.name) {
		return resource{Other, Other}
	}
	m.resources[r] = struct{}{}
	return r
}

// plain keeps out what no API could be called, such as invalid UTF-8, on which Prometheus's client panics.
func plain(name string) bool {
	for _, c := range name {
		if c <= ' ' || c > '~' {
			return false
		}
	}
	return len(name) <= 253
}

func verb(info *request.Info) string {
	if info.IsWrite() || info.IsList() || info.IsWatch() || info.Verb == request.Get {
		return info.Verb
	}
	return Other
}

func (m *Metrics) count(info *request.Info, code int, elapsed time.Duration) {
	key := seriesKey{resource: m.resourceOf(info), verb: verb(info), shard: m.shard(), code: code}
	m.mu.Lock()
	s, ok := m.series[key]
	if !ok {
		s = series{
			count:    m.requests.WithLabelValues(key.verb, key.group, key.name, strconv.Itoa(code), key.shard),
			duration: m.duration.WithLabelValues(key.verb, key.shard),
		}
		m.series[key] = s
	}
	m.mu.Unlock()
	s.count.Inc()
	s.duration.Observe(elapsed.Seconds())
}

// leadership is collected afresh each time, so that a pod that changes shards leaves no stale series.
type leadership struct {
	source Source
	desc   *prometheus.Desc
}

func (l leadership) Describe(ch chan<- *prometheus.Desc) { ch <- l.desc }

func (l leadership) Collect(ch chan<- prometheus.Metric) {
	shard, value := l.source.Shard(), 0.0
	if shard == "" {
		return
	}
	if l.source.Leading() {
		value = 1
	}
	ch <- prometheus.MustNewConstMetric(l.desc, prometheus.GaugeValue, value, shard)
}

// Package metrics holds the proxy's Prometheus series. No label takes unbounded values from a request.
package metrics

import (
	"net/http"
	"strconv"
	"sync"
	"time"

	victoria "github.com/VictoriaMetrics/metrics"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"ctrlmesh.dev/ctrlmesh/internal/state"
	"ctrlmesh.dev/ctrlmesh/proxy/internal/observe"
	"ctrlmesh.dev/ctrlmesh/proxy/internal/request"
)

const (
	// MaxResources bounds the values of the labels group and resource together. Further ones count as Other.
	MaxResources = 200
	// Other stands for any value beyond a label's bounds.
	Other = "other"
)

var (
	requests = Declare("ctrlmesh_proxy_requests_total",
		"Requests to the apiserver, counted when their answer begins. Code 0 means that there was none.", "verb", "group", "resource", "code", "shard")
	duration = Declare("ctrlmesh_proxy_request_duration_seconds", "Time until an answer begins, with any throttling and injected delay.", "verb", "shard")
	lag      = Declare("ctrlmesh_proxy_reconcile_lag_seconds",
		"Time from the event that brings a new object or generation to the leader's next write to it.", "group", "resource", "shard")
	selected = Declare("ctrlmesh_proxy_cache_filter_reads_total",
		"Lists and watches that a CacheFilter's selector was added to, by whether the apiserver accepted it.", "group", "resource", "accepted")
	unchanged  = Declare("ctrlmesh_proxy_unchanged_writes_total", "Writes that succeeded and changed nothing.", "group", "resource", "shard")
	stripped   = Declare("ctrlmesh_proxy_stripped_bytes_total", "Bytes of managed fields that a CacheFilter took out.", "group", "resource")
	watches    = Declare("ctrlmesh_proxy_open_watches", "Watches that are open now.", "group", "resource")
	filtered   = Declare("ctrlmesh_proxy_filtered_objects_total", "Objects of other shards that the apiserver sent and the proxy dropped.", "group", "resource")
	fenced     = Declare("ctrlmesh_proxy_fenced_requests_total", "Writes refused because this pod does not own the object.", "group", "resource")
	leading    = Declare("ctrlmesh_proxy_leading", "1 if this pod may write its shard's objects, 0 if it is a standby. Absent if it is not sharded.", "shard")
	rulesValid = Declare("ctrlmesh_proxy_rules_valid", "1 if the latest rules are in force, 0 if there are none or they cannot be read.")
	ackFailed  = Declare("ctrlmesh_proxy_acknowledgement_failures_total", "Failed writes of the proxy's own Lease.")
	rejected   = Declare("ctrlmesh_proxy_rejected_handshakes_total", "Connections whose client refused the pod's certificate.")

	durationBuckets = []float64{.001, .0025, .005, .01, .025, .05, .1, .25, .5, 1, 2.5, 10, 30}
	lagBuckets      = []float64{.01, .05, .1, .25, .5, 1, 2.5, 5, 10, 30, 60, 300, 900}
)

// Metrics are the series of one proxy.
type Metrics struct {
	// RulesValid is 0 while the latest rules cannot be read.
	RulesValid *victoria.Gauge
	// AckFailures counts failed writes of the proxy's Lease.
	AckFailures *Counter
	// RejectedHandshakes counts clients that refused the pod's certificate.
	RejectedHandshakes *Counter

	set *Set
	pod *state.State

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
	count    *Counter
	duration *victoria.PrometheusHistogram
}

// New returns the metrics of a pod that has had no request.
func New(pod *state.State) *Metrics {
	set := victoria.NewSet()
	return &Metrics{
		RulesValid: rulesValid.Gauge(set), AckFailures: ackFailed.Counter(set), RejectedHandshakes: rejected.Counter(set),
		set: set, pod: pod, resources: map[resource]struct{}{}, series: map[seriesKey]series{},
	}
}

// Filtered returns the counter of dropped objects for a request's resource.
func (m *Metrics) Filtered(info *request.Info) *Counter { return m.counter(filtered, info) }

// Stripped returns the counter of stripped bytes for a request's resource.
func (m *Metrics) Stripped(info *request.Info) *Counter { return m.counter(stripped, info) }

// Selected counts a read that a CacheFilter added a selector to.
func (m *Metrics) Selected(info *request.Info, accepted bool) {
	m.counter(selected, info, strconv.FormatBool(accepted)).Inc()
}

// counter takes a family whose first labels are group and resource.
func (m *Metrics) counter(f Family, info *request.Info, more ...string) *Counter {
	r := m.resourceOf(info)
	return f.Counter(m.set, append([]string{r.group, r.name}, more...)...)
}

// Lag records a reconcile's lag.
func (m *Metrics) Lag(name schema.GroupResource, took time.Duration) {
	r := m.bounded(resource{name.Group, name.Resource})
	lag.histogram(m.set, lagBuckets, r.group, r.name, m.pod.Shard()).Update(took.Seconds())
}

// Finished implements observe.Observer.
func (m *Metrics) Finished(r *observe.Request) {
	code := r.Code
	if r.WebSocket && code == http.StatusOK {
		code = http.StatusSwitchingProtocols
	}
	if r.RefusedBy == request.ByFence {
		m.counter(fenced, r.Info).Inc()
	}
	if r.Unchanged {
		m.counter(unchanged, r.Info, m.pod.Shard()).Inc()
	}
	m.count(r.Info, code, r.Took)
}

// Opened implements observe.StreamObserver. It counts the open watches.
func (m *Metrics) Opened(stream *observe.Stream) observe.Follower {
	if !stream.IsWatch() {
		return nil
	}
	r := m.resourceOf(stream.Info)
	open := watches.Gauge(m.set, r.group, r.name)
	open.Inc()
	return openWatch{open}
}

type openWatch struct{ *victoria.Gauge }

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

// plain keeps out what no API could be called, such as invalid UTF-8, for which Prometheus would refuse the whole scrape.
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
	key := seriesKey{resource: m.resourceOf(info), verb: verb(info), shard: m.pod.Shard(), code: code}
	m.mu.Lock()
	s, ok := m.series[key]
	if !ok {
		s = series{
			count:    requests.Counter(m.set, key.verb, key.group, key.name, strconv.Itoa(code), key.shard),
			duration: duration.histogram(m.set, durationBuckets, key.verb, key.shard),
		}
		m.series[key] = s
	}
	m.mu.Unlock()
	s.count.Inc()
	s.duration.Update(elapsed.Seconds())
}

func (m *Metrics) collectLeadership(into *Set) {
	if shard := m.pod.Shard(); shard != "" {
		if gauge := leading.Gauge(into, shard); m.pod.Leading() {
			gauge.Set(1)
		}
	}
}

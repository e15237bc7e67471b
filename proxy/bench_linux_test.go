package proxy_test

import (
	"cmp"
	"flag"
	"fmt"
	"io"
	"math/rand/v2"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"ctrlmesh.dev/ctrlmesh/internal/holds"
	"ctrlmesh.dev/ctrlmesh/internal/ledger"
	"ctrlmesh.dev/ctrlmesh/internal/ownership"
	"ctrlmesh.dev/ctrlmesh/internal/rules"
)

// These benchmarks run the real binary beside its baseline, turn about, and report ratios. Use -benchtime 1x.

var (
	rounds = flag.Int("rounds", 3000, "requests for each side of a latency benchmark")
	soak   = flag.Duration("soak", time.Minute, "how long BenchmarkSoak holds its watches")
)

// With no label, all that a shard does not own has to be dropped by its proxy.
var unlabelledConfigMaps = ownership.Resource{Resource: "configmaps", ByName: true}

// sidecarOf runs shard 0's proxy, under 21 breaker rules that are about other requests.
func (m *mesh) sidecarOf(shards int) *process {
	p := m.newPod(m.granted(layoutOf(shards, noLock, unlabelledConfigMaps), "0"))
	breaker := rules.Breaker{Source: rules.Source{Name: "limits", UID: "limits", Generation: 1, Pods: []int{0}}}
	for i := range 20 {
		breaker.Rules = append(breaker.Rules, rules.BreakerRule{Name: fmt.Sprint("rule-", i), Action: rules.Deny, Match: rules.Match{
			Resources: []rules.ResourceMatch{{Resources: []string{"configmaps"}, Verbs: []string{"get", "patch"}, Namespaces: []string{fmt.Sprint("prod-", i, "-*")}}},
		}})
	}
	breaker.Rules = append(breaker.Rules, rules.BreakerRule{Name: "restarts", Action: rules.Hold, Release: holds.Policy{Concurrent: 1},
		Match: anyCall(rules.Match{Effects: []rules.Effect{rules.Restart}, Unprompted: true})})
	m.edit(func(doc *ledger.Ledger) {
		doc.Traffic = rules.Traffic{Pods: []string{p.uid}, Breakers: []rules.Breaker{breaker}}
	})
	return p.launchSidecar()
}

func (m *mesh) direct() *rest.Config {
	config := env.ConfigFor(m.t, m.ns, "operator")
	config.QPS, config.Host = -1, "https://"+cmp.Or(m.detour, apiserverAddr(m.t))
	return config
}

// settings is text that compresses about as well as a configuration file does.
func settings(seed, size int) string {
	random := rand.New(rand.NewPCG(uint64(seed), 0))
	var text strings.Builder
	for text.Len() < size {
		fmt.Fprintf(&text, "- name: backend-%d\n  url: \"https://svc-%x.example.com:8443/v1\"\n  timeout: %ds\n  retries: %d\n  checksum: %016x\n",
			random.IntN(1000), random.Uint32(), random.IntN(60), random.IntN(5), random.Uint64())
	}
	return text.String()
}

func (m *mesh) addConfigMap(name, data string) error {
	_, err := m.admin.CoreV1().ConfigMaps(m.ns).Create(m.t.Context(), &corev1.ConfigMap{
		ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{"app": "bench"}}, Data: map[string]string{"settings.yaml": data},
	}, metav1.CreateOptions{})
	return err
}

// fill adds ConfigMaps of 10 KB, from one total size to another.
func (m *mesh) fill(fromMB, toMB int) {
	var group errgroup.Group
	group.SetLimit(8)
	for i := fromMB * 100; i < toMB*100; i++ {
		group.Go(func() error { return m.addConfigMap(fmt.Sprint("object-", i), settings(i, 9600)) })
	}
	require.NoError(m.t, group.Wait())
}

var serial atomic.Int64

func (m *mesh) touch(client kubernetes.Interface, name string) error {
	patch := fmt.Appendf(nil, `{"data":{"serial":"%d"}}`, serial.Add(1))
	_, err := client.CoreV1().ConfigMaps(m.ns).Patch(m.t.Context(), name, types.MergePatchType, patch, metav1.PatchOptions{})
	return err
}

// interleave times each side n times, in random order so that none always follows another, and sorts the times.
func interleave(b *testing.B, n, sides int, run func(side int) error) [][]time.Duration {
	times := make([][]time.Duration, sides)
	for range n {
		for _, side := range rand.Perm(sides) {
			start := time.Now()
			err := run(side)
			times[side] = append(times[side], time.Since(start))
			require.NoError(b, err)
		}
	}
	for _, side := range times {
		slices.Sort(side)
	}
	return times
}

func reportRatio(b *testing.B, percentile int, direct, meshed []time.Duration) {
	at := len(direct) * percentile / 100
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(float64(direct[at].Microseconds()), fmt.Sprintf("p%d-direct-µs", percentile))
	b.ReportMetric(float64(meshed[at])/float64(direct[at]), fmt.Sprintf("p%d-ratio", percentile))
}

// BenchmarkSmallRequest reads and patches a ConfigMap of 1 KB through client-go, 3,000 times a side, in random order. Loopback is the
// hardest case, since a network would add the same to both sides. CPU is the process's own, beside a default httputil.ReverseProxy with
// the same TLS.
func BenchmarkSmallRequest(b *testing.B) {
	m, name := newMesh(b), nameIn(0, "small")
	require.NoError(b, m.addConfigMap(name, settings(0, 1000)))
	sidecar, plain := m.sidecarOf(2), m.launchPlainProxy()
	clients := []kubernetes.Interface{kubernetes.NewForConfigOrDie(m.direct()), sidecar.client, plain.client}
	for _, verb := range []string{"GET", "PATCH"} {
		b.Run(verb, func(b *testing.B) {
			run := func(side int) error {
				if verb == "PATCH" {
					return m.touch(clients[side], name)
				}
				_, err := clients[side].CoreV1().ConfigMaps(m.ns).Get(b.Context(), name, metav1.GetOptions{})
				return err
			}
			interleave(b, 100, len(clients), run)
			pair := interleave(b, *rounds, 2, run)
			reportRatio(b, 50, pair[0], pair[1])

			// A third side leaves each of the others with colder caches.
			ours, theirs := sidecar.cpu(), plain.cpu()
			times := interleave(b, *rounds, len(clients), run)
			ours, theirs = sidecar.cpu()-ours, plain.cpu()-theirs
			for side, name := range map[int]string{1: "sidecar", 2: "plain-proxy"} {
				b.ReportMetric(float64(times[side][*rounds/2])/float64(times[0][*rounds/2]), "p50-of-three-"+name+"-ratio")
			}
			b.ReportMetric(float64(ours.Microseconds())/float64(*rounds), "cpu-µs/request")
			b.ReportMetric(float64(ours)/float64(theirs), "cpu-ratio")
		})
	}
}

func (m *mesh) download(client kubernetes.Interface, accept string) (int64, error) {
	body, err := client.CoreV1().RESTClient().Get().Namespace(m.ns).Resource("configmaps").SetHeader("Accept", accept).Stream(m.t.Context())
	if err != nil {
		return 0, err
	}
	defer func() { _ = body.Close() }()
	return io.Copy(io.Discard, body)
}

// BenchmarkList is faster through the sidecar because client-go uses gzip and HTTP/2, which cost more than they save on a fast network.
func BenchmarkList(b *testing.B) { benchmarkList(b, newMesh(b)) }

// BenchmarkSlowList has both sides go over slowLink.
func BenchmarkSlowList(b *testing.B) {
	m := newMesh(b)
	m.detour = slowLink(b, apiserverAddr(b))
	benchmarkList(b, m)
}

// benchmarkList reads 2,000 ConfigMaps of 10 KB until the last byte, 11 times a side. Decoding would add the same to each.
func benchmarkList(b *testing.B, m *mesh) {
	m.fill(0, 20)
	uncompressed := m.direct()
	uncompressed.DisableCompression = true
	clients := []kubernetes.Interface{kubernetes.NewForConfigOrDie(m.direct()), m.sidecarOf(1).client, kubernetes.NewForConfigOrDie(uncompressed)}
	for name, accept := range encodings {
		b.Run(name, func(b *testing.B) {
			const n = 11
			var size int64
			times := interleave(b, n, len(clients), func(side int) (err error) {
				size, err = m.download(clients[side], accept)
				return err
			})
			reportRatio(b, 50, times[0], times[1])
			b.ReportMetric(float64(times[1][n/2])/float64(times[2][n/2]), "p50-ratio-to-direct-without-gzip")
			b.ReportMetric(float64(size)/1e6, "MB")
		})
	}
}

// BenchmarkWatchLatency times from the start of a write until client-go has decoded its event. Each side has an object and a watch of its
// own, and both are written directly: only the delivery differs.
func BenchmarkWatchLatency(b *testing.B) {
	m := newMesh(b)
	names := []string{nameIn(0, "direct"), nameIn(0, "meshed")}
	var watches []watch.Interface
	for side, client := range []kubernetes.Interface{kubernetes.NewForConfigOrDie(m.direct()), m.sidecarOf(2).client} {
		require.NoError(b, m.addConfigMap(names[side], settings(0, 1000)))
		w, err := client.CoreV1().ConfigMaps(m.ns).Watch(b.Context(), metav1.ListOptions{FieldSelector: "metadata.name=" + names[side]})
		require.NoError(b, err)
		defer w.Stop()
		<-w.ResultChan()
		watches = append(watches, w)
	}
	times := make([][]time.Duration, len(watches))
	// A p99 needs more samples than a median does.
	interleave(b, 5**rounds, len(watches), func(side int) error {
		start, written := time.Now(), make(chan error)
		go func() { written <- m.touch(m.admin, names[side]) }()
		event := <-watches[side].ResultChan()
		times[side] = append(times[side], time.Since(start))
		require.Equal(b, watch.Modified, event.Type)
		return <-written
	})
	slices.Sort(times[0])
	slices.Sort(times[1])
	reportRatio(b, 50, times[0], times[1])
	reportRatio(b, 99, times[0], times[1])
}

// follow opens n watches of one ConfigMap, and counts their events.
func (m *mesh) follow(client kubernetes.Interface, name string, n int) *atomic.Int64 {
	var events atomic.Int64
	for range n {
		w, err := client.CoreV1().ConfigMaps(m.ns).Watch(m.t.Context(), metav1.ListOptions{FieldSelector: "metadata.name=" + name})
		require.NoError(m.t, err)
		go func() {
			for event := range w.ResultChan() {
				if event.Type == watch.Modified {
					events.Add(1)
				}
			}
		}()
	}
	return &events
}

// BenchmarkPeakMemory opens 50 watches, and then lists in JSON and in protobuf, of which the sidecar drops half. What is not private is
// the program's file, which a node's sidecars share.
func BenchmarkPeakMemory(b *testing.B) {
	m, name, filled, first := newMesh(b), nameIn(0, "watched"), 0, 0.0
	require.NoError(b, m.addConfigMap(name, settings(0, 1000)))
	for _, size := range []int{20, 200} {
		b.Run(fmt.Sprint(size, "MB"), func(b *testing.B) {
			m.fill(filled, size)
			filled = size
			sidecar := m.sidecarOf(2)
			events := m.follow(sidecar.client, name, 50)
			require.NoError(b, m.touch(m.admin, name))
			await(b, "an event on each watch", func() bool { return events.Load() == 50 })
			for _, accept := range encodings {
				_, err := m.download(sidecar.client, accept)
				require.NoError(b, err)
			}
			b.ReportMetric(0, "ns/op")
			peak := sidecar.memory("VmHWM")
			b.ReportMetric(peak, "peak-RSS-MiB")
			if size == 20 {
				first = peak
			} else if first > 0 {
				b.ReportMetric(peak/first, "ratio-to-20MB")
			}
			b.ReportMetric(sidecar.memory("RssAnon"), "of-which-private-MiB")
		})
	}
}

// Every second, each of 1,000 watches gets an event, and one that is never read gets 500 KB.
func BenchmarkSoak(b *testing.B) {
	const watches = 1000
	m, small, big := newMesh(b), nameIn(0, "small"), nameIn(0, "big")
	require.NoError(b, m.addConfigMap(small, settings(0, 1000)))
	require.NoError(b, m.addConfigMap(big, settings(0, 500_000)))
	sidecar := m.sidecarOf(2)
	events := m.follow(sidecar.client, small, watches)
	stalled, err := sidecar.client.CoreV1().RESTClient().Get().Namespace(m.ns).Resource("configmaps").
		Param("watch", "true").Param("fieldSelector", "metadata.name="+big).Stream(b.Context())
	require.NoError(b, err)
	defer func() { _ = stalled.Close() }()

	var sent int64
	var slowest time.Duration
	for _, half := range []string{"halfway", "end"} {
		for end, ticks := time.Now().Add(*soak/2), time.Tick(time.Second); time.Now().Before(end); <-ticks {
			require.NoError(b, m.touch(m.admin, big))
			start := time.Now()
			require.NoError(b, m.touch(m.admin, small))
			sent += watches
			await(b, "an event on each watch", func() bool { return events.Load() == sent })
			slowest = max(slowest, time.Since(start))
		}
		b.ReportMetric(sidecar.memory("VmRSS"), half+"-RSS-MiB")
		b.ReportMetric(sidecar.metric("go_goroutines"), half+"-goroutines")
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(float64(sent), "events")
	b.ReportMetric(float64(slowest.Milliseconds()), "slowest-fan-out-ms")
}

// BenchmarkSharedRules times a create that 1, 20 or 256 Trip rules of one breaker match.
func BenchmarkSharedRules(b *testing.B) {
	counts := []int{1, 20, 256}
	var pods []*pod
	for _, n := range counts {
		m := newMesh(b)
		pods = append(pods, m.startPod(ledger.Pod{}))
		m.guard(sharedRules(n), pods[len(pods)-1])
	}
	const n = 101
	times := interleave(b, n, len(pods), func(side int) error {
		_, err := pods[side].client.CoreV1().Secrets(pods[side].ns).Create(b.Context(), &corev1.Secret{ObjectMeta: metav1.ObjectMeta{GenerateName: "s-"}}, metav1.CreateOptions{})
		return err
	})
	b.ReportMetric(float64(times[0][n/2].Microseconds())/1000, "one-rule-ms")
	for side := 1; side < len(counts); side++ {
		b.ReportMetric(float64(times[side][n/2])/float64(times[0][n/2]), fmt.Sprint(counts[side], "-ratio"))
	}
}

// The object is in an open watch, as it is for any operator with a cache. Without one, the sidecar reads its key before each write.
func BenchmarkKeyedPatch(b *testing.B) {
	m := newMesh(b)
	require.NoError(b, m.addConfigMap("child", settings(0, 1000)))
	keyed := ownership.Resource{Resource: "configmaps", ByName: true, Key: ownership.KeySource{Label: "app"}}
	sidecar := m.newPod(m.granted(layoutOf(4, noLock, keyed), fmt.Sprint(ownership.Slot("bench")%4))).launchSidecar()
	events, err := sidecar.client.CoreV1().RESTClient().Get().Namespace(m.ns).Resource("configmaps").Param("watch", "true").Stream(b.Context())
	require.NoError(b, err)
	go func() { _, _ = io.Copy(io.Discard, events) }() // It ends with the benchmark.
	clients := []kubernetes.Interface{kubernetes.NewForConfigOrDie(m.direct()), sidecar.client}
	run := func(side int) error { return m.touch(clients[side], "child") }
	interleave(b, 100, len(clients), run)
	times := interleave(b, *rounds, len(clients), run)
	reportRatio(b, 50, times[0], times[1])
}

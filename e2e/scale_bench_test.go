//go:build e2e

package e2e

import (
	"bytes"
	"encoding/json"
	"flag"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"ctrlmesh.dev/ctrlmesh/api/v1alpha1"
	"ctrlmesh.dev/ctrlmesh/e2e/internal/harness"
	"ctrlmesh.dev/ctrlmesh/internal/podspec"
)

// Each of these benchmarks is one experiment, with its baseline: run them with -benchtime 1x.
var (
	scaleObjects    = flag.Int("scale.objects", 20000, "objects in the operator's cache")
	scaleNamespaces = flag.Int("scale.namespaces", 400, "namespaces that they are spread over")
	scaleRounds     = flag.Int("scale.rounds", 3, "repeats of which the median counts")
	scaleWindow     = flag.Duration("scale.window", 10*time.Second, "time over which reconciles are counted")
	scaleSamples    = flag.Int("scale.samples", 300, "reconciles of the quiet tenant that are timed")
	scaleManager    = flag.Int("scale.manager-objects", 50000, "objects for the manager's memory, measured against a tenth of them")
	scalePods       = flag.Int("scale.pods", 9, "pods of each kind whose start is timed")
)

const fourShards = "root: {shards: 4}"

func scaleQuantile(values []float64, q float64) float64 {
	return slices.Sorted(slices.Values(values))[int(math.Ceil(q*float64(len(values))))-1]
}

// BenchmarkScaleCache fills one operator's cache at a time, so that the shards do not compete for this machine's cores. There are 20,000
// objects of 2 KiB in 400 namespaces. The ratios are those of the largest shard, at the median of three; each has a mean over the shards
// beside it.
func BenchmarkScaleCache(b *testing.B) { benchmarkCache(b, *scaleNamespaces) }

func benchmarkCache(b *testing.B, namespaces int) {
	l := newLoadBench(b)
	tenants := l.Tenants(namespaces)
	l.populate(0, *scaleObjects, tenants, "idle", false)
	pods := append(l.deploy("unsharded", 1, "", "--workers=0"), l.deploy("sharded", 4, fourShards, "--workers=0")...)

	// This is each new pod's first list. It also warms up connections and the apiserver's caches.
	var first []float64
	for _, pod := range pods {
		first = append(first, float64(l.ask(pod, "/sync").NetworkBytes))
	}
	b.ReportMetric(slices.Max(first[1:])/first[0], "first-list-ratio")
	l.reportCaches(b, pods, *scaleObjects)

	// Each pod keeps a watch open while one more object is made in every namespace, and at least 2,000 in all.
	var before []loadStats
	for _, pod := range pods {
		before = append(before, l.ask(pod, "/watch"))
	}
	more := max(namespaces, 2000)
	l.populate(0, more, tenants, "more", false)
	var watched []float64
	l.Await("the events", func() error {
		total := 0
		watched = nil
		for i, pod := range pods {
			after := l.ask(pod, "/watch")
			total, watched = total+after.Objects, append(watched, float64(after.NetworkBytes-before[i].NetworkBytes))
		}
		if total != 2*(*scaleObjects+more) {
			return fmt.Errorf("the caches hold %d objects", total)
		}
		return nil
	})
	b.ReportMetric(slices.Max(watched[1:])/watched[0], "watch-ratio")
}

// reportCaches takes the unsharded pod, and then four shards.
func (l *loadBench) reportCaches(b *testing.B, pods []corev1.Pod, objects int) {
	stats, total := l.syncInTurn(pods), 0
	for _, s := range stats {
		total += s.Objects
	}
	require.Equal(b, 2*objects, total, "the shards together hold what the unsharded operator holds")
	for _, measure := range []struct {
		name, unit string
		of         func(loadStats) float64
	}{
		{"cache", "MiB", func(s loadStats) float64 { return float64(s.HeapBytes) / (1 << 20) }},
		{"sync", "s", func(s loadStats) float64 { return s.SyncTime.Seconds() }},
		{"received", "MiB", func(s loadStats) float64 { return float64(s.NetworkBytes) / (1 << 20) }},
	} {
		var medians []float64
		for _, s := range stats {
			medians = append(medians, measure.of(s))
		}
		b.ReportMetric(medians[0], measure.name+"-unsharded-"+measure.unit)
		b.ReportMetric(slices.Max(medians[1:])/medians[0], measure.name+"-ratio")
		b.ReportMetric((medians[1]+medians[2]+medians[3]+medians[4])/4/medians[0], measure.name+"-mean-ratio")
	}
}

// BenchmarkScaleKeys has 10,000 parents and as many children in one namespace.
func BenchmarkScaleKeys(b *testing.B) {
	const families = 10_000
	l := newLoadBench(b)
	l.define("Part", "parts")
	l.resources = fmt.Sprintf("[{apiGroups: [%s], resources: [loads], shardBy: Name}, {apiGroups: [%[1]s], resources: [parts], shardBy: Key, key: {label: parent, missing: Name}}]", l.group)
	l.populate(0, families, []string{l.namespace}, "parent", true)
	group, ctx := errgroup.WithContext(b.Context())
	group.SetLimit(16)
	for i := range families {
		child := l.object(l.namespace, fmt.Sprint("parent-", i, "-config"), false)
		child.SetKind("Part")
		child.SetLabels(map[string]string{"parent": fmt.Sprint("parent-", i)})
		group.Go(func() error { return l.Client.Create(ctx, child) })
	}
	require.NoError(b, group.Wait())
	const both = "--resources=loads,parts"
	l.reportCaches(b, append(l.deploy("unsharded", 1, "", both), l.deploy("sharded", 4, fourShards, both)...), 2*families)
	l.remove("unsharded")
	l.remove("sharded")
	l.reportThroughput(b, 4)
}

// BenchmarkScaleThroughput keeps the queue full for an operator with two workers and an outside call of 200 ms. The ideal is the number
// of shards; more is noise.
func BenchmarkScaleThroughput(b *testing.B) {
	l := newLoadBench(b)
	l.populate(0, 800, l.Tenants(160), "busy", true)
	for _, shards := range []int{4, 16} {
		b.Run(fmt.Sprint("shards=", shards), func(b *testing.B) { l.reportThroughput(b, shards) })
	}
}

func (l *loadBench) reportThroughput(b *testing.B, shards int) {
	measure := func(name string, replicas int, layout string) (perSecond float64) {
		pods := l.deploy(name, replicas, layout, "--workers=2", "--call=200ms")
		defer l.remove(name)
		var before []loadStats
		for _, pod := range pods {
			l.Await("the first reconciles", func() error {
				if n := l.ask(pod, "/stats").Reconciles; n < 10 {
					return fmt.Errorf("%s has done %d", pod.Name, n)
				}
				return nil
			})
		}
		for _, pod := range pods {
			before = append(before, l.ask(pod, "/stats"))
		}
		time.Sleep(*scaleWindow)
		for i, pod := range pods {
			after := l.ask(pod, "/stats")
			perSecond += float64(after.Reconciles-before[i].Reconciles) / after.Now.Sub(before[i].Now).Seconds()
		}
		return perSecond
	}
	unsharded, sharded := measure("unsharded", 1, ""), measure("sharded", shards, fmt.Sprintf("root: {shards: %d}", shards))
	b.ReportMetric(unsharded, "unsharded-reconciles/s")
	b.ReportMetric(sharded, "sharded-reconciles/s")
	b.ReportMetric(sharded/unsharded, "ratio")
}

// BenchmarkScaleNoisyTenant times a quiet tenant's reconciles, from its write to the status, while 100 objects of a noisy
// tenant keep the operator's queue full. The operator has two workers and an outside call of 50 ms.
func BenchmarkScaleNoisyTenant(b *testing.B) {
	l := newLoadBench(b)
	tenants := l.Tenants(2)
	quiet, noisy := tenants[0], tenants[1]
	p99 := func(name string, samples int) float64 {
		sent := map[string]time.Time{}
		pace := time.Tick(100 * time.Millisecond)
		for i := range samples {
			<-pace
			object := l.object(quiet, fmt.Sprint(name, "-", i), false)
			sent[object.GetName()] = time.Now()
			require.NoError(b, l.Client.Create(b.Context(), object))
		}
		var latencies []float64
		l.Await("the quiet tenant's reconciles", func() error {
			list := &unstructured.UnstructuredList{}
			list.SetGroupVersionKind(l.object("", "", false).GroupVersionKind())
			require.NoError(b, l.Client.List(b.Context(), list, client.InNamespace(quiet)))
			latencies = nil
			for _, object := range list.Items {
				text, _, _ := unstructured.NestedString(object.Object, "status", "at")
				at, err := time.Parse(time.RFC3339Nano, text)
				if err != nil {
					return fmt.Errorf("%s is not reconciled: %w", object.GetName(), err)
				}
				latencies = append(latencies, float64(at.Sub(sent[object.GetName()]))/float64(time.Millisecond))
			}
			return nil
		})
		require.Len(b, latencies, samples)
		l.clear(quiet)
		return scaleQuantile(latencies, 0.99)
	}
	for _, setup := range []struct {
		name     string
		replicas int
		layout   string
	}{{"unsharded", 1, ""}, {"dedicated", 2, "root: {shards: 1}, limits: [{name: noisy, namespaces: [" + noisy + "]}]"}} {
		l.deploy(setup.name, setup.replicas, setup.layout, "--workers=2", "--call=50ms")
		p99("warm-up", 5)
		calm := p99("calm", *scaleSamples)
		l.populate(0, 100, []string{noisy}, "flood", true)
		flooded := p99("flooded", *scaleSamples)
		l.remove(setup.name)
		l.clear(noisy)
		b.ReportMetric(calm, setup.name+"-calm-p99-ms")
		b.ReportMetric(flooded, setup.name+"-flood-p99-ms")
		b.ReportMetric(flooded/calm, setup.name+"-ratio")
	}
}

// BenchmarkScaleManagerMemory reports the leading manager's peak RSS over a backfill, each time in a fresh process.
// One object in ten lacks its label; the manager reads them all.
func BenchmarkScaleManagerMemory(b *testing.B) {
	l := newLoadBench(b)
	tenants := l.Tenants(*scaleNamespaces)
	l.unlabelled = 10
	l.AllowSlotLabels(l.namespace, l.group)
	peak := func(from, to int) (mib float64) {
		l.populate(from, to, tenants, "idle", false)
		l.StopManager()()
		l.shard("memory", fourShards+", labelPolicy: Managed")
		defer l.remove("memory")
		l.AwaitConfig(l.namespace, "memory", "the backfill", func(config *v1alpha1.ShardingConfig) error {
			var leases coordinationv1.LeaseList
			require.NoError(b, l.Client.List(b.Context(), &leases, client.InNamespace(harness.MeshNamespace)))
			pods := l.ManagerPods()
			leader := slices.IndexFunc(pods, func(pod corev1.Pod) bool { return strings.HasPrefix(*leases.Items[0].Spec.HolderIdentity, pod.Name) })
			mib = max(mib, l.residentBytes(pods[leader])/(1<<20))
			return harness.HasCondition(config, v1alpha1.ConditionLabelled, metav1.ConditionTrue)
		})
		return mib
	}
	few := peak(0, *scaleManager/10)
	many := peak(*scaleManager/10, *scaleManager)
	b.ReportMetric(few, "MiB-at-"+strconv.Itoa(*scaleManager/10))
	b.ReportMetric(many, "MiB-at-"+strconv.Itoa(*scaleManager))
	b.ReportMetric(many/few, "ratio")
}

func (l *loadBench) residentBytes(pod corev1.Pod) float64 {
	text, err := l.Clientset.CoreV1().Pods(pod.Namespace).ProxyGet("http", pod.Name, "8080", "/metrics", nil).DoRaw(l.b.Context())
	require.NoError(l.b, err)
	parser := expfmt.NewTextParser(model.UTF8Validation)
	families, err := parser.TextToMetricFamilies(bytes.NewReader(text))
	require.NoError(l.b, err)
	require.Contains(l.b, families, "process_resident_memory_bytes")
	return families["process_resident_memory_bytes"].GetMetric()[0].GetGauge().GetValue()
}

// BenchmarkScalePodStart times a pod from its creation to its program's first instruction, with the images on the node, at the median of
// nine. The node must share this machine's clock.
func BenchmarkScalePodStart(b *testing.B) {
	l := newLoadBench(b)
	seconds := map[string][]float64{}
	for i := range *scalePods {
		for _, mode := range []string{"unmeshed", "iptables", "env"} {
			pod := &corev1.Pod{
				ObjectMeta: metav1.ObjectMeta{Namespace: l.namespace, Name: fmt.Sprint(mode, "-", i), Labels: map[string]string{"app": mode}},
				Spec:       corev1.PodSpec{Containers: []corev1.Container{{Name: "operator", Image: loadImage}}},
			}
			if mode != "unmeshed" {
				pod.Annotations = map[string]string{podspec.Inject: "true", podspec.Redirect: mode}
			}
			// The last pod's end was in step with the kubelet's look each second. Real pods come at any moment between two.
			time.Sleep(time.Second * time.Duration(i) / time.Duration(*scalePods))
			created := time.Now()
			l.Create(pod)
			started := l.ask(l.AwaitPods(l.namespace, "app="+mode, 1)[0], "/stats").Started
			seconds[mode] = append(seconds[mode], started.Sub(created).Seconds())
			if mode != "unmeshed" {
				seconds["rules"] = append(seconds["rules"], l.waitForRules(pod.Name).Seconds())
			}
			l.DeletePod(l.namespace, pod.Name)
			l.AwaitPods(l.namespace, "app="+mode, 0)
		}
	}
	plain := scaleQuantile(seconds["unmeshed"], 0.5)
	b.ReportMetric(plain, "unmeshed-s")
	for _, mode := range []string{"iptables", "env"} {
		b.ReportMetric(scaleQuantile(seconds[mode], 0.5)-plain, mode+"-added-s")
	}
	b.ReportMetric(scaleQuantile(seconds["rules"], 0.5), "of-which-waiting-for-rules-s")
}

// waitForRules is the time from a sidecar's first line of log until it let the operator start.
func (l *loadBench) waitForRules(pod string) time.Duration {
	var first time.Time
	for text := range strings.Lines(l.Logs(l.namespace, pod, podspec.ProxyContainer)) {
		var line struct {
			Time    time.Time `json:"time"`
			Message string    `json:"msg"`
		}
		require.NoError(l.b, json.Unmarshal([]byte(text), &line), text)
		if first.IsZero() {
			first = line.Time
		}
		if line.Message == "The operator may start" {
			return line.Time.Sub(first)
		}
	}
	l.b.Fatalf("the sidecar of %s has not logged that its operator may start", pod)
	return 0
}

// BenchmarkScaleWideCache has more namespaces than a selector can name. They stay in the cluster, so it comes last.
func BenchmarkScaleWideCache(b *testing.B) { benchmarkCache(b, 10**scaleNamespaces) }

//go:build e2e

package e2e

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"net/http"
	"os"
	"os/exec"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"ctrlmesh.dev/ctrlmesh/internal/meshpod"
	"ctrlmesh.dev/ctrlmesh/internal/podspec"
)

// BenchmarkInPods has an unmeshed pod and a sharded one take turns of 50 requests for one object, 60 times over.
func BenchmarkInPods(b *testing.B) {
	l := newLoadBench(b)
	l.populate(0, 1, []string{l.namespace}, "small", false)
	pods := append(l.deploy("direct", 1, "", "--namespace="+l.namespace), l.deploy("meshed", 1, "root: {shards: 1}", "--namespace="+l.namespace)...)
	for _, method := range []string{http.MethodGet, http.MethodPatch} {
		b.Run(method, func(b *testing.B) {
			micros := make([][]float64, len(pods))
			for range 60 {
				for i, pod := range pods {
					for _, latency := range l.askWith(pod, "/request", map[string]string{"method": method, "name": "small-0"}).Latencies {
						micros[i] = append(micros[i], float64(latency.Microseconds()))
					}
				}
			}
			direct := scaleQuantile(micros[0], 0.5)
			b.ReportMetric(direct, "p50-direct-µs")
			b.ReportMetric(scaleQuantile(micros[1], 0.5)/direct, "p50-ratio")
		})
	}
}

// BenchmarkSamePod reads the ConfigMap kube-root-ca.crt from one pod, through its sidecar and by the sidecar's own way around
// the redirect. Few requests cost the apiserver less, so this is the mesh's worst case. The median of five runs counts.
func BenchmarkSamePod(b *testing.B) {
	l := newLoadBench(b)
	l.requests = "cpu: 100m"
	pod := l.deploy("meshed", 1, meshedOnly)[0]
	apiserver, err := l.Clientset.CoreV1().Services(metav1.NamespaceDefault).Get(b.Context(), "kubernetes", metav1.GetOptions{})
	require.NoError(b, err)
	sides := map[string]string{
		"path": "/api/v1/namespaces/" + l.namespace + "/configmaps/kube-root-ca.crt", "ca": podspec.OriginalAccountDir + "/ca.crt",
		"other": "https://" + net.JoinHostPort(apiserver.Spec.ClusterIP, fmt.Sprint(meshpod.Ports(&pod).Local())),
	}
	median := func(times []time.Duration) float64 {
		return float64(slices.Sorted(slices.Values(times))[len(times)/2].Microseconds())
	}
	measure := func(b *testing.B) {
		var direct, ratios []float64
		for range 5 {
			s := l.askWith(pod, "/compare", sides)
			direct, ratios = append(direct, median(s.OtherLatencies)), append(ratios, median(s.Latencies)/median(s.OtherLatencies))
		}
		b.Logf("ratios: %.2f", ratios)
		b.ReportMetric(scaleQuantile(direct, 0.5), "p50-direct-µs")
		b.ReportMetric(scaleQuantile(ratios, 0.5), "p50-ratio")
	}
	b.Run("idle", measure)
	b.Run("compiling", func(b *testing.B) {
		ctx, stop := context.WithCancel(b.Context())
		var compiling errgroup.Group
		compiling.Go(func() (err error) {
			for err == nil {
				build := exec.CommandContext(ctx, "go", "build", "-a", "std")
				build.Env = append(os.Environ(), "GOCACHE="+b.TempDir())
				err = build.Run()
			}
			return cmp.Or(ctx.Err(), err)
		})
		measure(b)
		stop()
		require.ErrorIs(b, compiling.Wait(), context.Canceled, "the compile must last")
	})
}

//go:build e2e

package e2e

import (
	"net/http"
	"testing"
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

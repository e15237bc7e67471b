//go:build e2e

package e2e

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"ctrlmesh.dev/ctrlmesh/api/v1alpha1"
	"ctrlmesh.dev/ctrlmesh/e2e/internal/harness"
)

// BenchmarkFleet grows an operator from 50 pods to 500, and reshards it under Live from 63 shards to 64. That takes from
// the edit until the status says that all is ready. The manager's memory is the most that a look each second finds.
func BenchmarkFleet(b *testing.B) {
	f := newLoadBench(b).startFleet()
	managers, peak := f.ManagerPods(), 0.0
	resize := func(pods, shards int) time.Duration {
		start := time.Now()
		f.Apply(f.namespace, fmt.Sprintf(`
apiVersion: ctrlmesh.dev/v1alpha1
kind: ShardingConfig
metadata: {name: fleet}
spec:
  selector: {matchLabels: {app: fleet}}
  leaderElection: {type: Lease, name: leader}
  resources: [{apiGroups: [%s], resources: [loads]}]
  handoverPolicy: Live
  root: {shards: %d}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: fleet}
spec:
  replicas: %d
  selector: {matchLabels: {app: fleet}}
  template:
    metadata: {labels: {app: fleet}, annotations: {ctrlmesh.dev/inject: "true", ctrlmesh.dev/sharding-config: fleet}}
    spec: {schedulerName: none, containers: [{name: operator, image: none}]}
`, f.group, shards, pods))
		for ticks := time.Tick(time.Second); ; <-ticks {
			for _, manager := range managers {
				peak = max(peak, f.residentBytes(manager))
			}
			err := f.isSettled(pods, shards)
			if err == nil {
				b.Logf("%d pods in %d shards after %s; the manager has had %.0f MiB", pods, shards, time.Since(start).Round(time.Second), peak/(1<<20))
				return time.Since(start)
			}
			require.Less(b, time.Since(start), 6*time.Minute, err.Error())
		}
	}
	resize(50, 7)
	fewRequests, fewBytes := f.atRest()
	resize(500, 63)
	b.ReportMetric(resize(500, 64).Seconds(), "reshard-s")
	requests, bytes := f.atRest()
	b.ReportMetric(fewRequests, "requests-at-50")
	b.ReportMetric(requests/fewRequests, "requests-ratio")
	b.ReportMetric(fewBytes, "bytes-at-50")
	b.ReportMetric(bytes/fewBytes, "bytes-ratio")
	b.ReportMetric(peak/(1<<20), "manager-MiB")
}

func (f *fleet) isSettled(pods, shards int) error {
	config, err := f.ShardingConfig(f.namespace, "fleet")
	if err != nil {
		return err
	}
	placed, led := 0, 0
	for _, shard := range config.Status.Shards {
		placed, led = placed+len(shard.Pods), led+min(1, len(shard.Leader))
	}
	if placed != pods || led != shards || len(config.Status.Shards) != shards {
		return fmt.Errorf("%d pods are placed, and %d of %d shards led: %v", placed, led, len(config.Status.Shards), config.Status.Conditions)
	}
	return harness.HasCondition(config, v1alpha1.ConditionReady, metav1.ConditionTrue)
}

// atRest returns what the busiest of the metered sidecars does in a minute in which its watch ends, as one does every 5 to 10.
func (f *fleet) atRest() (requests, bytes float64) {
	time.Sleep(15 * time.Second) // The last reports are written.
	for _, m := range f.meters {
		m.requests.Store(0)
		m.bytes.Store(0)
		m.CloseClientConnections()
	}
	time.Sleep(time.Minute)
	for _, m := range f.meters {
		requests, bytes = max(requests, float64(m.requests.Load())), max(bytes, float64(m.bytes.Load()))
	}
	return requests, bytes
}

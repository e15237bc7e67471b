//go:build e2e

package e2e

import (
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"ctrlmesh.dev/ctrlmesh/api/v1alpha1"
	"ctrlmesh.dev/ctrlmesh/e2e/internal/audit"
	"ctrlmesh.dev/ctrlmesh/e2e/internal/harness"
)

// BenchmarkHandover goes from 3 to 4 shards with 8 pods. A moved namespace's gap runs from its old owner's last write to
// its new owner's first. Each namespace changes every 0.4 s, so the gap overstates the time without owner by up to that.
func BenchmarkHandover(b *testing.B) {
	const pods, namespaces = 8, 20
	for _, policy := range []v1alpha1.HandoverPolicy{v1alpha1.HandoverLive, v1alpha1.HandoverRestart} {
		b.Run(string(policy), func(b *testing.B) {
			c := harness.New(b)
			op := c.NewOperator("handover")
			op.CreateWidgets(c.Tenants(namespaces)...)
			op.Shard(func(spec *v1alpha1.ShardingConfigSpec) { spec.HandoverPolicy = policy })
			op.Deploy(harness.Workload{Replicas: pods, Sharded: true})
			op.AwaitSharded(pods)
			ownersBefore, shardsBefore := op.Owners(), c.ShardOfPod(op.Namespace)
			op.Churn(20 * time.Millisecond)
			op.Converge()

			start := time.Now()
			op.Shard(harness.Shards(4))
			status := op.AwaitSharded(pods)
			ownersAfter, shardsAfter := op.Owners(), c.ShardOfPod(op.Namespace)
			op.RequireOneWriter(start)

			var gaps []time.Duration
			for namespace, terms := range audit.Terms(op.WidgetWrites(), audit.ByNamespace) {
				shard := shardsAfter[ownersAfter[namespace]]
				if shard == shardsBefore[ownersBefore[namespace]] {
					continue
				}
				require.Equal(b, "3", shard, "%s moved between old shards", namespace)
				var longest time.Duration
				for i := 1; i < len(terms); i++ {
					longest = max(longest, terms[i].Start.Sub(terms[i-1].End))
				}
				gaps = append(gaps, longest)
			}
			require.NotEmpty(b, gaps, "no namespace moved")
			slices.Sort(gaps)
			meshWrites := slices.DeleteFunc(c.Writes(harness.MeshNamespace, "widgets", "deployments"), func(w audit.Request) bool {
				return w.Start.Before(start) || w.Name != op.Namespace
			})
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(gaps[len(gaps)/2].Seconds(), "gap-p50-s")
			b.ReportMetric(gaps[len(gaps)-1].Seconds(), "gap-max-s")
			b.ReportMetric(float64(status.Shards[3].Slots), "slots-moved")
			b.ReportMetric(float64(len(meshWrites)), "objects-written")
		})
	}
}

package sharding

import (
	"slices"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"k8s.io/apimachinery/pkg/api/meta"
	"sigs.k8s.io/controller-runtime/pkg/metrics"

	"ctrlmesh.dev/ctrlmesh/api/v1alpha1"
	"ctrlmesh.dev/ctrlmesh/internal/ownership"
	"ctrlmesh.dev/ctrlmesh/manager/internal/plan/model"
)

// The label is not called namespace, which Prometheus sets to that of the manager's own pod.
const namespaceLabel = "config_namespace"

var (
	configReady   = gauge("ctrlmesh_manager_config_ready", "Whether a ShardingConfig is Ready.", "config")
	configWorking = gauge("ctrlmesh_manager_config_working", "0 while a ShardingConfig's Working condition is false.", "config")
	rolloutHalted = gauge("ctrlmesh_manager_rollout_halted", "Whether a ShardingConfig's rollout has halted.", "config")
	rolloutFailed = gauge("ctrlmesh_manager_rollout_failed", "1 while the newest revision has failed, or the last one was undone.", "config", "cause")
	shardPods     = gauge("ctrlmesh_manager_shard_pods", "Pods that a shard has.", "config", "shard")
	servingReady  = gauge("ctrlmesh_manager_serving_pods_ready", "Serving pods that are ready, of a ShardingConfig that has any.", "config")
	shardLed      = gauge("ctrlmesh_manager_shard_has_leader", "Whether a shard has a leader.", "config", "shard")
	shardObjects  = gauge("ctrlmesh_manager_shard_objects", "Objects that a shard's leader has been given.", "config", "shard")
	shardEvents   = gauge("ctrlmesh_manager_shard_events_per_minute", "Watch events that a shard's leader is given.", "config", "shard")
	shardWrites   = gauge("ctrlmesh_manager_shard_writes_per_minute", "Writes of a shard's leader.", "config", "shard")
	shardHeaviest = gauge("ctrlmesh_manager_shard_heaviest_percent", "The part of a shard's load that each of its three heaviest namespaces or keys has.", "config", "shard", "name")
	rulesBytes    = gauge("ctrlmesh_manager_rules_bytes", "Size of a namespace's ledger, which may reach 1,024,000 bytes.")
)

func gauge(name, help string, labels ...string) *prometheus.GaugeVec {
	return promauto.With(metrics.Registry).NewGaugeVec(prometheus.GaugeOpts{Name: name, Help: help}, append([]string{namespaceLabel}, labels...))
}

func exportMetrics(namespace string, next *model.Plan) {
	for _, vector := range []*prometheus.GaugeVec{
		configReady, configWorking, rolloutHalted, rolloutFailed, shardPods, servingReady, shardLed, shardObjects, shardEvents, shardWrites, shardHeaviest,
	} {
		vector.DeletePartialMatch(prometheus.Labels{namespaceLabel: namespace})
	}
	for name, status := range next.Statuses {
		if slices.Contains(next.Finalized, name) {
			continue
		}
		configReady.WithLabelValues(namespace, name).Set(oneIf(meta.IsStatusConditionTrue(status.Conditions, v1alpha1.ConditionReady)))
		configWorking.WithLabelValues(namespace, name).Set(oneIf(!meta.IsStatusConditionFalse(status.Conditions, v1alpha1.ConditionWorking)))
		rolloutHalted.WithLabelValues(namespace, name).Set(oneIf(status.Rollout != nil && status.Rollout.Phase == v1alpha1.RolloutHalted))
		if status.Rollout != nil && status.Rollout.Failure != nil {
			rolloutFailed.WithLabelValues(namespace, name, string(status.Rollout.Failure.Cause)).Set(1)
		}
		for _, shard := range status.Shards {
			shardPods.WithLabelValues(namespace, name, shard.Name).Set(float64(len(shard.Pods)))
			if status.Serving != nil && shard.Name == ownership.ServingShard {
				servingReady.WithLabelValues(namespace, name).Set(float64(len(status.Serving.Ready)))
				continue
			}
			shardLed.WithLabelValues(namespace, name, shard.Name).Set(oneIf(shard.Leader != ""))
			if load := shard.Load; load != nil {
				shardObjects.WithLabelValues(namespace, name, shard.Name).Set(float64(load.Objects))
				shardEvents.WithLabelValues(namespace, name, shard.Name).Set(float64(load.EventsPerMinute))
				shardWrites.WithLabelValues(namespace, name, shard.Name).Set(float64(load.WritesPerMinute))
				for _, share := range load.Heaviest {
					shardHeaviest.WithLabelValues(namespace, name, shard.Name, share.Namespace+share.Key).Set(float64(share.Percent))
				}
			}
		}
	}
}

func oneIf(condition bool) float64 {
	if condition {
		return 1
	}
	return 0
}

package sharding

import (
	"testing"

	"github.com/prometheus/client_golang/prometheus"
	"sigs.k8s.io/controller-runtime/pkg/metrics"

	"ctrlmesh.dev/ctrlmesh/internal/monitoringtest"
)

func TestMonitoringUsesTheManagersMetrics(t *testing.T) {
	monitoringtest.Check(t, "ctrlmesh_manager_", monitoringtest.Describe(t, "ctrlmesh_manager_", metrics.Registry.(prometheus.Collector)))
}

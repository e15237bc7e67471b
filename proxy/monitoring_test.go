package proxy

import (
	"testing"

	"ctrlmesh.dev/ctrlmesh/internal/monitoringtest"
	"ctrlmesh.dev/ctrlmesh/proxy/internal/metrics"
)

func TestMonitoringUsesTheProxysMetrics(t *testing.T) {
	declared := map[string][]string{}
	for _, family := range metrics.Families {
		declared[family.Name] = family.Labels
	}
	monitoringtest.Check(t, "ctrlmesh_proxy_", declared)
}

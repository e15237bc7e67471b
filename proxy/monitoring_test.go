package proxy

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"ctrlmesh.dev/ctrlmesh/internal/monitoringtest"
	"ctrlmesh.dev/ctrlmesh/internal/podspec"
)

func TestMonitoringUsesTheProxysMetrics(t *testing.T) {
	root := t.TempDir()
	require.NoError(t, os.MkdirAll(filepath.Join(root, podspec.KeyDir), 0o700))
	opts, err := PodOptions(podspec.Runtime{APIServer: "127.0.0.1:1"}, root)
	require.NoError(t, err)
	p, err := assemble(opts)
	require.NoError(t, err)
	monitoringtest.Check(t, "ctrlmesh_proxy_", p.registry)
}

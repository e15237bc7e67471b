package proxy

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"ctrlmesh.dev/ctrlmesh/internal/monitoringtest"
	"ctrlmesh.dev/ctrlmesh/internal/podspec"
	"ctrlmesh.dev/ctrlmesh/proxy/internal/server"
)

func TestMonitoringUsesTheProxysMetrics(t *testing.T) {
	root := t.TempDir()
	require.NoError(t, os.MkdirAll(filepath.Join(root, podspec.KeyDir), 0o700))
	opts, err := PodOptions(podspec.Runtime{APIServer: "127.0.0.1:1", ServerNames: []string{"127.0.0.1"}}, root)
	require.NoError(t, err)
	opts.Trust.ClusterCAFile = filepath.Join(root, "cluster.crt")
	require.NoError(t, os.WriteFile(opts.Trust.ClusterCAFile, opts.Trust.CA.CertPEM(), 0o600))
	opts.Addresses = server.Addresses{AdminAddr: "127.0.0.1:0", LocalAddr: "127.0.0.1:0"}
	p, err := Listen(opts)
	require.NoError(t, err)
	monitoringtest.Check(t, "ctrlmesh_proxy_", p.registry)
}

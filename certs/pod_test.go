package certs_test

import (
	"bytes"
	"crypto/x509"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"ctrlmesh.dev/ctrlmesh/certs"
	"ctrlmesh.dev/ctrlmesh/internal/podspec"
)

func TestPodCASurvivesARestartAndSuitsStrictClients(t *testing.T) {
	dir := t.TempDir()
	first, err := certs.LoadPodCA(dir)
	require.NoError(t, err)
	restarted, err := certs.LoadPodCA(dir)
	require.NoError(t, err)
	pair, err := restarted.Issue("kubernetes.default.svc", "10.0.0.1", "::1")
	require.NoError(t, err)

	roots := x509.NewCertPool()
	require.True(t, roots.AppendCertsFromPEM(first.CertPEM()))
	for _, name := range []string{"kubernetes.default.svc", "10.0.0.1", "::1"} {
		chains, err := pair.Leaf.Verify(x509.VerifyOptions{DNSName: name, Roots: roots, CurrentTime: time.Now().AddDate(50, 0, 0)})
		require.NoError(t, err)
		leaf, ca := chains[0][0], chains[0][1]
		require.NotEmpty(t, leaf.AuthorityKeyId, "Python 3.13 demands it")
		require.NotZero(t, ca.KeyUsage&x509.KeyUsageCertSign, "Python 3.13 demands it")
		require.NotEqual(t, ca.Subject.String(), leaf.Subject.String())
		require.False(t, leaf.IsCA)
	}

	require.NoError(t, os.WriteFile(filepath.Join(dir, "ca.pem"), []byte("noise"), 0o600))
	_, err = certs.LoadPodCA(dir)
	require.ErrorContains(t, err, "delete the pod")
}

func TestTrustFollowsTheClusterCA(t *testing.T) {
	podCA, err := certs.LoadPodCA(t.TempDir())
	require.NoError(t, err)
	clusterFile := filepath.Join(t.TempDir(), "ca.crt")
	trust := certs.Trust{CA: podCA, Dir: filepath.Join(t.TempDir(), "public"), ClusterCAFile: clusterFile, Links: []string{"token"}, EgressCAFiles: []string{clusterFile}}
	require.ErrorContains(t, trust.Publish(), clusterFile)

	for _, name := range []string{"first", "second"} {
		cluster, err := certs.NewCA(name, time.Now(), time.Hour)
		require.NoError(t, err)
		require.NoError(t, os.WriteFile(clusterFile, bytes.TrimSpace(cluster.CertPEM()), 0o600))
		require.NoError(t, trust.Publish())

		for _, file := range []string{"ca.crt", podspec.EgressBundleFile} {
			bundle, err := os.ReadFile(filepath.Join(trust.Dir, file))
			require.NoError(t, err)
			require.Equal(t, string(podCA.CertPEM())+string(cluster.CertPEM()), string(bundle))
		}
		roots, err := trust.ClusterRoots()
		require.NoError(t, err)
		for ca, trusted := range map[*certs.CA]bool{cluster: true, podCA: false} {
			pair, err := ca.Issue("apiserver")
			require.NoError(t, err)
			_, err = pair.Leaf.Verify(x509.VerifyOptions{Roots: roots})
			require.Equal(t, trusted, err == nil)
		}
	}
	target, err := os.Readlink(filepath.Join(trust.Dir, "token"))
	require.NoError(t, err)
	require.Equal(t, podspec.OriginalAccountDir+"/token", target)
}

package proxy_test

import (
	"os/exec"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// Every meshed pod pays for what the sidecar links. Each of these adds from a third of a MiB to tens of them.
func TestSidecarLinksNoHeavyPackages(t *testing.T) {
	t.Parallel()
	out, err := exec.CommandContext(t.Context(), "go", "list", "-deps", "../cmd/ctrlmesh-proxy").Output()
	require.NoError(t, err)
	packages := strings.Fields(string(out))
	require.Contains(t, packages, "k8s.io/apimachinery/pkg/apis/meta/v1")
	for _, name := range packages {
		for _, heavy := range []string{
			"k8s.io/api/", "k8s.io/client-go/", "go.uber.org/zap", "sigs.k8s.io/controller-runtime", "google.golang.org/grpc", "github.com/google/cel-go",
			"github.com/prometheus/client_", "github.com/elazarl/goproxy",
		} {
			assert.False(t, strings.HasPrefix(name, heavy), "the sidecar links %s; `go mod why` shows how", name)
		}
	}
}

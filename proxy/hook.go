package proxy

import (
	"net/http"

	"github.com/prometheus/client_golang/prometheus"
	"go.uber.org/zap"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"

	"ctrlmesh.dev/ctrlmesh/certs"
	"ctrlmesh.dev/ctrlmesh/internal/podspec"
)

// trafficEnv is what the fault, limit and egress stages get from the rest of the proxy.
type trafficEnv struct {
	Log            *zap.Logger
	Namespace, Pod string
	PodUID         types.UID
	Runtime        podspec.Runtime
	// Client acts as the pod's service account, goes straight to the apiserver, and has no rate limit.
	Client dynamic.Interface
	// Upstream reaches the apiserver and adds no credentials.
	Upstream http.RoundTripper
	CA       *certs.CA
	Trust    certs.Trust
	Registry prometheus.Registerer
	// EgressAddr is where to listen for outbound calls, or "" if the pod has no egress.
	EgressAddr string
	// Changed asks for a new acknowledgement. It never blocks.
	Changed func()
}

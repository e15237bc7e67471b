package proxy

import (
	"context"
	"fmt"
	"log/slog"
	"path/filepath"

	"ctrlmesh.dev/ctrlmesh/certs"
	"ctrlmesh.dev/ctrlmesh/internal/podspec"
	"ctrlmesh.dev/ctrlmesh/internal/preview"
	"ctrlmesh.dev/ctrlmesh/internal/rules"
	"ctrlmesh.dev/ctrlmesh/proxy/internal/server"
)

// Options describe the pod that a proxy runs in.
type Options struct {
	Pod podspec.Runtime
	// Trust has the pod's CA, and the folder in which the operator finds it.
	Trust certs.Trust
	// TokenFile holds the pod's token, for the proxy's own calls only.
	TokenFile string

	server.Addresses

	// Filters are the pod's CacheFilters.
	Filters rules.Filters
	// Preview makes the pod a copy that changes nothing.
	Preview *preview.Spec

	Version string
	Log     *slog.Logger
}

// PodOptions returns the options for an injected pod, with the mesh's volumes under root, and makes the pod's CA
// unless an earlier proxy has.
func PodOptions(pod podspec.Runtime, root string) (Options, error) {
	ca, err := certs.LoadPodCA(filepath.Join(root, podspec.KeyDir))
	if err != nil {
		return Options{}, fmt.Errorf("load the pod's CA: %w", err)
	}
	opts := Options{
		Pod:       pod,
		Trust:     certs.PodTrust(ca, pod),
		TokenFile: filepath.Join(root, podspec.ServiceAccountDir, "token"),
		Addresses: server.Addresses{
			APIPort: pod.Ports.API(), AdminAddr: server.Address("", pod.Ports.Admin()), LocalAddr: server.Address("127.0.0.1", pod.Ports.Local()),
		},
		Log: slog.New(slog.DiscardHandler),
	}
	opts.Trust.Dir, opts.Trust.ClusterCAFile = filepath.Join(root, opts.Trust.Dir), filepath.Join(root, opts.Trust.ClusterCAFile)
	if pod.Egress {
		opts.EgressAddr = server.Address("127.0.0.1", pod.Ports.Egress())
	}
	if len(pod.ServingPorts) > 0 {
		opts.InboundAddr, opts.RelayAddr = server.Address("", pod.Ports.Inbound()), server.Address("", pod.Ports.Relay())
	}
	return opts, nil
}

// AwaitStartup is the sidecar's startup probe. It returns as soon as the operator may start, or with the reason why not when ctx ends.
func AwaitStartup(ctx context.Context, adminAddr string) error {
	return server.AwaitStartup(ctx, adminAddr)
}

package server

import (
	"context"
	"errors"
	"io"
	"net/http"
	"strings"
	"time"

	"ctrlmesh.dev/ctrlmesh/internal/podspec"
	"ctrlmesh.dev/ctrlmesh/internal/wakeup"
)

// probeRetry is the pause while the sidecar has not opened its port yet.
const probeRetry = 20 * time.Millisecond

func adminHandler(h Handlers) http.Handler {
	mux := http.NewServeMux()
	mux.Handle("GET "+podspec.MetricsPath, h.Metrics)
	// The probe is held for a while, so that the operator starts the moment it may rather than at the next probe.
	mux.HandleFunc("GET "+podspec.StartupPath, func(w http.ResponseWriter, r *http.Request) {
		const hold = 900 * time.Millisecond
		select {
		case <-h.Ready:
			_, _ = io.WriteString(w, "ok\n")
		case <-time.After(hold):
			http.Error(w, "waiting for the ControllerMesh manager to give this pod its rules; `ctrlmesh status` says why", http.StatusServiceUnavailable)
		case <-r.Context().Done():
		}
	})
	return mux
}

// AwaitStartup is the sidecar's startup probe. It returns as soon as the sidecar at adminAddr lets the operator start, or with
// the reason why it does not when ctx ends.
//
// The kubelet runs it inside the container, because a service mesh's CNI plugin would capture an HTTP probe.
func AwaitStartup(ctx context.Context, adminAddr string) error {
	client := &http.Client{Transport: &http.Transport{}} // No HTTP_PROXY applies.
	r, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+adminAddr+podspec.StartupPath, nil)
	if err != nil {
		return err
	}
	for why := errors.New("the sidecar does not answer"); ; {
		if resp, err := client.Do(r); err == nil {
			text, _ := io.ReadAll(resp.Body) // The status says enough.
			_ = resp.Body.Close()
			if resp.StatusCode == http.StatusOK {
				return nil
			}
			why = errors.New(strings.TrimSpace(string(text)))
		}
		if !wakeup.Sleep(ctx, probeRetry) {
			return why
		}
	}
}

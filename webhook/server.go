package webhook

import (
	"context"
	"crypto/tls"
	"net/http"
	"sync/atomic"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/webhook"

	"ctrlmesh.dev/ctrlmesh/certs/rotation"
)

// drainTime is how long a server that is told to stop goes on answering, and asks the apiserver to close each connection.
// A connection that is closed from this end can take a request with it, and a pod that asks for the mesh is then refused.
const drainTime = 2 * time.Second

// Server is a webhook server that fails no request when it stops, and whose certificate comes from the API rather than
// from a volume, which would lag behind a rotation.
type Server struct {
	webhook.Server
	keeper   *rotation.Keeper
	draining atomic.Bool
}

// NewServer makes the server to pass to the manager's options, and then to Setup.
func NewServer(port int) *Server {
	s := &Server{}
	s.Server = webhook.NewServer(webhook.Options{Port: port, TLSOpts: []func(*tls.Config){func(config *tls.Config) {
		config.GetCertificate = func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return s.keeper.Certificate() }
	}}})
	return s
}

// Register serves a path. controller-runtime cancels the requests under way when its server stops; these run to their end.
func (s *Server) Register(path string, hook http.Handler) {
	s.Server.Register(path, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if s.draining.Load() {
			w.Header().Set("Connection", "close")
		}
		const longestAdmission = 30 * time.Second
		ctx, cancel := context.WithTimeout(context.WithoutCancel(r.Context()), longestAdmission)
		defer cancel()
		hook.ServeHTTP(w, r.WithContext(ctx))
	}))
}

// Start serves until drainTime after ctx ends.
func (s *Server) Start(ctx context.Context) error {
	serving, stop := context.WithCancel(context.WithoutCancel(ctx))
	defer stop()
	defer context.AfterFunc(ctx, func() {
		s.draining.Store(true)
		time.AfterFunc(drainTime, stop)
	})()
	return s.Server.Start(serving)
}

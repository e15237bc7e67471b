// Package egress is the HTTP proxy for the operator's outbound calls. It tunnels HTTPS, and terminates it only for hosts
// whose rules must see each request.
package egress

import (
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"net/url"
	"strings"
	"sync"
	"time"

	"golang.org/x/net/http/httpproxy"

	"ctrlmesh.dev/ctrlmesh/certs"
	"ctrlmesh.dev/ctrlmesh/internal/rules"
	"ctrlmesh.dev/ctrlmesh/proxy/internal/front"
	"ctrlmesh.dev/ctrlmesh/proxy/internal/match"
	"ctrlmesh.dev/ctrlmesh/proxy/internal/request"
)

const headerTimeout = 30 * time.Second

// Options connect the server to its pod.
type Options struct {
	// CA signs the certificates that the operator sees for terminated hosts. Roots verifies the real ones.
	CA    *certs.CA
	Roots func() (*x509.CertPool, error)
	// Inherited are the proxy settings that the pod had before it was meshed.
	Inherited httpproxy.Config
	// Stages see each request and each tunnel, which carry a match.Call.
	Stages []request.Stage
	Log    *slog.Logger
}

// Server is the proxy.
type Server struct {
	opts       Options
	nextProxy  func(*url.URL) (*url.URL, error)
	terminated *connListener
	leaves     leaves
	transports transports

	mu      sync.Mutex
	hosts   []hostRule
	tunnels map[*tunnel]struct{}
}

// New starts nothing.
func New(opts Options) *Server {
	return &Server{opts: opts, nextProxy: opts.Inherited.ProxyFunc(), terminated: newConnListener(), tunnels: map[*tunnel]struct{}{}}
}

// Serve runs until ctx ends.
func (s *Server) Serve(ctx context.Context, listener net.Listener) error {
	server := &http.Server{
		Handler:           http.HandlerFunc(s.handle),
		BaseContext:       func(net.Listener) context.Context { return ctx },
		ConnContext:       withOrigin,
		ReadHeaderTimeout: headerTimeout,
		ErrorLog:          slog.NewLogLogger(s.opts.Log.Handler(), slog.LevelInfo),
	}
	defer s.cutTunnels(func(*tunnel) bool { return true })
	defer func() { _ = server.Close() }()
	defer context.AfterFunc(ctx, func() { _ = server.Close() })()
	go func() { _ = server.Serve(s.terminated) }() // It ends only when the server is closed.
	if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
		return fmt.Errorf("serve outbound calls: %w", err)
	}
	return nil
}

func (s *Server) handle(w http.ResponseWriter, r *http.Request) {
	if origin := originOf(r.Context()); origin != nil {
		// The request goes where its CONNECT said, whatever it says itself.
		r.URL.Scheme, r.URL.Host = origin.Scheme, origin.Host
	} else if r.Method == http.MethodConnect {
		s.connect(w, r)
		return
	}
	if r.Method == http.MethodConnect || r.URL.Scheme != "http" && r.URL.Scheme != "https" {
		http.Error(w, "ctrlmesh: this port is an HTTP proxy, for http:// and https:// URLs", http.StatusBadRequest)
		return
	}
	if call, ok := callTo(w, r.URL.Scheme, r.URL.Host); ok {
		call.Method, call.Paths = strings.ToUpper(r.Method), match.Readings(r.URL.EscapedPath())
		s.forward(w, r.WithContext(match.WithCall(r.Context(), call)))
	}
}

func (s *Server) connect(w http.ResponseWriter, r *http.Request) {
	call, ok := callTo(w, "https", r.URL.Host)
	if !ok {
		return
	}
	r.URL.Host = net.JoinHostPort(call.Host, call.Port)
	s.mu.Lock()
	met := s.rulesFor(call)
	s.mu.Unlock()
	if needsRequests(met) {
		s.terminate(w, r, call.Host)
		return
	}
	// A stage may answer the CONNECT itself.
	admitted := &http.Response{Body: http.NoBody}
	last := answerer(func(*http.Request) *http.Response { return admitted })
	resp, err := request.Chain(last, s.opts.Stages...).RoundTrip(r.WithContext(match.WithCall(r.Context(), call)))
	switch {
	case err != nil:
		panic(http.ErrAbortHandler)
	case resp == admitted:
		s.serveTunnel(w, r, &tunnel{call: call, met: met})
	default:
		_ = front.Write(w, r, resp) // A client that has gone needs no answer.
	}
}

func callTo(w http.ResponseWriter, scheme, authority string) (*match.Call, bool) {
	host, port, err := rules.CanonicalHost(scheme, authority)
	if err == nil && host == "" {
		err = errors.New("must have a host")
	}
	if err != nil {
		http.Error(w, "ctrlmesh: the URL "+err.Error(), http.StatusBadRequest)
		return nil, false
	}
	return &match.Call{Scheme: scheme, Host: host, Port: port}, true
}

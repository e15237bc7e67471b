// Package server opens the sidecar's ports, and serves them.
package server

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log"
	"log/slog"
	"net"
	"net/http"
	"strconv"
	"time"

	"golang.org/x/sync/errgroup"

	"ctrlmesh.dev/ctrlmesh/certs"
	"ctrlmesh.dev/ctrlmesh/internal/podspec"
)

const (
	headerTimeout = 30 * time.Second
	// maxStreams lets one HTTP/2 connection carry all of a large operator's watches.
	maxStreams = 2000
	// republishEvery is how soon the operator's trust folder follows a change of the cluster's CA.
	republishEvery = 30 * time.Second
)

// Addresses say where to listen. A port of 0 is any that is free.
type Addresses struct {
	// APIPort is on loopback.
	APIPort uint16
	// AdminAddr serves the startup probe and the metrics.
	AdminAddr string
	// LocalAddr is on loopback, and serves what only the pod's administrators may read, through pods/portforward.
	LocalAddr string
	// EgressAddr is "" if the pod has no egress.
	EgressAddr string
	// InboundAddr and RelayAddr are "" if the pod has no serving ports.
	InboundAddr, RelayAddr string
}

// Handlers are what is served.
type Handlers struct {
	API, Local, Metrics http.Handler
	Egress              func(context.Context, net.Listener) error
	Relay               func(ctx context.Context, inbound, fromShards *net.TCPListener)
	// Ready is closed once the operator may be served. Until then, its connections wait in the kernel's queue.
	Ready <-chan struct{}
	// Untrusted is called when a client refuses the pod's certificate.
	Untrusted func()
}

// Server has its ports open.
type Server struct {
	trust certs.Trust
	leaf  *tls.Certificate
	log   *slog.Logger

	api                  []net.Listener
	admin, local, egress net.Listener
	inbound, relay       net.Listener
}

// Listen publishes the pod's CA and opens the ports.
func Listen(pod podspec.Runtime, addresses Addresses, trust certs.Trust, log *slog.Logger) (s *Server, err error) {
	s = &Server{trust: trust, log: log}
	if s.leaf, err = trust.CA.Issue(pod.ServerNames...); err != nil {
		return nil, fmt.Errorf("issue the pod's certificate: %w", err)
	}
	if err := trust.Publish(); err != nil {
		return nil, err
	}
	// Loopback cannot lose a peer silently, so keep-alives would only wake the process.
	loopback := net.ListenConfig{KeepAlive: -1}
	api, err := loopback.Listen(context.Background(), "tcp", Address("127.0.0.1", addresses.APIPort))
	if err != nil {
		return nil, fmt.Errorf("listen for the operator: %w", err)
	}
	s.api = []net.Listener{api}
	port := api.Addr().(*net.TCPAddr).AddrPort().Port()
	if api6, err := loopback.Listen(context.Background(), "tcp", Address("::1", port)); err == nil { // The pod may have no IPv6.
		s.api = append(s.api, api6)
	}
	if pod.AliasAddr != "" {
		if alias, err := loopback.Listen(context.Background(), "tcp", pod.AliasAddr); err == nil {
			s.api = append(s.api, alias)
		} else {
			log.Warn("Clients that dial kubernetes.default.svc will not get through", "error", err)
		}
	}
	for listener, address := range map[*net.Listener]string{
		&s.admin: addresses.AdminAddr, &s.local: addresses.LocalAddr, &s.egress: addresses.EgressAddr, &s.inbound: addresses.InboundAddr, &s.relay: addresses.RelayAddr,
	} {
		if address != "" && err == nil {
			*listener, err = net.Listen("tcp", address)
		}
	}
	return s, err
}

// Address joins a host and a port.
func Address(host string, port uint16) string { return net.JoinHostPort(host, strconv.Itoa(int(port))) }

// APIAddr is where the operator's connections arrive.
func (s *Server) APIAddr() string { return s.api[0].Addr().String() }

// AdminAddr is where the startup probe and the metrics are.
func (s *Server) AdminAddr() string { return s.admin.Addr().String() }

// LocalAddr is where a command reads what the pod has done.
func (s *Server) LocalAddr() string { return s.local.Addr().String() }

// EgressAddr is where a pod with egress sends its outbound calls.
func (s *Server) EgressAddr() string { return s.egress.Addr().String() }

// Serve runs until ctx ends, or a port fails.
func (s *Server) Serve(ctx context.Context, h Handlers) error {
	group, ctx := errgroup.WithContext(ctx)
	serve := func(listener net.Listener, after <-chan struct{}, run func(context.Context, net.Listener) error) {
		group.Go(func() error {
			defer func() { _ = listener.Close() }()
			select {
			case <-after:
				return run(ctx, listener)
			case <-ctx.Done():
				return nil
			}
		})
	}
	now := make(chan struct{})
	close(now)
	serve(s.admin, now, s.http(adminHandler(h), nil, h))
	serve(s.local, now, s.http(h.Local, nil, h))
	for _, listener := range s.api {
		serve(listener, h.Ready, s.http(h.API, s.tlsConfig(), h))
	}
	if s.egress != nil {
		serve(s.egress, h.Ready, h.Egress)
	}
	if s.inbound != nil {
		serve(s.inbound, h.Ready, func(ctx context.Context, inbound net.Listener) error {
			h.Relay(ctx, inbound.(*net.TCPListener), s.relay.(*net.TCPListener))
			return nil
		})
	}
	for ticks := time.Tick(republishEvery); ; {
		select {
		case <-ticks:
			if err := s.trust.Publish(); err != nil {
				s.log.Error("Cannot update the CAs that the operator trusts", "error", err)
			}
		case <-ctx.Done():
			return group.Wait()
		}
	}
}

// http returns a function that serves a listener, by TLS if there is a config.
func (s *Server) http(handler http.Handler, secure *tls.Config, h Handlers) func(context.Context, net.Listener) error {
	return func(ctx context.Context, listener net.Listener) (err error) {
		server := &http.Server{
			Handler: handler, TLSConfig: secure, BaseContext: func(net.Listener) context.Context { return ctx },
			HTTP2: &http.HTTP2Config{MaxConcurrentStreams: maxStreams}, ReadHeaderTimeout: headerTimeout,
			ErrorLog: log.New(handshakeLog{s.log, h.Untrusted}, "", 0),
		}
		defer context.AfterFunc(ctx, func() { _ = server.Close() })()
		if secure != nil {
			err = server.ServeTLS(listener, "", "")
		} else {
			server.IdleTimeout = 2 * time.Minute
			err = server.Serve(listener)
		}
		if errors.Is(err, http.ErrServerClosed) {
			return nil
		}
		return err
	}
}

func (s *Server) tlsConfig() *tls.Config {
	return &tls.Config{
		Certificates: []tls.Certificate{*s.leaf},
		MinVersion:   tls.VersionTLS12,
		// A client's certificate is asked for only to tell it why that cannot work.
		ClientAuth: tls.RequestClientCert,
		// On loopback a connection costs little and multiplexing much, so a client that speaks both gets HTTP/1.1.
		NextProtos: []string{"http/1.1", "h2"},
	}
}

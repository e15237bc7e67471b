package upstream

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"net"
	"net/http"
	"time"

	"ctrlmesh.dev/ctrlmesh/proxy/internal/quick"
)

const (
	connectTimeout = 10 * time.Second
	// idleTimeout is less than the apiserver's 90 s: closing first avoids a race with it.
	idleTimeout = time.Minute
	maxIdle     = 64
)

// Options say how to reach the apiserver.
type Options struct {
	// Address is the host:port that the apiserver's certificate must name.
	Address string
	// Dial connects to it.
	Dial func(context.Context, *net.Dialer) (net.Conn, error)
	// Roots is called for each new connection, so the cluster's CA can change.
	Roots func() (*x509.CertPool, error)
}

// unreachable is a failure to connect: the apiserver has seen nothing of the request.
type unreachable struct{ error }

func (u unreachable) Unwrap() error { return u.error }

// transport speaks HTTP/1.1 only. On one hop that is cheaper than HTTP/2, it carries SPDY and WebSocket
// upgrades, and a watch whose reader stalls is held back by TCP rather than buffered here.
type transport struct {
	reads  reads
	others *http.Transport
}

func newTransport(opts Options) *transport {
	dial := func(ctx context.Context) (net.Conn, error) {
		conn, err := connect(ctx, opts)
		if err != nil {
			return nil, unreachable{err}
		}
		return conn, nil
	}
	return &transport{reads: reads{connect: dial}, others: &http.Transport{
		DialTLSContext:      func(ctx context.Context, _, _ string) (net.Conn, error) { return dial(ctx) },
		DisableCompression:  true,
		MaxIdleConnsPerHost: maxIdle,
		IdleConnTimeout:     idleTimeout,
	}}
}

func (t *transport) closeIdle() {
	t.reads.closeIdle()
	t.others.CloseIdleConnections()
}

func connect(ctx context.Context, opts Options) (net.Conn, error) {
	host, _, err := net.SplitHostPort(opts.Address)
	if err != nil {
		return nil, err
	}
	roots, err := opts.Roots()
	if err != nil {
		return nil, fmt.Errorf("read the cluster's CA: %w", err)
	}
	ctx, cancel := context.WithTimeout(ctx, connectTimeout)
	defer cancel()
	// Keep-alives find a dead peer in 30 s, as HTTP/2 pings would.
	raw, err := opts.Dial(ctx, &net.Dialer{
		KeepAliveConfig: net.KeepAliveConfig{Enable: true, Idle: 15 * time.Second, Interval: 5 * time.Second, Count: 3},
	})
	if err != nil {
		return nil, err
	}
	conn := tls.Client(quick.Conn(raw), &tls.Config{ServerName: host, RootCAs: roots, MinVersion: tls.VersionTLS12})
	if err := conn.HandshakeContext(ctx); err != nil {
		_ = raw.Close()
		return nil, err
	}
	return conn, nil
}

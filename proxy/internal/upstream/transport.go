// Package upstream is the end of the proxy's chain. It sends requests to the apiserver, with the caller's own credentials
// and no others.
package upstream

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"net"
	"net/http"
	"sync/atomic"
	"time"

	"ctrlmesh.dev/ctrlmesh/proxy/internal/request"
)

const (
	connectTimeout = 10 * time.Second
	// idleTimeout is less than the apiserver's 90 s: closing first avoids a race with it.
	idleTimeout = time.Minute
	maxIdle     = 64

	// deadAfter is how long the apiserver may leave data or keep-alives unacknowledged before the connection is given up.
	// With one keep-alive interval on top, that stays within the 45 s that client-go's HTTP/2 pings would take.
	deadAfter         = 20 * time.Second
	keepAliveInterval = 5 * time.Second

	// nearWithin is how soon a small request is answered on a cluster's own network. There, gzip costs more time than it saves.
	nearWithin = 5 * time.Millisecond
	// headerBuffer is for each direction of each connection, and so of each watch. Bodies mostly pass it by.
	headerBuffer = 2 << 10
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

// Transport speaks HTTP/1.1 only. On one hop that is cheaper than HTTP/2, it carries SPDY and WebSocket
// upgrades, and a watch whose reader stalls is held back by TCP rather than buffered here.
type Transport struct {
	address string
	// compressed asks for gzip and unpacks it, unless the request has an Accept-Encoding of its own.
	plain, compressed *http.Transport
	// near is set once any answer has begun within nearWithin.
	near atomic.Bool
}

// New returns a Transport that has not yet connected.
func New(opts Options) *Transport {
	t := &Transport{address: opts.Address, compressed: &http.Transport{
		DialTLSContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
			conn, err := connect(ctx, opts)
			if err != nil {
				return nil, fmt.Errorf("%w: %w", request.ErrNotSent, err)
			}
			return conn, nil
		},
		MaxIdleConnsPerHost: maxIdle,
		IdleConnTimeout:     idleTimeout,
		ReadBufferSize:      headerBuffer,
		WriteBufferSize:     headerBuffer,
	}}
	t.plain = t.compressed.Clone()
	t.plain.DisableCompression = true
	return t
}

// Close drops the idle connections.
func (t *Transport) Close() {
	t.plain.CloseIdleConnections()
	t.compressed.CloseIdleConnections()
}

// RoundTrip sends a request. The body of a successful watch is request.Events.
func (t *Transport) RoundTrip(r *http.Request) (*http.Response, error) {
	if request.From(r.Context()).IsWatch() {
		return t.watch(r)
	}
	return t.send(r)
}

func (t *Transport) send(r *http.Request) (*http.Response, error) {
	if info := request.From(r.Context()); !t.near.Load() && (info.IsList() || info.IsStreamingList()) {
		return t.sendBy(t.compressed, r)
	}
	return t.Send(r)
}

// Send passes a request on as it is.
func (t *Transport) Send(r *http.Request) (*http.Response, error) { return t.sendBy(t.plain, r) }

// sendBy shares r's headers with the outgoing request, since copying them costs more than all the stages do.
func (t *Transport) sendBy(transport *http.Transport, r *http.Request) (*http.Response, error) {
	out, target := *r, *r.URL
	target.Scheme, target.Host = "https", t.address
	out.URL, out.Host, out.RequestURI, out.Close = &target, "", "", false
	if out.ContentLength == 0 {
		out.Body = nil
	}
	sent := time.Now()
	resp, err := transport.RoundTrip(&out)
	if err == nil && time.Since(sent) < nearWithin {
		t.near.Store(true)
	}
	return resp, err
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
	raw, err := opts.Dial(ctx, &net.Dialer{
		// Keep-alives cover an idle connection. Linux sends none while data is unacknowledged, which setUserTimeout covers.
		KeepAliveConfig: net.KeepAliveConfig{Enable: true, Idle: deadAfter - 2*keepAliveInterval, Interval: keepAliveInterval, Count: 2},
		Control:         setUserTimeout,
	})
	if err != nil {
		return nil, err
	}
	conn := tls.Client(raw, &tls.Config{ServerName: host, RootCAs: roots, MinVersion: tls.VersionTLS12})
	if err := conn.HandshakeContext(ctx); err != nil {
		_ = raw.Close()
		return nil, err
	}
	return conn, nil
}

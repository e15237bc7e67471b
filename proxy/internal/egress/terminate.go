package egress

import (
	"bufio"
	"context"
	"crypto/tls"
	"net"
	"net/http"
	"net/url"
	"sync"
	"time"

	"ctrlmesh.dev/ctrlmesh/certs"
)

const (
	// tlsHandshakeRecord is the first byte that a TLS client sends.
	tlsHandshakeRecord = 22
	maxLeaves          = 256
)

// terminate accepts a CONNECT and serves what comes through it as ordinary requests.
func (s *Server) terminate(w http.ResponseWriter, r *http.Request, host string) {
	raw, buffered, err := acceptConnect(w)
	if err != nil {
		return
	}
	_ = raw.SetDeadline(time.Now().Add(headerTimeout))
	first, err := buffered.Peek(1)
	if err != nil {
		_ = raw.Close()
		return
	}
	_ = raw.SetDeadline(time.Time{})
	inner := &innerConn{Conn: raw, reader: buffered, origin: url.URL{Scheme: "http", Host: r.URL.Host}}
	if first[0] != tlsHandshakeRecord {
		s.terminated.give(inner)
		return
	}
	inner.origin.Scheme = "https"
	s.terminated.give(tls.Server(inner, &tls.Config{
		MinVersion:     tls.VersionTLS12,
		NextProtos:     []string{"h2", "http/1.1"},
		GetCertificate: func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return s.leaves.get(s.opts.CA, host) },
	}))
}

// innerConn is the inside of a terminated CONNECT.
type innerConn struct {
	net.Conn
	reader *bufio.Reader
	origin url.URL
}

func (c *innerConn) Read(b []byte) (int, error) {
	if c.reader.Buffered() > 0 {
		return c.reader.Read(b)
	}
	return c.Conn.Read(b)
}

type originKey struct{}

func withOrigin(ctx context.Context, conn net.Conn) context.Context {
	if secure, ok := conn.(*tls.Conn); ok {
		conn = secure.NetConn()
	}
	if inner, ok := conn.(*innerConn); ok {
		return context.WithValue(ctx, originKey{}, &inner.origin)
	}
	return ctx
}

// originOf returns the target of the CONNECT that a request came through, or nil.
func originOf(ctx context.Context) *url.URL {
	origin, _ := ctx.Value(originKey{}).(*url.URL)
	return origin
}

// connListener is a listener for connections that are already open.
type connListener struct {
	conns  chan net.Conn
	closed chan struct{}
	once   sync.Once
}

func newConnListener() *connListener {
	return &connListener{conns: make(chan net.Conn), closed: make(chan struct{})}
}

func (h *connListener) give(conn net.Conn) {
	select {
	case h.conns <- conn:
	case <-h.closed:
		_ = conn.Close()
	}
}

func (h *connListener) Accept() (net.Conn, error) {
	select {
	case conn := <-h.conns:
		return conn, nil
	case <-h.closed:
		return nil, net.ErrClosed
	}
}

func (h *connListener) Close() error {
	h.once.Do(func() { close(h.closed) })
	return nil
}

func (h *connListener) Addr() net.Addr { return &net.TCPAddr{} }

// leaves remembers the certificates of terminated hosts.
type leaves struct {
	mu     sync.Mutex
	byHost map[string]*tls.Certificate
}

func (l *leaves) get(ca *certs.CA, host string) (*tls.Certificate, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if leaf := l.byHost[host]; leaf != nil {
		return leaf, nil
	}
	leaf, err := ca.Issue(host)
	if err != nil {
		return nil, err
	}
	if l.byHost == nil || len(l.byHost) >= maxLeaves {
		l.byHost = map[string]*tls.Certificate{}
	}
	l.byHost[host] = leaf
	return leaf, nil
}

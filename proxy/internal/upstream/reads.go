package upstream

import (
	"bufio"
	"context"
	"io"
	"net"
	"net/http"
	"sync"
	"time"
)

// reads sends GETs from the caller's own goroutine. http.Transport passes each request through two more, which for a
// sidecar that wakes with cold caches is a good part of its delay, and for a watch half of its goroutines.
//
// Those goroutines are also what notices that an idle connection has died. Here the next request finds that out and is
// sent again, so nothing but a GET may come this way.
type reads struct {
	connect func(context.Context) (net.Conn, error)

	mu sync.Mutex
	// idle is in order of last use.
	idle []*readConn
}

type readConn struct {
	net.Conn
	*bufio.ReadWriter
	idleSince time.Time
}

// RoundTrip implements http.RoundTripper for a GET with no body.
func (p *reads) RoundTrip(r *http.Request) (*http.Response, error) {
	if c := p.take(); c != nil {
		if resp, err := p.exchange(c, r); err == nil || r.Context().Err() != nil {
			return resp, err
		}
		p.closeIdle() // They are older still.
	}
	conn, err := p.connect(r.Context())
	if err != nil {
		return nil, err
	}
	return p.exchange(&readConn{Conn: conn, ReadWriter: bufio.NewReadWriter(bufio.NewReader(conn), bufio.NewWriter(conn))}, r)
}

func (p *reads) exchange(c *readConn, r *http.Request) (resp *http.Response, err error) {
	detach := context.AfterFunc(r.Context(), c.drop)
	if err = r.Write(c.Writer); err == nil {
		err = c.Flush()
	}
	for err == nil && (resp == nil || resp.StatusCode < http.StatusOK) {
		resp, err = http.ReadResponse(c.Reader, r)
	}
	if err != nil {
		detach()
		c.drop()
		return nil, err
	}
	resp.Body = &readBody{Reader: resp.Body, pool: p, conn: c, detach: detach, reusable: !resp.Close, whole: resp.Body == http.NoBody}
	return resp, nil
}

func (c *readConn) drop() { _ = c.Close() }

func (p *reads) take() *readConn {
	p.mu.Lock()
	defer p.mu.Unlock()
	for len(p.idle) > 0 && time.Since(p.idle[0].idleSince) > idleTimeout {
		go p.idle[0].drop()
		p.idle[0], p.idle = nil, p.idle[1:]
	}
	last := len(p.idle) - 1
	if last < 0 {
		return nil
	}
	c := p.idle[last]
	p.idle[last], p.idle = nil, p.idle[:last]
	return c
}

// keep reports false if there are enough idle connections.
func (p *reads) keep(c *readConn) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.idle) >= maxIdle {
		return false
	}
	c.idleSince, p.idle = time.Now(), append(p.idle, c)
	return true
}

func (p *reads) closeIdle() {
	for c := p.take(); c != nil; c = p.take() {
		c.drop()
	}
}

// readBody gives its connection back when it is closed, if it was read to the end.
type readBody struct {
	io.Reader
	pool            *reads
	conn            *readConn
	detach          func() bool
	reusable, whole bool
}

func (b *readBody) Read(buf []byte) (int, error) {
	if b.conn == nil {
		return 0, http.ErrBodyReadAfterClose
	}
	n, err := b.Reader.Read(buf)
	b.whole = b.whole || err == io.EOF
	return n, err
}

func (b *readBody) Close() error {
	c := b.conn
	b.conn = nil
	if c != nil && (!b.detach() || !b.reusable || !b.whole || !b.pool.keep(c)) {
		c.drop()
	}
	return nil
}

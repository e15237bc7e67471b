package proxy_test

import (
	"net"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// link is a TCP relay between a proxy and the apiserver, which a test can break.
type link struct {
	addr string

	mu    sync.Mutex
	wake  *sync.Cond
	conns map[*linkConn]struct{}
	down  bool
	// received counts the bytes from the apiserver.
	received int
	// cutAfter, unless 0, closes each connection once it has carried that much from the apiserver.
	cutAfter int
	// holdAfter, unless 0, holds back the answers on each connection that has carried that much to the apiserver.
	holdAfter int
	// delay is added to each piece from the apiserver.
	delay time.Duration
}

type linkConn struct {
	proxy, server  net.Conn
	sent, received int
}

func newLink(t testing.TB, target string) *link {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	l := &link{addr: listener.Addr().String(), conns: map[*linkConn]struct{}{}}
	l.wake = sync.NewCond(&l.mu)
	t.Cleanup(func() {
		_ = listener.Close()
		l.set(func() { l.down, l.holdAfter = true, 0 })
	})
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			go l.serve(conn, target)
		}
	}()
	return l
}

// set changes the link's fields.
func (l *link) set(change func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	change()
	for c := range l.conns {
		if l.down || l.cutAfter > 0 && c.received >= l.cutAfter {
			c.close()
		}
	}
	l.wake.Broadcast()
}

// reset closes the connections. One that is just being made may escape it.
func (l *link) reset() {
	l.set(func() { l.down = true })
	l.set(func() { l.down = false })
}

func (l *link) open() (n int) {
	l.set(func() { n = len(l.conns) })
	return n
}

func (c *linkConn) close() { _, _ = c.proxy.Close(), c.server.Close() }

func (l *link) serve(conn net.Conn, target string) {
	server, err := net.Dial("tcp", target)
	if err != nil {
		_ = conn.Close()
		return
	}
	c := &linkConn{proxy: conn, server: server}
	l.set(func() { l.conns[c] = struct{}{} })
	defer l.set(func() { delete(l.conns, c) })
	go c.pump(server, conn, func(n int) { l.set(func() { c.sent += n }) })
	c.pump(conn, server, func(n int) {
		var delay time.Duration
		defer func() { time.Sleep(delay) }()
		l.set(func() {
			delay = l.delay
			c.received, l.received = c.received+n, l.received+n
			for l.holdAfter > 0 && c.sent >= l.holdAfter {
				l.wake.Wait()
			}
		})
	})
}

func (c *linkConn) pump(dst, src net.Conn, before func(n int)) {
	defer c.close()
	for buf := make([]byte, 16<<10); ; {
		n, err := src.Read(buf)
		if err != nil {
			return
		}
		before(n)
		if _, err := dst.Write(buf[:n]); err != nil {
			return
		}
	}
}

func (l *link) bytes() (n int) {
	l.set(func() { n = l.received })
	return n
}

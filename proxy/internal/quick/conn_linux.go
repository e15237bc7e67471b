package quick

import (
	"io"
	"net"
	"syscall"
	"unsafe"
)

// small is the most that moves by raw calls before one ordinary call is made, unless the connection falls idle first.
const small = 16 << 10

// Conn wraps a TCP connection. Like crypto/tls, the caller must not overlap two reads, or two writes.
func Conn(c net.Conn) net.Conn {
	tcp, ok := c.(*net.TCPConn)
	if !ok {
		return c
	}
	raw, err := tcp.SyscallConn()
	if err != nil {
		return c
	}
	q := &conn{Conn: c, raw: raw, in: transfer{trap: syscall.SYS_READ}, out: transfer{trap: syscall.SYS_WRITE}}
	q.in.call, q.out.call = q.in.attempt, q.out.attempt
	return q
}

type conn struct {
	net.Conn
	raw     syscall.RawConn
	in, out transfer
}

// transfer is one direction. It is its own callback's state, so that a call allocates nothing.
type transfer struct {
	trap uintptr
	call func(fd uintptr) bool
	buf  []byte
	// n is what the last attempt moved, and run what has moved since the socket last had to be waited for.
	n, run int
	errno  syscall.Errno
}

func (t *transfer) attempt(fd uintptr) (done bool) {
	n, _, errno := syscall.RawSyscall(t.trap, fd, uintptr(unsafe.Pointer(unsafe.SliceData(t.buf))), uintptr(len(t.buf)))
	if errno == syscall.EAGAIN {
		t.run = 0
		return false
	}
	if t.errno = errno; errno == 0 {
		t.n = int(n)
	}
	return true
}

func (c *conn) Read(b []byte) (int, error) {
	t := &c.in
	if len(b) == 0 || t.run > small {
		t.run = 0
		return c.Conn.Read(b)
	}
	t.buf, t.n, t.errno = b, 0, 0
	err := c.raw.Read(t.call)
	t.buf, t.run = nil, t.run+t.n
	switch {
	case err != nil || t.n > 0:
		return t.n, err
	case t.errno == 0:
		return 0, io.EOF
	case t.errno == syscall.EINTR:
		return c.Conn.Read(b)
	}
	return 0, &net.OpError{Op: "read", Net: "tcp", Source: c.LocalAddr(), Addr: c.RemoteAddr(), Err: t.errno}
}

func (c *conn) Write(b []byte) (int, error) {
	if len(b) == 0 || len(b) >= small {
		return c.Conn.Write(b)
	}
	t := &c.out
	t.buf, t.n, t.errno = b, 0, 0
	_ = c.raw.Write(t.call)
	if t.buf = nil; t.n == len(b) {
		return t.n, nil
	}
	n, err := c.Conn.Write(b[t.n:]) // It writes the rest, or fails as the attempt did.
	return t.n + n, err
}

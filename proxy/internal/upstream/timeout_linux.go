package upstream

import (
	"cmp"
	"syscall"

	"golang.org/x/sys/unix"
)

// setUserTimeout has the kernel close a connection whose data goes unacknowledged for deadAfter. By default it would
// retransmit for a quarter of an hour.
func setUserTimeout(_, _ string, conn syscall.RawConn) error {
	var failure error
	err := conn.Control(func(fd uintptr) {
		failure = unix.SetsockoptInt(int(fd), unix.IPPROTO_TCP, unix.TCP_USER_TIMEOUT, int(deadAfter.Milliseconds()))
	})
	return cmp.Or(err, failure)
}

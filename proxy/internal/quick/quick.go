// Package quick makes small reads and writes on TCP connections cheaper.
//
// Every ordinary system call of an idle Go process wakes the runtime's monitor thread, in case the call blocks.
// Calls on a non-blocking socket never do, and for a sidecar, which is idle between any two packets, those wake-ups
// were a quarter of its CPU time. So small transfers use raw calls. Large ones do not, because it is that monitor
// which keeps a busy stream from starving the others.
package quick

import "net"

// Listener makes the connections that it accepts quick.
type Listener struct{ net.Listener }

// Accept waits for the next connection.
func (l Listener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	return Conn(conn), nil
}

//go:build !linux

package quick

import "net"

// Conn returns its argument: pods run on Linux.
func Conn(conn net.Conn) net.Conn { return conn }

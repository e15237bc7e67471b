//go:build !linux

package relay

import (
	"errors"
	"net"
)

func originalPort(*net.TCPConn) (uint16, error) { return 0, errors.ErrUnsupported }

func cork(*net.TCPConn) {}

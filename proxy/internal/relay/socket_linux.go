package relay

import (
	"encoding/binary"
	"errors"
	"net"

	"golang.org/x/sys/unix"
)

// originalPort asks connection tracking. The option has one number in both families, and yields a sockaddr, whose port is in
// its third and fourth byte. These two calls are the ones that have a buffer of the right size.
func originalPort(conn *net.TCPConn) (port uint16, err error) {
	raw, err := conn.SyscallConn()
	if err != nil {
		return 0, err
	}
	failure := raw.Control(func(fd uintptr) {
		if conn.LocalAddr().(*net.TCPAddr).IP.To4() != nil {
			var address *unix.IPv6Mreq
			address, err = unix.GetsockoptIPv6Mreq(int(fd), unix.SOL_IP, unix.SO_ORIGINAL_DST)
			port = binary.BigEndian.Uint16(address.Multiaddr[2:])
			return
		}
		var info *unix.IPv6MTUInfo
		info, err = unix.GetsockoptIPv6MTUInfo(int(fd), unix.SOL_IPV6, unix.SO_ORIGINAL_DST)
		port = binary.BigEndian.Uint16(binary.NativeEndian.AppendUint16(nil, info.Addr.Port))
	})
	return port, errors.Join(failure, err)
}

// cork holds back what is written, so that it leaves in one packet with the close. If that fails, they leave a moment apart.
func cork(conn *net.TCPConn) {
	if raw, err := conn.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { _ = unix.SetsockoptInt(int(fd), unix.IPPROTO_TCP, unix.TCP_CORK, 1) })
	}
}

package initcontainer

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"time"
)

const verifyTimeout = 5 * time.Second

// verify stands in for the sidecar, which has not started yet, and dials target as a client would.
// The stand-in speaks first, so nothing is sent to the real apiserver when the redirect fails.
func verify(ctx context.Context, target netip.AddrPort, sidecarPort uint16) error {
	ctx, cancel := context.WithTimeout(ctx, verifyTimeout)
	defer cancel()

	loopback := netip.AddrFrom4([4]byte{127, 0, 0, 1})
	if target.Addr().Is6() {
		loopback = netip.IPv6Loopback()
	}
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", netip.AddrPortFrom(loopback, sidecarPort).String())
	if err != nil {
		return fmt.Errorf("listen on the sidecar's port: %w", err)
	}
	defer func() { _ = listener.Close() }()
	greeting := rand.Text()
	go greet(listener, greeting)

	if err := expect(ctx, target, greeting); err != nil {
		return fmt.Errorf("a test connection to %s did not reach the sidecar's port (a CNI that balances Services at the socket, such as Cilium, skips iptables): %w", target, err)
	}
	return nil
}

func greet(listener net.Listener, greeting string) {
	for {
		conn, err := listener.Accept()
		if err != nil {
			return
		}
		_, _ = io.WriteString(conn, greeting) // A failure shows at the reading end.
		_ = conn.Close()
	}
}

func expect(ctx context.Context, target netip.AddrPort, greeting string) error {
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", target.String())
	if err != nil {
		return err
	}
	defer func() { _ = conn.Close() }()
	defer context.AfterFunc(ctx, func() { _ = conn.SetDeadline(time.Now()) })()
	answer := make([]byte, len(greeting))
	if _, err := io.ReadFull(conn, answer); err != nil {
		return err
	}
	if string(answer) != greeting {
		return errors.New("another server answered")
	}
	return nil
}

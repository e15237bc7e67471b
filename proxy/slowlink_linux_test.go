package proxy_test

import (
	"io"
	"net"
	"os"
	"os/exec"
	"runtime"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

// slowLink returns a loopback address that leads to target over 100 Mbit/s and a round trip of 20 ms. The link is a TUN
// device in a network namespace of its own, so TCP meets it as it would a real one. Not every kernel has netem. It needs root.
func slowLink(t testing.TB, target string) string {
	calls, done := make(chan func()), make(chan struct{})
	go func() {
		runtime.LockOSThread() // The thread, and with it the namespace, ends with this goroutine.
		for call := range calls {
			call()
			done <- struct{}{}
		}
	}()
	t.Cleanup(func() { close(calls) })
	inside := func(call func() error) (err error) {
		calls <- func() { err = call() }
		<-done
		return err
	}
	require.NoError(t, inside(func() error { return unix.Unshare(unix.CLONE_NEWNET) }))
	var device int
	require.NoError(t, inside(func() (err error) {
		if device, err = unix.Open("/dev/net/tun", unix.O_RDWR|unix.O_NONBLOCK|unix.O_CLOEXEC, 0); err != nil {
			return err
		}
		settings, _ := unix.NewIfreq("slow") // The name is short enough.
		settings.SetUint16(unix.IFF_TUN | unix.IFF_NO_PI)
		return unix.IoctlIfreq(device, unix.TUNSETIFF, settings)
	}))
	tun := os.NewFile(uintptr(device), "slow")
	go reflectPackets(tun, 10*time.Millisecond)
	const setUp = "ip address add 192.0.2.1/24 dev slow && ip link set slow up && tc qdisc add dev slow root tbf rate 100mbit burst 32kb latency 50ms"
	require.NoError(t, inside(exec.CommandContext(t.Context(), "sh", "-c", setUp).Run))

	var far net.Listener
	require.NoError(t, inside(func() (err error) { far, err = net.Listen("tcp4", "192.0.2.1:443"); return err }))
	near, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	t.Cleanup(func() { _, _, _ = near.Close(), far.Close(), tun.Close() })
	go relayTo(far, func() (net.Conn, error) { return net.Dial("tcp", target) })
	go relayTo(near, func() (conn net.Conn, err error) {
		err = inside(func() error { conn, err = net.Dial("tcp4", "192.0.2.2:443"); return err })
		return conn, err
	})
	return near.Addr().String()
}

// reflectPackets sends each IPv4 packet back with its addresses swapped, which leaves its checksums right.
func reflectPackets(tun *os.File, delay time.Duration) {
	type packet struct {
		data []byte
		due  time.Time
	}
	underWay := make(chan packet, 10_000)
	defer close(underWay)
	go func() {
		for p := range underWay {
			time.Sleep(time.Until(p.due))
			source := [4]byte(p.data[12:])
			copy(p.data[12:16], p.data[16:])
			copy(p.data[16:], source[:])
			_, _ = tun.Write(p.data) // TCP sends it again.
		}
	}()
	for {
		data := make([]byte, 1500)
		n, err := tun.Read(data)
		if err != nil {
			return
		}
		underWay <- packet{data[:n], time.Now().Add(delay)}
	}
}

func relayTo(listener net.Listener, dial func() (net.Conn, error)) {
	for {
		from, err := listener.Accept()
		if err != nil {
			return
		}
		to, err := dial()
		if err != nil {
			_ = from.Close()
			continue
		}
		for _, ends := range [][2]net.Conn{{to, from}, {from, to}} {
			go func() {
				_, _ = io.Copy(ends[0], ends[1])
				_ = ends[0].Close()
			}()
		}
	}
}

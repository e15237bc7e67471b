package quick

import (
	"bytes"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func pair(t *testing.T) (quick net.Conn, peer *net.TCPConn) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	dialled, err := net.Dial("tcp", listener.Addr().String())
	require.NoError(t, err)
	quick, err = Listener{listener}.Accept()
	require.NoError(t, err)
	require.NoError(t, listener.Close())
	t.Cleanup(func() { _, _ = quick.Close(), dialled.Close() })
	return quick, dialled.(*net.TCPConn)
}

func TestBytesSurviveWritesOfAnySize(t *testing.T) {
	quick, peer := pair(t)
	random, sent := rand.NewChaCha8([32]byte{}), make([]byte, 16<<20)
	_, _ = random.Read(sent)
	go func() {
		_, _ = io.Copy(peer, peer)
	}()
	go func() {
		for rest := sent; len(rest) > 0; {
			n, err := quick.Write(rest[:min(len(rest), int(random.Uint64()%20000))])
			if rest = rest[n:]; err != nil {
				return
			}
		}
	}()
	got := make([]byte, len(sent))
	_, err := io.ReadFull(quick, got)
	require.NoError(t, err)
	require.True(t, bytes.Equal(sent, got))
}

func TestErrorsAreThoseOfAnOrdinaryConnection(t *testing.T) {
	for want, cause := range map[error]func(net.Conn, *net.TCPConn){
		io.EOF:                 func(_ net.Conn, peer *net.TCPConn) { _ = peer.Close() },
		syscall.ECONNRESET:     func(_ net.Conn, peer *net.TCPConn) { _, _ = peer.SetLinger(0), peer.Close() },
		net.ErrClosed:          func(quick net.Conn, _ *net.TCPConn) { _ = quick.Close() },
		os.ErrDeadlineExceeded: func(quick net.Conn, _ *net.TCPConn) { _ = quick.SetReadDeadline(time.Now()) },
	} {
		quick, peer := pair(t)
		go cause(quick, peer)
		_, err := quick.Read(make([]byte, 1))
		require.ErrorIs(t, err, want)
	}

	quick, _ := pair(t)
	require.NoError(t, quick.SetWriteDeadline(time.Now().Add(50*time.Millisecond)))
	var err error
	for chunk := make([]byte, 10000); err == nil; {
		_, err = quick.Write(chunk)
	}
	require.ErrorIs(t, err, os.ErrDeadlineExceeded)
}

package relay

import (
	"context"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"net"
	"time"

	"ctrlmesh.dev/ctrlmesh/internal/ledger"
)

// dialTimeout leaves an admission, which has 10 s by default, the time to try another pod.
const dialTimeout = 2 * time.Second

// hello begins a connection between sidecars. The serving pod answers it with welcome once it has reached its operator.
type hello struct {
	// Pod is the hash of the serving pod's UID.
	Pod  [sha256.Size]byte
	Port uint16
}

const (
	welcome = '+'
	// ping, as the port, asks only whether the serving pod's sidecar can be reached.
	ping = 0
)

func newHello(uid string, port uint16) hello { return hello{sha256.Sum256([]byte(uid)), port} }

func readHello(conn *net.TCPConn) (h hello, err error) {
	err = errors.Join(conn.SetReadDeadline(time.Now().Add(dialTimeout)), binary.Read(conn, binary.BigEndian, &h), conn.SetReadDeadline(time.Time{}))
	return h, err
}

func dial(ctx context.Context, address string) (*net.TCPConn, error) {
	conn, err := (&net.Dialer{Timeout: dialTimeout}).DialContext(ctx, "tcp", address)
	if err != nil {
		return nil, err
	}
	return conn.(*net.TCPConn), nil
}

// dialOperator goes by the pod's address, so that a port which the operator has opened on loopback alone stays private.
func dialOperator(ctx context.Context, caller *net.TCPConn, port uint16) (*net.TCPConn, error) {
	return dial(ctx, (&net.TCPAddr{IP: caller.LocalAddr().(*net.TCPAddr).IP, Port: int(port)}).String())
}

func dialServingPod(ctx context.Context, pod ledger.ServingPod, port uint16) (*net.TCPConn, error) {
	conn, err := dial(ctx, pod.Address)
	if err != nil {
		return nil, err
	}
	var answer [1]byte
	err = errors.Join(conn.SetDeadline(time.Now().Add(dialTimeout)), binary.Write(conn, binary.BigEndian, newHello(pod.UID, port)),
		binary.Read(conn, binary.BigEndian, &answer), conn.SetDeadline(time.Time{}))
	if err != nil || answer[0] != welcome {
		return nil, errors.Join(errors.New("the serving pod has refused"), err, conn.Close())
	}
	return conn, nil
}

// answerPing lets the other end close first, so that no reset overtakes the answer. A failure is for that end to report.
func answerPing(conn *net.TCPConn) {
	_ = conn.SetDeadline(time.Now().Add(dialTimeout))
	_, _ = conn.Write([]byte{welcome})
	_, _ = conn.Read(make([]byte, 1))
}

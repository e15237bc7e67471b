package relay_test

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"net"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/util/sets"

	"ctrlmesh.dev/ctrlmesh/internal/ledger"
	"ctrlmesh.dev/ctrlmesh/internal/ownership"
	"ctrlmesh.dev/ctrlmesh/proxy/internal/relay"
)

// pod is a relay on loopback, before an operator that answers each line with the pod's name. A second listener stands in for iptables.
type pod struct {
	*relay.Relay
	inbound string
	listed  ledger.ServingPod
	// stop ends the relay, and closeOperator the operator.
	stop, closeOperator func()
}

// cluster gives each pod a loopback address of its own, and all operators one port.
type cluster struct {
	*testing.T
	port   uint16
	pods   []*pod
	ledger ledger.Ledger
}

func newCluster(t *testing.T) *cluster {
	layout := &ownership.Layout{Serving: &ownership.Serving{}}
	return &cluster{T: t, ledger: ledger.Ledger{Pods: map[string]*ledger.Pod{}, Layouts: map[string]*ownership.Layout{"l": layout},
		Configs: map[string]*ledger.Config{"op": {Layout: "l"}}}}
}

func (c *cluster) add(name, shard string) *pod {
	listen := func(port uint16) *net.TCPListener {
		listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 23, byte(len(c.pods)+1)), Port: int(port)})
		require.NoError(c, err)
		c.Cleanup(func() { _ = listener.Close() })
		return listener
	}
	operator, inbound, fromShards := listen(c.port), listen(0), listen(0)
	c.port = operator.Addr().(*net.TCPAddr).AddrPort().Port()
	go func() {
		for conn, err := operator.Accept(); err == nil; conn, err = operator.Accept() {
			go func() {
				for lines := bufio.NewScanner(conn); lines.Scan(); {
					pause, _ := time.ParseDuration(lines.Text())
					time.Sleep(pause)
					_, _ = fmt.Fprintln(conn, name)
				}
				_ = conn.Close()
			}()
		}
	}()
	p := &pod{Relay: relay.New(name, func() {}), inbound: inbound.Addr().String(), listed: ledger.ServingPod{UID: name, Address: fromShards.Addr().String()}}
	port := c.port
	p.Destination = func(*net.TCPConn) (uint16, error) { return port, nil }
	ctx, cancel := context.WithCancel(c.Context())
	var running sync.WaitGroup
	running.Go(func() { p.Run(ctx, inbound, fromShards) })
	p.stop, p.closeOperator = func() { cancel(); running.Wait() }, func() { _ = operator.Close() }
	c.Cleanup(p.stop)
	c.pods, c.ledger.Pods[name] = append(c.pods, p), &ledger.Pod{Config: "op", Shard: shard, View: "l"}
	return p
}

func (c *cluster) publish(pods ...ledger.ServingPod) {
	c.ledger.Configs["op"].Serving = &ledger.Serving{Ports: []int32{int32(c.port)}, Pods: pods}
	for _, p := range c.pods {
		p.Apply(&c.ledger)
	}
}

func (c *cluster) dial(p *pod) net.Conn {
	conn, err := net.Dial("tcp", p.inbound)
	if err != nil { // The reset has overtaken the connect.
		conn, _ = net.Pipe()
		_ = conn.Close()
	}
	c.Cleanup(func() { _ = conn.Close() })
	return conn
}

// ask returns who answers, or "" if nobody does.
func ask(conn net.Conn, pause string) (name string) {
	_, _ = fmt.Fprintln(conn, pause)
	_, _ = fmt.Fscanln(conn, &name)
	return name
}

func (c *cluster) answerers(p *pod) []string {
	names := sets.Set[string]{}
	for range 40 {
		conn := c.dial(p)
		names.Insert(ask(conn, ""))
		_ = conn.Close()
	}
	return sets.List(names)
}

func TestConnectionsGoToAServingPodOrNowhere(t *testing.T) {
	c := newCluster(t)
	shard, a, b, other := c.add("shard", "0"), c.add("a", "serving"), c.add("b", "serving"), c.add("other", "1")
	assert.Equal(t, []string{"shard"}, c.answerers(shard), "without serving pods in the layout")
	c.publish()
	assert.Equal(t, []string{""}, c.answerers(shard), "with none ready")
	c.publish(a.listed, b.listed)
	assert.Equal(t, []string{"a", "b"}, c.answerers(shard))
	assert.Equal(t, []string{"a"}, c.answerers(a))
	c.publish(other.listed, ledger.ServingPod{UID: "gone", Address: a.listed.Address})
	assert.Equal(t, []string{""}, c.answerers(shard), "a shard's pod passes nothing on again, and an address is not a pod")

	b.listed.Fallback = true
	c.publish(a.listed, b.listed)
	require.Eventually(t, func() bool { return slices.Equal([]string{"a"}, c.answerers(shard)) }, time.Minute, time.Millisecond)
	a.closeOperator()
	assert.Equal(t, []string{"b"}, c.answerers(shard))
	assert.Equal(t, []string{"b"}, c.answerers(a))
	clear(c.ledger.Configs)
	shard.Apply(&c.ledger)
	assert.Equal(t, []string{"b"}, c.answerers(shard), "once the config has gone")
}

func TestAConnectionEndsOnlyBetweenRequests(t *testing.T) {
	c := newCluster(t)
	shard, a := c.add("shard", "0"), c.add("a", "serving")
	early := c.dial(shard)
	require.Equal(t, "shard", ask(early, ""))
	c.publish(a.listed)
	_, err := early.Read(make([]byte, 1))
	require.ErrorIs(t, err, io.EOF, "it led to a partial cache")

	busy := c.dial(shard)
	require.Equal(t, "a", ask(busy, ""))
	_, err = fmt.Fprintln(busy, "1s")
	require.NoError(t, err)
	shard.stop()
	answer, err := io.ReadAll(busy)
	require.NoError(t, err)
	require.Equal(t, "a\n", string(answer))
}

func TestABusyConnectionLeavesAServingPodThatIsOnItsWayOut(t *testing.T) {
	c := newCluster(t)
	shard, a, b := c.add("shard", "0"), c.add("a", "serving"), c.add("b", "serving")
	c.publish(a.listed)
	conns := []net.Conn{c.dial(shard), c.dial(a)}
	for _, conn := range conns {
		require.Equal(t, "a", ask(conn, ""))
		_, err := fmt.Fprintln(conn, "2s")
		require.NoError(t, err)
	}
	a.listed.Fallback = true
	c.publish(a.listed, b.listed)
	for _, conn := range conns {
		answer, err := io.ReadAll(conn)
		require.NoError(t, err)
		require.Equal(t, "a\n", string(answer))
	}
	require.Eventually(t, func() bool { return slices.Equal([]string{"b"}, c.answerers(a)) }, time.Minute, time.Millisecond)
}

func TestAServingPodThatCannotBeReachedIsReported(t *testing.T) {
	c := newCluster(t)
	shard, a, b := c.add("shard", "0"), c.add("a", "serving"), c.add("b", "serving")
	b.stop()
	c.publish(a.listed, b.listed)
	require.Eventually(t, func() bool {
		var report ledger.Report
		shard.Report(&report)
		return report.Relay == ledger.RelayReport{Reached: true, Failure: b.listed.Address}
	}, time.Minute, time.Millisecond)
}

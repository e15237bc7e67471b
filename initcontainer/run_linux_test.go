package initcontainer

import (
	"bytes"
	"context"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"ctrlmesh.dev/ctrlmesh/internal/podspec"
)

const insideEnv = "CTRLMESH_TEST_IN_NETNS"

// inNetworkNamespace runs the calling test again in a new network namespace, where body executes.
func inNetworkNamespace(t *testing.T, body func()) {
	t.Helper()
	if os.Getenv(insideEnv) == t.Name() {
		command(t, "ip", "link", "set", "lo", "up")
		body()
		return
	}
	t.Parallel()
	child := exec.CommandContext(t.Context(), os.Args[0], "-test.v", "-test.run=^"+strings.ReplaceAll(regexp.QuoteMeta(t.Name()), "/", "$/^")+"$")
	child.Env = append(os.Environ(), insideEnv+"="+t.Name(), "XTABLES_LOCKFILE="+filepath.Join(t.TempDir(), "lock"), "PATH="+os.Getenv("PATH")+":/usr/sbin:/sbin")
	child.SysProcAttr = &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWNET}
	if os.Geteuid() != 0 {
		child.SysProcAttr.Cloneflags |= syscall.CLONE_NEWUSER
		child.SysProcAttr.UidMappings = []syscall.SysProcIDMap{{HostID: os.Geteuid(), Size: 1}}
		child.SysProcAttr.GidMappings = []syscall.SysProcIDMap{{HostID: os.Getegid(), Size: 1}}
	}
	output, err := child.CombinedOutput()
	require.NoError(t, err, "this test needs iptables, iproute2 and the right to make a network namespace\n%s", output)
	require.Contains(t, string(output), "--- PASS: "+t.Name()+" ")
}

func command(t *testing.T, name string, args ...string) string {
	t.Helper()
	output, err := exec.CommandContext(t.Context(), name, args...).CombinedOutput()
	require.NoError(t, err, "%s %v: %s", name, args, output)
	return string(output)
}

// answer serves a greeting at address.
func answer(t *testing.T, address, greeting string) {
	t.Helper()
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", address)
	require.NoError(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	go greet(listener, greeting)
}

// podWithAPIServer starts a stand-in apiserver at host, inside the test's namespace.
func podWithAPIServer(t *testing.T, host string) podspec.Runtime {
	t.Helper()
	command(t, "ip", "address", "add", host, "dev", "lo", "nodad")
	env := map[string]string{podspec.EnvBasePort: "14720", podspec.EnvIPTables: "true", "KUBERNETES_SERVICE_HOST": host, "KUBERNETES_SERVICE_PORT": "443"}
	pod, err := podspec.LoadRuntime(func(name string) string { return env[name] })
	require.NoError(t, err)
	answer(t, pod.APIServer, "apiserver")
	return pod
}

func TestRedirect(t *testing.T) {
	for _, family := range []struct{ command, apiserver, loopback string }{
		{"iptables", "10.96.0.1", "127.0.0.1"},
		{"ip6tables", "fd00:96::1", "::1"},
	} {
		for _, inUse := range []backend{nft, legacy} {
			tables := family.command + "-" + string(inUse)
			t.Run(tables, func(t *testing.T) {
				inNetworkNamespace(t, func() {
					pod := podWithAPIServer(t, family.apiserver)
					// Other software's rule, which would shadow ours if ours came second.
					command(t, tables, "-t", "nat", "-A", "OUTPUT", "-p", "tcp", "-j", "ACCEPT")

					var out bytes.Buffer
					require.NoError(t, Run(t.Context(), pod, &out))
					require.Contains(t, out.String(), "iptables-"+string(inUse)+" redirects "+pod.APIServer)
					once := command(t, tables, "-t", "nat", "-S")
					require.Contains(t, once, "-A OUTPUT -p tcp -j ACCEPT")
					require.NoError(t, Run(t.Context(), pod, &out))
					require.Equal(t, once, command(t, tables, "-t", "nat", "-S"), "a second run changes nothing")

					// One process, and so one UID, reaches both: only the port that it dials decides.
					answer(t, net.JoinHostPort(family.loopback, strconv.Itoa(int(pod.Ports.API()))), "sidecar")
					ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
					defer cancel()
					require.NoError(t, expect(ctx, pod.Redirects[0].Target, "sidecar"))
					conn, err := pod.DialAPIServer(ctx, &net.Dialer{})
					require.NoError(t, err)
					greeting, err := io.ReadAll(conn)
					require.NoError(t, err)
					require.Equal(t, "apiserver", string(greeting))
				})
			})
		}
	}
}

func TestFallsBackToLegacy(t *testing.T) {
	inNetworkNamespace(t, func() {
		pod := podWithAPIServer(t, "10.96.0.1")
		binary, err := exec.LookPath("iptables-legacy")
		require.NoError(t, err)
		dir := t.TempDir()
		require.NoError(t, os.Symlink(binary, filepath.Join(dir, "iptables-legacy")))
		t.Setenv("PATH", dir)

		var out bytes.Buffer
		require.NoError(t, Run(t.Context(), pod, &out))
		require.Contains(t, out.String(), "iptables-legacy redirects")
	})
}

func TestFailsWhenRulesHaveNoEffect(t *testing.T) {
	inNetworkNamespace(t, func() {
		pod := podWithAPIServer(t, "10.96.0.1")
		// Untracked packets skip the nat table, as those of a socket load balancer do.
		command(t, "iptables-nft", "-t", "raw", "-A", "OUTPUT", "-j", "CT", "--notrack")

		err := Run(t.Context(), pod, io.Discard)
		require.ErrorContains(t, err, "a test connection to 10.96.0.1:443 did not reach the sidecar")
		require.ErrorContains(t, err, "ctrlmesh.dev/redirect: env")
	})
}

func TestLeavesTheNodeAlone(t *testing.T) {
	inNetworkNamespace(t, func() {
		pod := podWithAPIServer(t, "10.96.0.1")
		pod.HostNetwork = true
		require.ErrorContains(t, Run(t.Context(), pod, io.Discard), "remove hostNetwork")
		require.NotContains(t, command(t, "iptables-nft", "-t", "nat", "-S"), outbound.name)
	})
}

func TestACopyReachesOnlyItsOwnNameservers(t *testing.T) {
	inNetworkNamespace(t, func() {
		pod := podWithAPIServer(t, "10.96.0.1")
		// Both ends of the link are in this namespace, so what the rules let out goes nowhere.
		command(t, "ip", "link", "add", "out", "type", "veth", "peer", "name", "nowhere")
		command(t, "ip", "address", "add", "192.0.2.1/24", "dev", "out")
		command(t, "ip", "link", "set", "out", "up")
		command(t, "ip", "link", "set", "nowhere", "up")
		resolvConfPath = filepath.Join(t.TempDir(), "resolv.conf")
		require.NoError(t, os.WriteFile(resolvConfPath, []byte("search svc.cluster.local\nnameserver 192.0.2.10\n"), 0o600))
		send := func(address string) error {
			conn, err := new(net.Dialer).DialContext(t.Context(), "udp", address)
			require.NoError(t, err)
			defer func() { _ = conn.Close() }()
			_, err = conn.Write([]byte("update"))
			return err
		}
		require.NoError(t, send("192.0.2.53:53"))

		require.NoError(t, Isolate(pod))
		require.NoError(t, send("192.0.2.10:53"))
		require.ErrorIs(t, send("192.0.2.53:53"), syscall.EPERM)
		require.ErrorIs(t, send("192.0.2.10:54"), syscall.EPERM)
	})
}

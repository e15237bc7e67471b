package proxy_test

import (
	"cmp"
	"fmt"
	"net"
	"net/http"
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
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"ctrlmesh.dev/ctrlmesh/certs"
	"ctrlmesh.dev/ctrlmesh/internal/ledger"
	"ctrlmesh.dev/ctrlmesh/internal/podspec"
	"ctrlmesh.dev/ctrlmesh/internal/testenv"
)

// process is a proxy that runs as a program of its own, so that its CPU time and memory can be read.
type process struct {
	t      testing.TB
	pid    int
	admin  string
	config *rest.Config
	client kubernetes.Interface
}

func (p *pod) launch(pkg string, port int, environment []string, args ...string) *process {
	binary := filepath.Join(p.root, filepath.Base(pkg))
	out, err := exec.Command("go", "build", "-buildvcs=false", "-ldflags=-s -w", "-o", binary, pkg).CombinedOutput()
	require.NoError(p.t, err, string(out))
	command := exec.Command(binary, args...)
	command.Env, command.Stderr = environment, os.Stderr
	require.NoError(p.t, command.Start())
	p.t.Cleanup(func() {
		_ = command.Process.Signal(syscall.SIGTERM)
		_ = command.Wait()
	})
	require.NoError(p.t, p.opts.Trust.Publish())
	p.connect(fmt.Sprint("127.0.0.1:", port))
	await(p.t, pkg, func() bool {
		_, err := p.client.Discovery().ServerVersion()
		return err == nil
	})
	return &process{t: p.t, pid: command.Process.Pid, config: p.config, client: p.client}
}

func apiserverAddr(t testing.TB) string {
	return strings.TrimSuffix(strings.TrimPrefix(env.Config(t).Host, "https://"), "/")
}

// launchSidecar runs the real binary, without the pod's link.
func (p *pod) launchSidecar() *process {
	host, apiPort, err := net.SplitHostPort(cmp.Or(p.detour, apiserverAddr(p.t)))
	require.NoError(p.t, err)
	ports := podspec.Ports(testenv.FreePorts(p.t, podspec.PortCount))
	sidecar := p.launch("../cmd/ctrlmesh-proxy", int(ports), []string{
		"KUBERNETES_SERVICE_HOST=" + host, "KUBERNETES_SERVICE_PORT=" + apiPort, fmt.Sprint(podspec.EnvBasePort, "=", ports),
		podspec.EnvPodName + "=" + p.opts.Pod.PodName, podspec.EnvPodNamespace + "=" + p.ns, podspec.EnvPodUID + "=" + p.uid,
	}, "run", "-root", p.root, "-log-level", "error")
	sidecar.admin = fmt.Sprint("http://127.0.0.1:", ports.Admin())
	return sidecar
}

// launchPlainProxy runs the baseline.
func (m *mesh) launchPlainProxy() *process {
	p := m.newPod(ledger.Pod{})
	leaf, err := p.opts.Trust.CA.Issue("127.0.0.1")
	require.NoError(m.t, err)
	cert, key, err := certs.EncodePEM(leaf)
	require.NoError(m.t, err)
	p.writeAccountFile("tls.crt", cert)
	p.writeAccountFile("tls.key", key)
	dir, port := filepath.Join(p.root, podspec.ServiceAccountDir), testenv.FreePorts(m.t, 1)
	return p.launch("./testdata/plainproxy", port, []string{}, fmt.Sprint("127.0.0.1:", port), apiserverAddr(m.t), dir+"/ca.crt", dir+"/tls.crt", dir+"/tls.key")
}

// cpu is the time that all its threads have run.
func (p *process) cpu() (total time.Duration) {
	files, err := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/schedstat", p.pid))
	require.NoError(p.t, err)
	require.NotEmpty(p.t, files)
	for _, file := range files {
		text, err := os.ReadFile(file)
		require.NoError(p.t, err)
		total += time.Duration(p.number(string(text), `^(\d+)`))
	}
	return total
}

// memory returns a field of /proc/PID/status, such as VmHWM, in MiB.
func (p *process) memory(field string) float64 {
	text, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", p.pid))
	require.NoError(p.t, err)
	return p.number(string(text), field+`:\s*(\d+) kB`) / 1024
}

func (p *process) metric(name string) float64 {
	resp, err := http.Get(p.admin + podspec.MetricsPath)
	require.NoError(p.t, err)
	return p.number(readAll(p.t, resp), `(?m)^`+regexp.QuoteMeta(name)+` (\S+)`)
}

func (p *process) number(text, pattern string) float64 {
	match := regexp.MustCompile(pattern).FindStringSubmatch(text)
	require.NotNil(p.t, match, pattern)
	value, err := strconv.ParseFloat(match[1], 64)
	require.NoError(p.t, err)
	return value
}

package proxy_test

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/utils/ptr"

	"ctrlmesh.dev/ctrlmesh/internal/election"
	"ctrlmesh.dev/ctrlmesh/internal/ledger"
	"ctrlmesh.dev/ctrlmesh/internal/ownership"
	"ctrlmesh.dev/ctrlmesh/internal/podspec"
	"ctrlmesh.dev/ctrlmesh/internal/testenv"
	"ctrlmesh.dev/ctrlmesh/proxy"
)

// These tests run the real proxy against a real apiserver, and play the manager themselves.

var env = testenv.New(testenv.WithCRDs(), testenv.WithFlag("kubelet-preferred-address-types", "InternalIP"))

func TestMain(m *testing.M) { os.Exit(env.Run(m)) }

const (
	patience   = time.Minute
	tick       = 20 * time.Millisecond
	configName = "op"
)

var (
	noLock        = election.Lock{Kind: election.None}
	secretsByName = ownership.Resource{Resource: "secrets", ByName: true, Label: ownership.NameSlotLabel}
)

// layoutOf deals the slots to shards "0", "1" and so on in turn.
func layoutOf(shards int, lock election.Lock, resources ...ownership.Resource) *ownership.Layout {
	layout := &ownership.Layout{Lock: lock, Resources: resources}
	for i := range shards {
		layout.Shards = append(layout.Shards, ownership.Shard{Name: strconv.Itoa(i)})
	}
	for slot := range ownership.SlotCount {
		shard := &layout.Shards[slot%shards]
		shard.Slots = append(shard.Slots, uint8(slot))
	}
	return layout
}

// nameIn returns a name that falls to the given one of two shards.
func nameIn(shard int, prefix string) string {
	for i := 0; ; i++ {
		if name := fmt.Sprint(prefix, "-", i); ownership.Slot(name)%2 == shard {
			return name
		}
	}
}

// mesh is one namespace with a ledger. Its service account, "operator", may do anything outside the mesh's objects too.
type mesh struct {
	t     testing.TB
	env   *testenv.Env
	ns    string
	admin kubernetes.Interface
	token string
	doc   *ledger.Ledger
	// detour, if set, is where benchmarks reach the apiserver.
	detour string
}

func newMesh(t testing.TB) *mesh { return newMeshOn(t, env) }

func newMeshOn(t testing.TB, env *testenv.Env) *mesh {
	m := &mesh{t: t, env: env, ns: env.Namespace(t), admin: env.Clientset(t), doc: &ledger.Ledger{
		Pods: map[string]*ledger.Pod{}, Layouts: map[string]*ownership.Layout{}, Configs: map[string]*ledger.Config{},
	}}
	m.token = env.Token(t, m.ns, "operator")
	_, err := m.admin.RbacV1().ClusterRoleBindings().Create(t.Context(), &rbacv1.ClusterRoleBinding{
		ObjectMeta: metav1.ObjectMeta{Name: m.ns},
		Subjects:   []rbacv1.Subject{{Kind: "ServiceAccount", Namespace: m.ns, Name: "operator"}},
		RoleRef:    rbacv1.RoleRef{Kind: "ClusterRole", Name: "cluster-admin"},
	}, metav1.CreateOptions{})
	require.NoError(t, err)
	return m
}

// edit changes the ledger and stores it.
func (m *mesh) edit(change func(*ledger.Ledger)) {
	change(m.doc)
	text, err := m.doc.Encode()
	require.NoError(m.t, err)
	m.store(text)
}

func (m *mesh) store(text string) {
	stored := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: ledger.ConfigMapName}, Data: map[string]string{ledger.ConfigMapKey: text}}
	_, err := m.admin.CoreV1().ConfigMaps(m.ns).Update(m.t.Context(), stored, metav1.UpdateOptions{})
	if apierrors.IsNotFound(err) {
		_, err = m.admin.CoreV1().ConfigMaps(m.ns).Create(m.t.Context(), stored, metav1.CreateOptions{})
	}
	require.NoError(m.t, err)
}

// granted returns the entry of a pod that serves a shard, and makes that shard's lock.
func (m *mesh) granted(layout *ownership.Layout, shard string) ledger.Pod {
	m.doc.Layouts[layout.ID()] = layout
	m.doc.Configs[configName] = &ledger.Config{Layout: layout.ID()}
	meta := metav1.ObjectMeta{Name: ledger.ShardLockName(configName, shard), Labels: map[string]string{podspec.ManagedLabel: "lock"}}
	var err error
	switch layout.Lock.Kind {
	case election.Lease:
		_, err = m.admin.CoordinationV1().Leases(m.ns).Create(m.t.Context(), &coordinationv1.Lease{ObjectMeta: meta}, metav1.CreateOptions{})
	case election.ConfigMap:
		_, err = m.admin.CoreV1().ConfigMaps(m.ns).Create(m.t.Context(), &corev1.ConfigMap{ObjectMeta: meta}, metav1.CreateOptions{})
	}
	if !apierrors.IsAlreadyExists(err) {
		require.NoError(m.t, err)
	}
	return ledger.Pod{Config: configName, Shard: shard, View: layout.ID(), Grant: []string{layout.ID()}}
}

// pod is a proxy, and the operator's side of it.
type pod struct {
	*mesh
	uid  string
	root string
	opts proxy.Options
	// link carries the proxy's connections to the apiserver.
	link *link
	logs logs

	proxy *proxy.Proxy
	// stop sends the equivalent of SIGTERM, and waits.
	stop   func()
	config *rest.Config
	client kubernetes.Interface
}

// newPod prepares a pod's files, Lease and entry. It starts nothing.
func (m *mesh) newPod(entry ledger.Pod) *pod {
	p := &pod{mesh: m, uid: fmt.Sprint("uid-", len(m.doc.Pods)), root: m.t.TempDir()}
	cluster := m.env.Config(m.t)
	p.link = newLink(m.t, strings.TrimSuffix(strings.TrimPrefix(cluster.Host, "https://"), "/"))
	require.NoError(m.t, os.MkdirAll(filepath.Join(p.root, podspec.KeyDir), 0o700))
	require.NoError(m.t, os.MkdirAll(filepath.Join(p.root, podspec.ServiceAccountDir), 0o700))
	p.writeAccountFile("token", []byte(m.token))
	p.writeAccountFile("ca.crt", cluster.CAData)

	var err error
	p.opts, err = proxy.PodOptions(podspec.Runtime{
		PodName: "pod-" + p.uid, PodNamespace: m.ns, PodUID: p.uid, APIServer: p.link.addr, ServerNames: []string{"127.0.0.1", "kubernetes.default.svc"},
	}, p.root)
	require.NoError(m.t, err)
	p.opts.AdminAddr, p.opts.LocalAddr, p.opts.Version = "127.0.0.1:0", "127.0.0.1:0", "test"
	p.opts.Log = slog.New(slog.NewJSONHandler(&p.logs, &slog.HandlerOptions{Level: slog.LevelDebug}))

	lease := &coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{Name: ledger.AckLeaseName(p.uid)}}
	_, err = m.admin.CoordinationV1().Leases(m.ns).Create(m.t.Context(), lease, metav1.CreateOptions{})
	require.NoError(m.t, err)
	p.assign(entry)
	return p
}

// startPod returns a pod that is ready to serve.
func (m *mesh) startPod(entry ledger.Pod) *pod {
	p := m.newPod(entry)
	p.start()
	p.awaitReady()
	return p
}

func (p *pod) writeAccountFile(name string, content []byte) {
	require.NoError(p.t, os.WriteFile(filepath.Join(p.root, podspec.ServiceAccountDir, name), content, 0o600))
}

// start runs the proxy. After stop it runs another, on a new port, as the kubelet would.
func (p *pod) start() {
	sidecar, err := proxy.Listen(p.opts)
	require.NoError(p.t, err)
	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan error)
	go func() { done <- sidecar.Run(ctx) }()
	p.proxy, p.stop = sidecar, sync.OnceFunc(func() {
		cancel()
		if err := <-done; err != nil {
			p.t.Error(err)
		}
	})
	p.t.Cleanup(p.stop)
	p.connect(sidecar.APIAddr())
}

func (p *pod) connect(addr string) {
	trusted, err := os.ReadFile(filepath.Join(p.opts.Trust.Dir, "ca.crt"))
	require.NoError(p.t, err)
	p.config = &rest.Config{Host: "https://" + addr, BearerToken: p.token, TLSClientConfig: rest.TLSClientConfig{CAData: trusted}, QPS: -1}
	p.client = kubernetes.NewForConfigOrDie(p.config)
}

func (p *pod) adminPage(path string) (int, string) { return p.page(p.proxy.AdminAddr(), path) }

func (p *pod) page(address, path string) (int, string) {
	resp, err := http.Get("http://" + address + path)
	require.NoError(p.t, err)
	return resp.StatusCode, readAll(p.t, resp)
}

func (p *pod) ready() bool {
	code, _ := p.adminPage(podspec.StartupPath)
	return code == http.StatusOK
}

func (p *pod) awaitReady() { await(p.t, "the startup probe", p.ready) }

func (p *pod) metrics() string {
	_, text := p.adminPage(podspec.MetricsPath)
	return text
}

// assign stores the pod's entry under the next epoch, which it returns.
func (p *pod) assign(entry ledger.Pod) int64 {
	entry.Name, entry.Epoch = p.opts.Pod.PodName, 1
	if old := p.doc.Pods[p.uid]; old != nil {
		entry.Epoch = old.Epoch + 1
	}
	p.edit(func(doc *ledger.Ledger) { doc.Pods[p.uid] = &entry })
	return entry.Epoch
}

// reassign is assign, and returns the first acknowledgement of the new entry.
func (p *pod) reassign(entry ledger.Pod) answer {
	epoch := p.assign(entry)
	return p.awaitAck("the new epoch", func(ack answer) bool { return ack.Epoch == epoch })
}

func (p *pod) lease() *coordinationv1.Lease {
	lease, err := p.admin.CoordinationV1().Leases(p.ns).Get(p.t.Context(), ledger.AckLeaseName(p.uid), metav1.GetOptions{})
	require.NoError(p.t, err)
	return lease
}

// answer is all that a proxy has said in its Lease.
type answer struct {
	ledger.Ack
	ledger.Report
}

func (p *pod) ack() answer {
	annotations := p.lease().Annotations
	ack, err := ledger.DecodeAck(annotations)
	require.NoError(p.t, err)
	return answer{ptr.Deref(ack, ledger.Ack{}), ledger.DecodeReport(annotations)}
}

func (p *pod) awaitAck(what string, wanted func(answer) bool) (ack answer) {
	p.t.Helper()
	await(p.t, "an acknowledgement of "+what, func() bool { ack = p.ack(); return wanted(ack) })
	return ack
}

// http1 is a client as Python's, Node's and kube-rs's are: HTTP/1.1, and no compression unless asked for.
func (p *pod) http1() *http.Client {
	tlsConfig, err := rest.TLSConfigFor(p.config)
	require.NoError(p.t, err)
	transport := &http.Transport{TLSClientConfig: tlsConfig, DisableCompression: true}
	p.t.Cleanup(transport.CloseIdleConnections)
	return &http.Client{Transport: transport, Timeout: patience}
}

// http2 is a client that speaks nothing else.
func (p *pod) http2() *http.Client {
	client := p.http1()
	transport := client.Transport.(*http.Transport)
	transport.Protocols = new(http.Protocols)
	transport.Protocols.SetHTTP2(true)
	return client
}

// request builds a request as the operator. Headers come as name and value in turn.
func (p *pod) request(method, path, body string, headers ...string) *http.Request {
	r, err := http.NewRequestWithContext(p.t.Context(), method, p.config.Host+path, strings.NewReader(body))
	require.NoError(p.t, err)
	r.Header.Set("Authorization", "bearer "+p.token)
	r.Header.Set("Content-Type", "application/json")
	for i := 0; i < len(headers); i += 2 {
		r.Header.Set(headers[i], headers[i+1])
	}
	return r
}

// open sends a request over HTTP/1.1, and returns when its headers have arrived.
func (p *pod) open(method, path, body string, headers ...string) *http.Response {
	resp, err := p.http1().Do(p.request(method, path, body, headers...))
	require.NoError(p.t, err)
	p.t.Cleanup(func() { _ = resp.Body.Close() })
	return resp
}

// do is open, and reads the whole answer.
func (p *pod) do(method, path, body string, headers ...string) (int, string) {
	resp := p.open(method, path, body, headers...)
	return resp.StatusCode, readAll(p.t, resp)
}

func readAll(t testing.TB, resp *http.Response) string {
	body, err := io.ReadAll(resp.Body)
	require.NoError(t, err)
	require.NoError(t, resp.Body.Close())
	return string(body)
}

// await polls in the test's own goroutine, so that the condition may use require.
func await(t testing.TB, what string, condition func() bool) {
	t.Helper()
	for deadline := time.Now().Add(patience); !condition(); time.Sleep(tick) {
		if time.Now().After(deadline) {
			t.Fatalf("timed out waiting for %s", what)
		}
	}
}

func (m *mesh) secretsPath() string { return "/api/v1/namespaces/" + m.ns + "/secrets" }

// addSecret creates a Secret behind the proxy's back. Labels come as key and value in turn.
func (m *mesh) addSecret(name string, labels ...string) *corev1.Secret {
	secret := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{}}}
	for i := 0; i < len(labels); i += 2 {
		secret.Labels[labels[i]] = labels[i+1]
	}
	secret, err := m.admin.CoreV1().Secrets(m.ns).Create(m.t.Context(), secret, metav1.CreateOptions{})
	require.NoError(m.t, err)
	return secret
}

// logs can be read while a proxy writes them.
type logs struct {
	mu   sync.Mutex
	text strings.Builder
}

func (l *logs) Write(line []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.Write(line)
}

func (l *logs) String() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.String()
}

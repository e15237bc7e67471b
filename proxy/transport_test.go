package proxy_test

import (
	"bufio"
	"context"
	"crypto/rand"
	"crypto/tls"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/coder/websocket"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"ctrlmesh.dev/ctrlmesh/certs"
	"ctrlmesh.dev/ctrlmesh/internal/ledger"
	"ctrlmesh.dev/ctrlmesh/internal/ownership"
)

func (m *mesh) addBigSecret(name string, size int) { m.addSecretOf(name, make([]byte, size)) }

// noise is content that gzip shortens by less than a fifth. Every 64 bytes of it hold 9 zeros, by which a test can find it.
func noise(size int) []byte {
	content := make([]byte, size)
	_, _ = rand.Read(content)
	for piece := range slices.Chunk(content, 64) {
		clear(piece[:min(9, len(piece))])
	}
	return content
}

func (m *mesh) addSecretOf(name string, content []byte) {
	secret := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: name}, Data: map[string][]byte{"k": content}}
	_, err := m.admin.CoreV1().Secrets(m.ns).Create(m.t.Context(), secret, metav1.CreateOptions{})
	require.NoError(m.t, err)
}

func (p *pod) tlsConfig() *tls.Config {
	config, err := rest.TLSConfigFor(p.config)
	require.NoError(p.t, err)
	return config
}

func TestOnlyTheCallersCredentialsAreUsed(t *testing.T) {
	t.Parallel()
	m := newMesh(t)
	p := m.startPod(m.granted(layoutOf(2, leaseLock, secretsByName), "0"))
	stranger := "Bearer " + env.Token(t, m.ns, "stranger")
	for _, path := range []string{m.secretsPath(), m.secretsPath() + "?watch=1", m.secretsPath() + "/a", leasesPath + "/leader"} {
		code, body := p.do(http.MethodGet, path, "", "Authorization", stranger)
		assert.Equal(t, http.StatusForbidden, code, path)
		assert.Contains(t, body, "stranger", path)
		code, _ = p.do(http.MethodGet, path, "", "Authorization", "")
		assert.Contains(t, []int{http.StatusUnauthorized, http.StatusForbidden}, code, path)
	}
	code, _ := p.do(http.MethodPost, leasesPath, leaseJSON("me", 15), "Authorization", stranger)
	assert.Equal(t, http.StatusForbidden, code)
}

func TestBothHTTPVersionsAndAnyServerName(t *testing.T) {
	t.Parallel()
	p, mine := halfAndHalf(t)
	for version, client := range map[int]*http.Client{1: p.http1(), 2: p.http2()} {
		client.Transport.(*http.Transport).TLSClientConfig.ServerName = "kubernetes.default.svc" // as kopf dials it
		get := func(query string) *http.Response {
			resp, err := client.Do(p.request(http.MethodGet, p.secretsPath()+query, ""))
			require.NoError(t, err)
			assert.Equal(t, version, resp.ProtoMajor)
			return resp
		}
		assert.Equal(t, mine, namesIn(readAll(t, get(""))))
		stream := get("?watch=1")
		p.modify(p.secretsPath() + "/" + mine[0])
		assert.Equal(t, mine, namesIn(initialEvents(t, stream)))
		assert.Subset(t, mine, namesIn(readAll(t, get("?watch=1&timeoutSeconds=1"))), "a watch that times out ends cleanly")
		for shard, want := range []int{http.StatusCreated, http.StatusForbidden} {
			r := p.request(http.MethodPost, p.secretsPath(), secretJSON(nameIn(shard, fmt.Sprint("http", version))))
			r.ContentLength = -1
			resp, err := client.Do(r)
			require.NoError(t, err)
			assert.Equal(t, want, resp.StatusCode, readAll(t, resp))
		}
	}
}

func TestEachEventIsOneChunk(t *testing.T) {
	t.Parallel()
	m := newMesh(t)
	p := m.startPod(m.granted(layoutOf(2, noLock, secretsByName), "0"))
	sizes := []int{10, 1000 << 10, 10, 3000, 100 << 10}
	for i, size := range sizes {
		m.addBigSecret(nameIn(0, fmt.Sprint("s", i)), size)
	}
	conn, err := tls.Dial("tcp", p.proxy.APIAddr(), p.tlsConfig())
	require.NoError(t, err)
	defer func() { _ = conn.Close() }()
	require.NoError(t, conn.SetDeadline(time.Now().Add(patience)))
	require.NoError(t, p.request(http.MethodGet, m.secretsPath()+"?watch=True", "").Write(conn))
	stream := bufio.NewReader(conn)
	line := func() string {
		text, err := stream.ReadString('\n')
		require.NoError(t, err)
		return text
	}
	for header := line(); header != "\r\n"; {
		header = line()
	}
	for range sizes {
		size, err := strconv.ParseInt(strings.TrimSpace(line()), 16, 0)
		require.NoError(t, err)
		assert.Equal(t, int(size), len(line()))
		assert.Equal(t, "\r\n", line())
	}
}

func TestWebSocketWatch(t *testing.T) {
	t.Parallel()
	p, mine := halfAndHalf(t)
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	dial := func(header http.Header, protocols ...string) (*websocket.Conn, *http.Response, error) {
		return websocket.Dial(ctx, p.config.Host+p.secretsPath()+"?watch=true", &websocket.DialOptions{HTTPClient: p.http1(), HTTPHeader: header, Subprotocols: protocols})
	}
	asJSON, _, err := dial(http.Header{"Authorization": {"Bearer " + p.token}, "Origin": {"https://kubernetes.default.svc"}})
	require.NoError(t, err)
	asProtobuf, _, err := dial(http.Header{"Accept": {protobuf}}, "base64url.bearer.authorization.k8s.io."+base64.RawURLEncoding.EncodeToString([]byte(p.token)), "binary.k8s.io")
	require.NoError(t, err)
	assert.Equal(t, "binary.k8s.io", asProtobuf.Subprotocol())
	_, resp, err := dial(http.Header{"Authorization": {"Bearer wrong"}})
	require.Error(t, err)
	assert.Equal(t, http.StatusUnauthorized, resp.StatusCode)

	sockets := map[websocket.MessageType]*websocket.Conn{websocket.MessageText: asJSON, websocket.MessageBinary: asProtobuf}
	read := func(want websocket.MessageType) (event metav1.WatchEvent) {
		kind, message, err := sockets[want].Read(ctx)
		require.NoError(t, err)
		require.Equal(t, want, kind)
		if kind == websocket.MessageText {
			require.NoError(t, json.Unmarshal(message, &event))
		} else {
			require.NoError(t, event.Unmarshal(message))
		}
		return event
	}
	for kind := range sockets {
		var seen string
		for range mine {
			seen += string(read(kind).Object.Raw)
		}
		assert.Equal(t, mine, namesIn(seen))
	}
	// fabric8 lists again only on a 410 in the stream.
	p.reassign(p.granted(layoutOf(2, noLock, secretsByName), "1"))
	for kind, conn := range sockets {
		event := read(kind)
		assert.Equal(t, "ERROR", event.Type)
		assert.Contains(t, string(event.Object.Raw), "Expired")
		_, _, err := conn.Read(ctx)
		assert.Equal(t, websocket.StatusNormalClosure, websocket.CloseStatus(err))
	}
}

func TestUpstreamFailureIsAnError(t *testing.T) {
	t.Parallel()
	m := newMesh(t)
	for i := range 4 {
		m.addSecretOf(nameIn(0, fmt.Sprint("s", i)), noise(500<<10))
	}
	filtered := m.granted(layoutOf(2, noLock, secretsByName), "0")
	for name, c := range map[string]struct {
		entry ledger.Pod
		delay time.Duration
	}{
		"filtered":                {entry: filtered},
		"filtered and compressed": {entry: filtered, delay: 6 * time.Millisecond},
		"passed through":          {},
	} {
		p := m.newPod(c.entry)
		p.link.set(func() { p.link.delay = c.delay })
		p.start()
		p.awaitReady()
		for _, cutAfter := range []int{100 << 10, 1200 << 10} { // Before and after the answer has begun.
			p.link.set(func() { p.link.cutAfter = cutAfter })
			for _, client := range []*http.Client{p.http1(), p.http2()} {
				for _, query := range []string{"", "?watch=1"} {
					for _, accept := range encodings {
						resp, err := client.Do(p.request(http.MethodGet, m.secretsPath()+query, "", "Accept", accept, "Accept-Encoding", "identity"))
						require.NoError(t, err)
						_, err = io.Copy(io.Discard, resp.Body)
						assert.True(t, err != nil || resp.StatusCode == http.StatusServiceUnavailable, "%s %s %s: %d", name, query, accept, resp.StatusCode)
						require.NotErrorIs(t, err, context.DeadlineExceeded)
						_ = resp.Body.Close()
					}
				}
			}
		}
		p.link.set(func() { p.link.down = true })
		for _, query := range []string{"", "?watch=1"} {
			resp := p.open(http.MethodGet, m.secretsPath()+query, "")
			assert.Equal(t, http.StatusServiceUnavailable, resp.StatusCode)
			assert.Equal(t, "1", resp.Header.Get("Retry-After"))
			assert.Contains(t, readAll(t, resp), `"kind":"Status"`)
		}
		p.link.set(func() { p.link.down, p.link.cutAfter = false, 0 })

		logs := p.logs.String()
		assert.Contains(t, logs, m.secretsPath())
		assert.NotContains(t, logs, p.token)
		assert.NotContains(t, logs, "AAAAAAAA", "an object's content")
	}
}

func TestClientLeavingCancelsTheWatch(t *testing.T) {
	t.Parallel()
	m := newMesh(t)
	p := m.startPod(m.granted(layoutOf(2, noLock, secretsByName), "0"))
	const each = 5
	var leave []func()
	for range each {
		stream, err := p.http2().Do(p.request(http.MethodGet, m.secretsPath()+"?watch=1", ""))
		require.NoError(t, err)
		resp := p.open(http.MethodGet, m.secretsPath()+"?watch=1", "")
		conn, _, err := websocket.Dial(t.Context(), p.config.Host+m.secretsPath()+"?watch=1",
			&websocket.DialOptions{HTTPClient: p.http1(), HTTPHeader: http.Header{"Authorization": {"Bearer " + p.token}}})
		require.NoError(t, err)
		leave = append(leave, func() { _, _, _ = stream.Body.Close(), resp.Body.Close(), conn.CloseNow() })
	}
	const gauge = `ctrlmesh_proxy_open_watches{group="",resource="secrets"} `
	await(t, "the watches to be counted", func() bool { return strings.Contains(p.metrics(), fmt.Sprintln(gauge+strconv.Itoa(3*each))) })
	require.GreaterOrEqual(t, p.link.open(), 3*each)
	for _, stop := range leave {
		stop()
	}
	await(t, "the connections to the apiserver to close", func() bool { return p.link.open() < each && strings.Contains(p.metrics(), gauge+"0\n") })
}

func TestClusterCAAndTokenCanChange(t *testing.T) {
	t.Parallel()
	m := newMesh(t)
	p := m.startPod(ledger.Pod{})
	impostor, err := certs.NewCA("another cluster", time.Now(), time.Hour)
	require.NoError(t, err)
	p.writeAccountFile("ca.crt", impostor.CertPEM())
	await(t, "the apiserver to be distrusted", func() bool {
		p.link.reset()
		code, body := p.do(http.MethodGet, "/version", "")
		return code == http.StatusServiceUnavailable && strings.Contains(body, "unknown authority")
	})

	p.writeAccountFile("token", []byte("expired"))
	p.writeAccountFile("ca.crt", env.Config(t).CAData)
	code, _ := p.do(http.MethodGet, "/version", "")
	assert.Equal(t, http.StatusOK, code)
	p.link.reset() // The ledger's watch may have begun before the CA changed, and needs no token to go on.
	epoch := p.assign(ledger.Pod{})
	await(t, "the proxy's own calls to fail", func() bool { return strings.Contains(p.logs.String(), "Cannot read the ledger") })
	p.writeAccountFile("token", []byte(m.token+"\n"))
	p.awaitAck("the new epoch", func(ack answer) bool { return ack.Epoch == epoch })
}

func TestClientsWithTheirOwnKubeconfigAreReported(t *testing.T) {
	t.Parallel()
	p := newMesh(t).startPod(ledger.Pod{})
	config := env.Config(t)
	config.Host = p.config.Host
	_, err := kubernetes.NewForConfigOrDie(config).Discovery().ServerVersion()
	require.ErrorContains(t, err, "certificate")
	p.awaitAck("the distrust", func(ack answer) bool { return strings.Contains(ack.Problem, "does not trust the pod's CA") })

	config.CAData, err = os.ReadFile(filepath.Join(p.opts.Trust.Dir, "ca.crt"))
	require.NoError(t, err)
	_, err = kubernetes.NewForConfigOrDie(config).CoreV1().Secrets(p.ns).List(t.Context(), metav1.ListOptions{})
	require.ErrorContains(t, err, "client certificate")
	p.awaitAck("the certificate", func(ack answer) bool { return strings.Contains(ack.Problem, "client certificate") })
}

func TestListsAreCompressedUnlessTheAPIServerIsNear(t *testing.T) {
	t.Parallel()
	const size = 500_000
	m, name := newMesh(t), nameIn(0, "big")
	m.addBigSecret(name, size)
	p := m.newPod(m.granted(layoutOf(2, noLock, ownership.Resource{Resource: "secrets", ByName: true}), "0"))
	p.link.set(func() { p.link.delay = 10 * time.Millisecond })
	p.start()
	p.awaitReady()
	listed := func(accept string) int {
		before := p.link.bytes()
		list, err := p.clientFor(accept).CoreV1().Secrets(m.ns).List(t.Context(), metav1.ListOptions{})
		require.NoError(t, err)
		require.Len(t, list.Items, 1)
		require.Greater(t, list.Items[0].Size(), size)
		return p.link.bytes() - before
	}
	for _, accept := range encodings {
		assert.Less(t, listed(accept), size/10, accept)
	}
	p.link.set(func() { p.link.delay = 0 })
	await(t, "a quick answer to end that", func() bool {
		p.do(http.MethodGet, "/version", "")
		return listed(encodings["json"]) > size
	})
}

// Whether a streaming list is compressed depends on the apiserver's release, so the sidecar is compared with a direct client.
func TestAStreamingListIsAsCompressedAsADirectOneAndStaysLive(t *testing.T) {
	t.Parallel()
	const size = 500_000
	const query = "?watch=true&sendInitialEvents=true&allowWatchBookmarks=true&resourceVersionMatch=NotOlderThan"
	m := newMesh(t)
	m.addBigSecret(nameIn(0, "big"), size)
	p := m.newPod(m.granted(layoutOf(2, noLock, secretsByName), "0"))
	p.link.set(func() { p.link.delay = 10 * time.Millisecond })
	p.start()
	p.awaitReady()

	admin, err := rest.HTTPClientFor(env.Config(t))
	require.NoError(t, err)
	direct, err := admin.Get(strings.TrimSuffix(env.Config(t).Host, "/") + m.secretsPath() + query)
	require.NoError(t, err)
	require.Equal(t, http.StatusOK, direct.StatusCode)
	require.NoError(t, direct.Body.Close())

	before := p.link.bytes()
	events := bufio.NewReader(p.open(http.MethodGet, m.secretsPath()+query, "").Body)
	next := func() string {
		event, err := events.ReadString('\n')
		require.NoError(t, err)
		return event
	}
	assert.Greater(t, len(next()), size)
	assert.Contains(t, next(), metav1.InitialEventsAnnotationKey)
	t.Log("this apiserver compresses it:", direct.Uncompressed)
	assert.Equal(t, direct.Uncompressed, p.link.bytes()-before < size/10, "%d bytes came", p.link.bytes()-before)
	for _, name := range []string{nameIn(0, "later"), nameIn(0, "last")} {
		m.addBigSecret(name, 1)
		for !strings.Contains(next(), name) { // Bookmarks may come between.
		}
	}
}

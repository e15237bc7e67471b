package proxy_test

import (
	"bufio"
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/coder/websocket"
	"github.com/elazarl/goproxy"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"ctrlmesh.dev/ctrlmesh/certs"
	"ctrlmesh.dev/ctrlmesh/internal/ledger"
	"ctrlmesh.dev/ctrlmesh/internal/podspec"
	"ctrlmesh.dev/ctrlmesh/internal/rules"
)

// outside is a pod with egress whose own, earlier proxy leads every name to two servers on loopback.
type outside struct {
	*pod
	// plainURL reaches the plain server without the earlier proxy.
	plainURL string
	served   atomic.Int32
	web      *http.Client
}

func (o *outside) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	o.served.Add(1)
	switch r.URL.Path {
	case "/stream", "/broken":
		_, _ = io.WriteString(w, "first\n")
		_ = http.NewResponseController(w).Flush()
		if r.URL.Path == "/broken" {
			panic(http.ErrAbortHandler)
		}
		<-r.Context().Done()
	case "/socket":
		if conn, err := websocket.Accept(w, r, nil); err == nil {
			_ = conn.Write(r.Context(), websocket.MessageText, []byte("hello"))
			_ = conn.Close(websocket.StatusNormalClosure, "")
		}
	default:
		body, _ := io.ReadAll(r.Body)
		_, _ = fmt.Fprintf(w, "%s %s%s %s", r.Method, r.Host, r.URL.RequestURI(), body)
	}
}

func newOutside(t *testing.T) *outside {
	o := &outside{pod: newMesh(t).newPod(ledger.Pod{})}
	ca, err := certs.NewCA("outside", time.Now(), time.Hour)
	require.NoError(t, err)
	leaf, err := ca.Issue("cloud.test", "other.test")
	require.NoError(t, err)
	plain, secure := httptest.NewServer(o), httptest.NewUnstartedServer(o)
	secure.TLS, secure.EnableHTTP2 = &tls.Config{Certificates: []tls.Certificate{*leaf}, NextProtos: []string{"h2", "http/1.1"}}, true
	secure.Config.ErrorLog = log.New(io.Discard, "", 0)
	secure.StartTLS()
	forward := goproxy.NewProxyHttpServer()
	forward.Logger, forward.ConnectDial = secure.Config.ErrorLog, nil
	forward.Tr = &http.Transport{DisableKeepAlives: true, DialContext: func(ctx context.Context, network, address string) (net.Conn, error) {
		if strings.HasSuffix(address, ":443") {
			return new(net.Dialer).DialContext(ctx, network, secure.Listener.Addr().String())
		}
		return new(net.Dialer).DialContext(ctx, network, plain.Listener.Addr().String())
	}}
	earlier := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Proxy-Authorization") != "Basic dXNlcjpwYXNz" {
			w.WriteHeader(http.StatusProxyAuthRequired)
			return
		}
		forward.ServeHTTP(w, r)
	}))
	for _, server := range []*httptest.Server{plain, secure, earlier} {
		t.Cleanup(server.Close)
	}

	caFile, via := filepath.Join(o.root, "outside.crt"), "http://user:pass@"+earlier.Listener.Addr().String()
	require.NoError(t, os.WriteFile(caFile, ca.CertPEM(), 0o600))
	o.plainURL, o.opts.EgressAddr, o.opts.Trust.EgressCAFiles = plain.URL, "127.0.0.1:0", []string{caFile}
	o.opts.Pod.HTTPProxy, o.opts.Pod.HTTPSProxy, o.opts.Pod.NoProxy = via, via, ".internal.test"
	o.start()
	o.awaitReady()

	bundle, err := os.ReadFile(filepath.Join(o.opts.Trust.Dir, podspec.EgressBundleFile))
	require.NoError(t, err)
	roots := x509.NewCertPool()
	require.True(t, roots.AppendCertsFromPEM(bundle))
	o.web = &http.Client{Timeout: patience, Transport: &http.Transport{
		Proxy: http.ProxyURL(&url.URL{Scheme: "http", Host: o.proxy.EgressAddr()}), TLSClientConfig: &tls.Config{RootCAs: roots}, ForceAttemptHTTP2: true,
	}}
	t.Cleanup(o.web.CloseIdleConnections)
	return o
}

// call returns the outcome as text: the status, the body and who issued the certificate, or else the error.
func (o *outside) call(method, target string) string {
	r, err := http.NewRequestWithContext(o.t.Context(), method, target, strings.NewReader("data"))
	require.NoError(o.t, err)
	resp, err := o.web.Do(r)
	if err != nil {
		return "error: " + err.Error()
	}
	outcome := fmt.Sprint(resp.StatusCode, " ", readAll(o.t, resp))
	if resp.TLS != nil && resp.TLS.PeerCertificates[0].Issuer.CommonName != "outside" {
		outcome += " terminated"
	}
	return outcome
}

func urls(pattern string, methods ...string) rules.Match {
	return rules.Match{HTTP: []rules.HTTPMatch{{URL: pattern, Methods: methods}}}
}

func TestEgressRules(t *testing.T) {
	t.Parallel()
	o := newOutside(t)
	assert.Equal(t, "200 PUT cloud.test/a%2Fb?q=1 data", o.call("PUT", "http://cloud.test/a%2Fb?q=1"))
	assert.Equal(t, "200 DELETE cloud.test/v1/disks/a data", o.call("DELETE", "https://cloud.test/v1/disks/a"))
	assert.Equal(t, "200 GET other.test/ data", o.call("GET", "https://other.test/"))
	assert.Contains(t, o.call("GET", o.plainURL), "200 GET 127.0.0.1")

	// Both hosts have an open tunnel by now.
	o.guard([]rules.BreakerRule{
		{Name: "disks", Match: urls("https://cloud.test/v1/disks/*", "DELETE"), Action: rules.Deny},
		{Name: "host", Match: urls("https://other.test"), Action: rules.Deny},
		{Name: "plain", Match: urls("http://*.test/admin"), Action: rules.Trip, Rate: perHour(1), Shared: true},
		{Name: "impostor", Match: urls("https://impostor.test/x"), Action: rules.Deny},
	}, o.pod)
	before := o.served.Load()
	await(t, "the client to notice the cut tunnels", func() bool {
		return strings.HasPrefix(o.call("DELETE", "https://cloud.test/v1/disks/a"), "403") && strings.HasSuffix(o.call("GET", "https://other.test/"), "Forbidden")
	})
	for _, target := range []string{"https://CLOUD.test:443/v1/disks/a", "https://cloud.test./v1/x/../%64isks/a"} {
		assert.Contains(t, o.call("DELETE", target), "rule disks of CircuitBreaker", target)
	}
	assert.Regexp(t, "^502 .*certificate is valid for", o.call("GET", "https://impostor.test/"))
	assert.Equal(t, before, o.served.Load())
	assert.Equal(t, "200 PUT cloud.test/v1/disks/a%2Fb data terminated", o.call("PUT", "https://cloud.test/v1/disks/a%2Fb"))
	assert.Contains(t, o.call("GET", "http://cloud.test/admin/"), "200 ")
	assert.Contains(t, o.call("GET", "http://other.test:80/admin"), "is open")

	// Node's fetch sends plain HTTP through a CONNECT.
	conn, err := new(net.Dialer).DialContext(t.Context(), "tcp", o.proxy.EgressAddr())
	require.NoError(t, err)
	defer func() { _ = conn.Close() }()
	_, err = io.WriteString(conn, "CONNECT cloud.test:80 HTTP/1.1\r\nHost: cloud.test:80\r\n\r\nGET /admin HTTP/1.1\r\nHost: cloud.test\r\nConnection: close\r\n\r\n")
	require.NoError(t, err)
	answer, err := io.ReadAll(conn)
	require.NoError(t, err)
	assert.Contains(t, string(answer), "is open")

	assert.Empty(t, o.ack().Traffic.Sources[guardUID].Uncovered)
	o.guard([]rules.BreakerRule{{Name: "exempt", Match: urls("https://db.internal.test"), Action: rules.Deny}}, o.pod)
	assert.Contains(t, o.ack().Traffic.Sources[guardUID].Uncovered, "NO_PROXY")
	assert.Contains(t, o.startPod(ledger.Pod{}).ack().Traffic.Sources[guardUID].Uncovered, podspec.Egress)
	assert.Equal(t, "200 GET other.test/ data", o.call("GET", "https://other.test/"))
}

func TestEgressStreamsAndFaults(t *testing.T) {
	t.Parallel()
	o := newOutside(t)
	o.inject(time.Hour,
		rules.Fault{Name: "lost", Match: urls("https://cloud.test", "POST"), Percent: 100, Effect: rules.DropResponse},
		rules.Fault{Name: "down", Match: urls("http://cloud.test"), Percent: 100, Effect: rules.Abort, Status: http.StatusServiceUnavailable})
	assert.Contains(t, o.call("POST", "https://cloud.test/"), "error: ")
	assert.Contains(t, o.call("GET", "http://cloud.test/"), "503 ")
	assert.EqualValues(t, 1, o.served.Load())

	for _, origin := range []string{"https://cloud.test", o.plainURL} {
		resp, err := o.web.Get(origin + "/stream")
		require.NoError(t, err)
		line, err := bufio.NewReader(resp.Body).ReadString('\n')
		require.NoError(t, err)
		assert.Equal(t, "first\n", line)
		require.NoError(t, resp.Body.Close())

		if resp, err = o.web.Get(origin + "/broken"); err == nil {
			_, err = io.ReadAll(resp.Body)
			_ = resp.Body.Close()
		}
		assert.True(t, err != nil || resp.StatusCode == http.StatusBadGateway, "a broken response must not look whole")

		socket, _, err := websocket.Dial(t.Context(), origin+"/socket", &websocket.DialOptions{HTTPClient: o.web})
		require.NoError(t, err)
		_, message, err := socket.Read(t.Context())
		require.NoError(t, err)
		assert.Equal(t, "hello", string(message))
		_ = socket.CloseNow()
	}
}

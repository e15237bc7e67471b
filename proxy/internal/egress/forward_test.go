package egress

import (
	"bufio"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"testing"
	"time"

	"github.com/elazarl/goproxy"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/net/http/httpproxy"

	"ctrlmesh.dev/ctrlmesh/certs"
	"ctrlmesh.dev/ctrlmesh/internal/rules"
)

const patience = 20 * time.Second

func listen(t *testing.T) net.Listener {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	return listener
}

// start returns a running server, which trusts the certificates of httptest, and its address. via is the pod's own proxy, or "".
func start(t *testing.T, via string) (*Server, string) {
	ca, err := certs.NewCA("pod", time.Now(), time.Hour)
	require.NoError(t, err)
	sample := httptest.NewTLSServer(nil)
	sample.Close()
	roots := x509.NewCertPool()
	roots.AddCert(sample.Certificate())
	s, listener := New(Options{
		CA: ca, Roots: func() (*x509.CertPool, error) { return roots, nil }, Inherited: httpproxy.Config{HTTPSProxy: via}, Log: slog.New(slog.DiscardHandler),
	}), listen(t)
	ended := make(chan error)
	go func() { ended <- s.Serve(t.Context(), listener) }()
	t.Cleanup(func() { assert.NoError(t, <-ended) })
	return s, listener.Addr().String()
}

// ask sends a request as it is written, and reads the head of the answer.
func ask(t *testing.T, proxy, method, text string) (*net.TCPConn, *bufio.Reader, *http.Response) {
	conn, err := net.Dial("tcp", proxy)
	require.NoError(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	require.NoError(t, conn.SetDeadline(time.Now().Add(patience)))
	_, err = io.WriteString(conn, method+" "+text)
	require.NoError(t, err)
	reader := bufio.NewReader(conn)
	resp, err := http.ReadResponse(reader, &http.Request{Method: method})
	require.NoError(t, err)
	return conn.(*net.TCPConn), reader, resp
}

func TestACallArrivesAsItWasSent(t *testing.T) {
	arrived := make(chan *http.Request, 1)
	outside := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		arrived <- r
		w.Header()["Content-Type"] = nil
		_, _ = io.WriteString(w, "<html>")
	}))
	defer outside.Close()
	_, proxy := start(t, "")
	const target = "/a%2Fb//c?x=1;y=%zz"
	_, _, resp := ask(t, proxy, http.MethodGet, outside.URL+target+" HTTP/1.1\r\nHost: ignored\r\n"+
		"X-Forwarded-For: 192.0.2.1\r\nForwarded: by=me\r\nProxy-Connection: keep-alive\r\nAuthorization: mine\r\n\r\n")
	require.Equal(t, http.StatusOK, resp.StatusCode)
	assert.NotContains(t, resp.Header, "Content-Type")
	r := <-arrived
	assert.Equal(t, target, r.RequestURI)
	assert.Equal(t, http.Header{"X-Forwarded-For": {"192.0.2.1"}, "Forwarded": {"by=me"}, "Authorization": {"mine"}}, r.Header)
}

func TestGRPCsStatusArrivesWhereItWasPut(t *testing.T) {
	outside := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		assert.Equal(t, "trailers", r.Header.Get("Te"))
		if r.URL.Path == "/refused" {
			w.Header().Set("Grpc-Status", "7")
			return
		}
		_, _ = io.WriteString(w, "message")
		_ = http.NewResponseController(w).Flush()
		w.Header().Set(http.TrailerPrefix+"Grpc-Status", "0")
	}))
	outside.EnableHTTP2 = true
	outside.StartTLS()
	defer outside.Close()
	s, proxy := start(t, "")
	s.Set([]rules.Breaker{{Rules: []rules.BreakerRule{{Match: rules.Match{HTTP: []rules.HTTPMatch{{URL: outside.URL + "/seen"}}}}}}}, nil)
	roots := x509.NewCertPool()
	require.True(t, roots.AppendCertsFromPEM(s.opts.CA.CertPEM()))
	client := &http.Client{Timeout: patience, Transport: &http.Transport{
		Proxy: http.ProxyURL(&url.URL{Scheme: "http", Host: proxy}), TLSClientConfig: &tls.Config{RootCAs: roots}, ForceAttemptHTTP2: true,
	}}
	defer client.CloseIdleConnections()
	call := func(path string) *http.Response {
		r, err := http.NewRequestWithContext(t.Context(), http.MethodPost, outside.URL+path, strings.NewReader("question"))
		require.NoError(t, err)
		r.Header.Set("Te", "trailers")
		resp, err := client.Do(r)
		require.NoError(t, err)
		require.Equal(t, 2, resp.ProtoMajor)
		_, err = io.Copy(io.Discard, resp.Body)
		require.NoError(t, err)
		return resp
	}
	assert.Equal(t, "0", call("/answered").Trailer.Get("Grpc-Status"))
	refused := call("/refused")
	assert.Equal(t, "7", refused.Header.Get("Grpc-Status"))
	assert.Zero(t, refused.ContentLength, "the stream must end with its headers")
}

// greeter speaks first, and answers once the other end has finished.
func greeter(t *testing.T) string {
	listener := listen(t)
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			_, _ = io.WriteString(conn, "hello\n")
			heard, _ := io.ReadAll(conn)
			_, _ = fmt.Fprintf(conn, "heard %s", heard)
			_ = conn.Close()
		}
	}()
	return listener.Addr().String()
}

func TestATunnelCarriesAnyProtocol(t *testing.T) {
	target := greeter(t)
	earlier := goproxy.NewProxyHttpServer()
	earlier.ConnectDial = func(network, _ string) (net.Conn, error) { return net.Dial(network, target) }
	plain := httptest.NewServer(earlier)
	defer plain.Close()
	// This one has the greeting in the packet of its own answer.
	secure := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		conn, _, err := http.NewResponseController(w).Hijack()
		if assert.NoError(t, err) {
			_, _ = io.WriteString(conn, "HTTP/1.1 200 OK\r\n\r\nhello\n")
			heard, _ := io.ReadAll(conn)
			_, _ = fmt.Fprintf(conn, "heard %s", heard)
			_ = conn.Close()
		}
	}))
	defer secure.Close()
	for name, c := range map[string]struct{ via, target string }{
		"directly":               {"", target},
		"through an HTTP proxy":  {plain.URL, "outside.test:25"},
		"through an HTTPS proxy": {secure.URL, "outside.test:25"},
	} {
		t.Run(name, func(t *testing.T) {
			_, proxy := start(t, c.via)
			conn, reader, resp := ask(t, proxy, http.MethodConnect, c.target+" HTTP/1.1\r\nHost: "+c.target+"\r\n\r\nearly and ")
			require.Equal(t, http.StatusOK, resp.StatusCode)
			greeting, err := reader.ReadString('\n')
			require.NoError(t, err)
			assert.Equal(t, "hello\n", greeting)
			_, err = io.WriteString(conn, "late")
			require.NoError(t, err)
			require.NoError(t, conn.CloseWrite())
			answer, err := io.ReadAll(reader)
			require.NoError(t, err)
			assert.Equal(t, "heard early and late", string(answer))
		})
	}
}

func TestAFailureToConnectNamesItsCause(t *testing.T) {
	closed := listen(t)
	require.NoError(t, closed.Close())
	refusing := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusProxyAuthRequired) }))
	defer refusing.Close()
	for cause, c := range map[string]struct{ via, method, target string }{
		"connection refused":            {"", http.MethodConnect, closed.Addr().String()},
		"no answer from":                {"", http.MethodGet, "http://" + closed.Addr().String() + "/"},
		"Proxy Authentication Required": {refusing.URL, http.MethodConnect, "outside.test:443"},
		"socks connect":                 {"socks5://" + closed.Addr().String(), http.MethodConnect, "outside.test:443"},
	} {
		_, proxy := start(t, c.via)
		_, _, resp := ask(t, proxy, c.method, c.target+" HTTP/1.1\r\nHost: any\r\n\r\n")
		assert.Equal(t, http.StatusBadGateway, resp.StatusCode, cause)
		body, _ := io.ReadAll(resp.Body)
		assert.Contains(t, string(body), cause)
	}
}

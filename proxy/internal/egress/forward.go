package egress

import (
	"bufio"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/url"
	"sync"
	"time"

	"github.com/elazarl/goproxy"
	socks "golang.org/x/net/proxy"

	"ctrlmesh.dev/ctrlmesh/proxy/internal/match"
	"ctrlmesh.dev/ctrlmesh/proxy/internal/request"
)

// rootsLife is how soon new connections follow a change of the trusted CAs.
const rootsLife = time.Minute

var dialer = net.Dialer{Timeout: 30 * time.Second}

// forwarders holds the goproxy in use. It is made at the first call, and again when the trusted CAs change.
type forwarders struct {
	mu      sync.Mutex
	current *goproxy.ProxyHttpServer
	checked time.Time
}

func (s *Server) forwarder() *goproxy.ProxyHttpServer {
	f := &s.forwarders
	f.mu.Lock()
	defer f.mu.Unlock()
	if time.Since(f.checked) < rootsLife {
		return f.current
	}
	f.checked = time.Now()
	roots, err := s.opts.Roots()
	if err != nil {
		s.opts.Log.Error("Cannot read the CAs that verify outside servers", "error", err)
		roots = x509.NewCertPool()
	}
	if f.current == nil || err == nil && !roots.Equal(f.current.Tr.TLSClientConfig.RootCAs) {
		f.current = s.newForwarder(roots)
	}
	return f.current
}

// newForwarder replaces each of goproxy's defaults: it would verify no certificate, and read the environment.
func (s *Server) newForwarder(roots *x509.CertPool) *goproxy.ProxyHttpServer {
	proxy := goproxy.NewProxyHttpServer()
	proxy.Logger = slog.NewLogLogger(s.opts.Log.Handler(), slog.LevelDebug)
	proxy.KeepAcceptEncoding = true
	proxy.Tr = &http.Transport{
		Proxy:               func(r *http.Request) (*url.URL, error) { return s.nextProxy(r.URL) },
		DialContext:         dialer.DialContext,
		TLSClientConfig:     &tls.Config{RootCAs: roots, MinVersion: tls.VersionTLS12},
		TLSHandshakeTimeout: headerTimeout,
		IdleConnTimeout:     90 * time.Second,
		MaxIdleConns:        64,
		MaxIdleConnsPerHost: 16,
		DisableCompression:  true,
	}
	// goproxy uses Tr's TLS settings to reach an HTTPS proxy, which must not be offered HTTP/2.
	transport := proxy.Tr.Clone()
	transport.ForceAttemptHTTP2 = true

	proxy.ConnectDialWithReq = func(r *http.Request, _, address string) (net.Conn, error) {
		// The server no longer watches a hijacked connection, and a client may half-close it.
		conn, err := s.dialTunnel(context.WithoutCancel(r.Context()), proxy, address)
		if err != nil {
			return nil, fmt.Errorf("ctrlmesh: connect to %s: %w", address, err)
		}
		met, _ := r.Context().Value(metKey{}).([]hostRule)
		return s.track(&tunnel{Conn: conn, server: s, call: match.CallFrom(r.Context()), met: met})
	}
	chain := request.Chain(answerer(func(r *http.Request) *http.Response { return roundTrip(transport, r) }), s.opts.Stages...)
	proxy.OnRequest().DoFunc(func(r *http.Request, ctx *goproxy.ProxyCtx) (*http.Request, *http.Response) {
		ctx.RoundTripper = goproxy.RoundTripperFunc(func(r *http.Request, _ *goproxy.ProxyCtx) (*http.Response, error) {
			resp, err := chain.RoundTrip(r)
			if err != nil {
				panic(http.ErrAbortHandler)
			}
			resp.Request = r
			return resp, nil
		})
		return r, nil
	})
	return proxy
}

// dialTunnel goes through the proxy that the pod had, if any.
func (s *Server) dialTunnel(ctx context.Context, proxy *goproxy.ProxyHttpServer, address string) (net.Conn, error) {
	via, err := s.nextProxy(&url.URL{Scheme: "https", Host: address})
	switch {
	case err != nil:
		return nil, err
	case via == nil:
		return dialer.DialContext(ctx, "tcp", address)
	case via.Scheme == "http" || via.Scheme == "https":
		return proxy.NewConnectDialToProxyWithHandler(via.String(), func(r *http.Request) {
			if password, _ := via.User.Password(); via.User != nil {
				r.Header.Set("Proxy-Authorization", "Basic "+base64.StdEncoding.EncodeToString([]byte(via.User.Username()+":"+password)))
			}
		})("tcp", address)
	}
	through, err := socks.FromURL(via, &dialer)
	if err != nil {
		return nil, fmt.Errorf("the pod's own HTTPS_PROXY: %w", err)
	}
	return through.Dial("tcp", address)
}

// answerer ends a chain, and always has a response. So an error from that chain is a stage's wish to break the connection.
type answerer func(*http.Request) *http.Response

func (a answerer) RoundTrip(r *http.Request) (*http.Response, error) { return a(r), nil }

func roundTrip(transport *http.Transport, r *http.Request) *http.Response {
	if _, ok := r.Header["User-Agent"]; !ok {
		r.Header["User-Agent"] = []string{""} // Go would add its own.
	}
	if r.ContentLength == 0 {
		r.Body = nil
	}
	resp, err := transport.RoundTrip(r)
	if err != nil {
		return goproxy.NewResponse(r, goproxy.ContentTypeText, http.StatusBadGateway, fmt.Sprintf("ctrlmesh: no answer from %s: %v\n", r.URL.Host, err))
	}
	if resp.StatusCode != http.StatusSwitchingProtocols {
		resp.Body = wholeBody{resp.Body}
	}
	return resp
}

// wholeBody breaks the client's connection when the server's breaks. goproxy would end the response as if it were whole.
type wholeBody struct{ io.ReadCloser }

func (b wholeBody) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	if err != nil && !errors.Is(err, io.EOF) {
		panic(http.ErrAbortHandler)
	}
	return n, err
}

func (s *Server) forward(w http.ResponseWriter, r *http.Request) {
	writer := &promptWriter{ResponseWriter: w}
	s.forwarder().ServeHTTP(writer, r)
	if writer.hijacked != nil {
		_ = writer.hijacked.Close()
	}
}

// promptWriter passes a response of unknown length on as it comes, since that may be a stream.
type promptWriter struct {
	http.ResponseWriter
	stream   bool
	hijacked net.Conn
}

func (w *promptWriter) WriteHeader(code int) {
	header := w.Header()
	if _, ok := header["Content-Type"]; !ok {
		header["Content-Type"] = nil // Go would guess one.
	}
	// A gRPC answer that has its status in the headers must end with them.
	w.stream = header.Get("Content-Length") == "" && header.Get("Grpc-Status") == ""
	w.ResponseWriter.WriteHeader(code)
	w.flush()
}

func (w *promptWriter) Write(b []byte) (int, error) {
	defer w.flush()
	return w.ResponseWriter.Write(b)
}

func (w *promptWriter) flush() {
	if w.stream {
		_ = http.NewResponseController(w.ResponseWriter).Flush() // The next write fails too.
	}
}

func (w *promptWriter) Unwrap() http.ResponseWriter { return w.ResponseWriter }

func (w *promptWriter) Hijack() (conn net.Conn, buffered *bufio.ReadWriter, err error) {
	w.hijacked, buffered, err = http.NewResponseController(w.ResponseWriter).Hijack()
	return w.hijacked, buffered, err
}

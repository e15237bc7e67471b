package egress

import (
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"net/http/httputil"
	"net/url"
	"sync"
	"time"

	"ctrlmesh.dev/ctrlmesh/proxy/internal/request"
)

// rootsLife is how soon new connections follow a change of the trusted CAs.
const rootsLife = time.Minute

var dialer = net.Dialer{Timeout: 30 * time.Second}

// transports holds the one in use. It is made at the first call, and again when the trusted CAs change.
type transports struct {
	mu      sync.Mutex
	current *http.Transport
	checked time.Time
}

func (s *Server) transport() *http.Transport {
	t := &s.transports
	t.mu.Lock()
	defer t.mu.Unlock()
	if time.Since(t.checked) < rootsLife {
		return t.current
	}
	t.checked = time.Now()
	roots, err := s.opts.Roots()
	if err != nil {
		s.opts.Log.Error("Cannot read the CAs that verify outside servers", "error", err)
		roots = x509.NewCertPool()
	}
	if t.current == nil || err == nil && !roots.Equal(t.current.TLSClientConfig.RootCAs) {
		t.current = &http.Transport{
			Proxy:               func(r *http.Request) (*url.URL, error) { return s.nextProxy(r.URL) },
			DialContext:         dialer.DialContext,
			TLSClientConfig:     &tls.Config{RootCAs: roots, MinVersion: tls.VersionTLS12},
			TLSHandshakeTimeout: headerTimeout,
			IdleConnTimeout:     90 * time.Second,
			MaxIdleConns:        64,
			MaxIdleConnsPerHost: 16,
			DisableCompression:  true,
			ForceAttemptHTTP2:   true,
		}
	}
	return t.current
}

// forward sends a request through the stages and on to its server, as the operator wrote it.
func (s *Server) forward(w http.ResponseWriter, r *http.Request) {
	w.Header()["Content-Type"] = nil // Go would guess one for an answer that has none.
	(&httputil.ReverseProxy{
		Rewrite: func(r *httputil.ProxyRequest) { // This puts back what ReverseProxy has taken out.
			r.Out.URL.RawQuery = r.In.URL.RawQuery
			for _, name := range []string{"Forwarded", "X-Forwarded-For", "X-Forwarded-Host", "X-Forwarded-Proto"} {
				r.Out.Header[name] = r.In.Header[name]
			}
		},
		Transport:    request.Chain(answerer(s.send), s.opts.Stages...),
		ErrorHandler: func(http.ResponseWriter, *http.Request, error) { panic(http.ErrAbortHandler) },
		ErrorLog:     slog.NewLogLogger(s.opts.Log.Handler(), slog.LevelDebug),
	}).ServeHTTP(w, r)
}

// answerer ends a chain, and always has a response. So an error from that chain is a stage's wish to break the connection.
type answerer func(*http.Request) *http.Response

func (a answerer) RoundTrip(r *http.Request) (*http.Response, error) { return a(r), nil }

func (s *Server) send(r *http.Request) *http.Response {
	resp, err := s.transport().RoundTrip(r)
	if err != nil {
		return request.Respond(http.StatusBadGateway, "text/plain", fmt.Appendf(nil, "ctrlmesh: no answer from %s: %v\n", r.URL.Host, err))
	}
	return resp
}

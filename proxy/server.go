package proxy

import (
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"strings"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus/promhttp"
	"go.uber.org/zap"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"ctrlmesh.dev/ctrlmesh/internal/podspec"
	"ctrlmesh.dev/ctrlmesh/internal/preview"
	"ctrlmesh.dev/ctrlmesh/proxy/internal/front"
	"ctrlmesh.dev/ctrlmesh/proxy/internal/request"
)

const (
	headerTimeout = 30 * time.Second
	// maxStreams lets one HTTP/2 connection carry all of a large operator's watches.
	maxStreams = 2000
	// problemLife is how long a client's trouble is reported after it was last seen.
	problemLife = 10 * time.Minute

	adviceInCluster = "make it use the in-cluster configuration (the service account's ca.crt and token) rather than a kubeconfig"
	rejectedCA      = "a client in this pod does not trust the pod's CA, so it cannot reach the apiserver: " + adviceInCluster
	clientCert      = "a client in this pod signs in with a client certificate, which a proxy cannot pass on: " + adviceInCluster
)

// APIAddr is where the operator's connections arrive.
func (p *Proxy) APIAddr() string { return p.api[0].Addr().String() }

// AdminAddr is where the startup probe and the metrics are.
func (p *Proxy) AdminAddr() string { return p.admin.Addr().String() }

func (p *Proxy) listen() error {
	// Loopback cannot lose a peer silently, so keep-alives would only wake the process.
	config := net.ListenConfig{KeepAlive: -1}
	api, err := config.Listen(context.Background(), "tcp", address("127.0.0.1", p.opts.APIPort))
	if err != nil {
		return fmt.Errorf("listen for the operator: %w", err)
	}
	if p.admin, err = net.Listen("tcp", p.opts.AdminAddr); err != nil {
		_ = api.Close()
		return fmt.Errorf("listen for probes and metrics: %w", err)
	}
	p.api = []net.Listener{api}
	port := api.Addr().(*net.TCPAddr).AddrPort().Port()
	if api6, err := config.Listen(context.Background(), "tcp", address("::1", port)); err == nil { // The pod may have no IPv6.
		p.api = append(p.api, api6)
	}
	if addr := p.opts.Pod.AliasAddr; addr != "" {
		if alias, err := config.Listen(context.Background(), "tcp", addr); err == nil {
			p.api = append(p.api, alias)
		} else {
			p.opts.Log.Warn("Clients that dial kubernetes.default.svc will not get through", zap.Error(err))
		}
	}
	return nil
}

func (p *Proxy) apiServer(ctx context.Context) *http.Server {
	return &http.Server{
		Handler:     front.New(p.chain(), p.opts.Log),
		BaseContext: func(net.Listener) context.Context { return ctx },
		TLSConfig: &tls.Config{
			Certificates: []tls.Certificate{*p.leaf},
			MinVersion:   tls.VersionTLS12,
			// A client's certificate is asked for only to tell it why that cannot work.
			ClientAuth: tls.RequestClientCert,
			// On loopback a connection costs little and multiplexing much, so a client that speaks both gets HTTP/1.1.
			NextProtos: []string{"http/1.1", "h2"},
		},
		HTTP2:             &http.HTTP2Config{MaxConcurrentStreams: maxStreams},
		ReadHeaderTimeout: headerTimeout,
		ErrorLog:          log.New(serverLog{p}, "", 0),
	}
}

func (p *Proxy) adminServer() *http.Server {
	mux := http.NewServeMux()
	// Compression would cost more memory than all the rest of a scrape.
	mux.Handle("GET "+podspec.MetricsPath, promhttp.HandlerFor(p.registry, promhttp.HandlerOpts{DisableCompression: true}))
	mux.HandleFunc("GET "+podspec.StartupPath, p.serveStartup)
	if p.copy != nil {
		mux.Handle("GET "+preview.Path, p.copy)
	}
	return &http.Server{Handler: mux, ReadHeaderTimeout: headerTimeout, IdleTimeout: 2 * time.Minute, ErrorLog: log.New(serverLog{p}, "", 0)}
}

// serveStartup holds the probe for most of its timeout, so that the operator starts the moment it may rather than
// at the next probe.
func (p *Proxy) serveStartup(w http.ResponseWriter, r *http.Request) {
	const hold = 900 * time.Millisecond
	select {
	case <-p.control.Ready():
		_, _ = io.WriteString(w, "ok\n")
	case <-time.After(hold):
		http.Error(w, "waiting for the ControllerMesh manager to give this pod its rules; `ctrlmesh status` says why", http.StatusServiceUnavailable)
	case <-r.Context().Done():
	}
}

// checkCredentials refuses a request that would reach the apiserver as anonymous against its sender's will.
func (p *Proxy) checkCredentials(r *http.Request, next http.RoundTripper) (*http.Response, error) {
	if len(r.TLS.PeerCertificates) == 0 || r.Header.Get("Authorization") != "" {
		return next.RoundTrip(r)
	}
	p.clientCertificates.report(p, clientCert)
	return request.Refuse(http.StatusUnauthorized, metav1.StatusReasonUnauthorized, "ctrlmesh: "+clientCert), nil
}

// serverLog takes net/http's messages, the only place where it tells of failed handshakes.
type serverLog struct{ p *Proxy }

func (l serverLog) Write(line []byte) (int, error) {
	text := strings.TrimSpace(string(line))
	_, cause, handshake := strings.Cut(text, "TLS handshake error")
	switch {
	case !handshake:
		l.p.opts.Log.Warn(text)
	// Under TLS 1.3, OpenSSL sends its alert in the clear, which Go takes for a corrupt record.
	case strings.Contains(cause, "remote error") && strings.Contains(cause, "certificate"), strings.Contains(cause, "bad record MAC"):
		l.p.metrics.RejectedHandshakes.Inc()
		l.p.rejections.report(l.p, rejectedCA)
	default:
		l.p.opts.Log.Debug(text)
	}
	return len(line), nil
}

// recurring is a problem that is withdrawn when it has not been seen for a while.
type recurring struct {
	mu     sync.Mutex
	expiry *time.Timer
}

func (r *recurring) report(p *Proxy, text string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.expiry != nil {
		r.expiry.Stop()
	}
	p.control.SetProblem(text, text)
	r.expiry = time.AfterFunc(problemLife, func() { p.control.SetProblem(text, "") })
}

package server

import (
	"log/slog"
	"net/http"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"ctrlmesh.dev/ctrlmesh/proxy/internal/request"
)

const (
	adviceInCluster = "make it use the in-cluster configuration (the service account's ca.crt and token) rather than a kubeconfig"
	// UntrustedProblem words what Handlers.Untrusted is called for.
	UntrustedProblem   = "a client in this pod does not trust the pod's CA, so it cannot reach the apiserver: " + adviceInCluster
	certificateProblem = "a client in this pod signs in with a client certificate, which a proxy cannot pass on: " + adviceInCluster
)

// CheckCredentials returns the stage that refuses a request which would reach the apiserver as anonymous against its sender's will.
func CheckCredentials(report func(problem string)) request.Stage {
	return func(r *http.Request, next http.RoundTripper) (*http.Response, error) {
		if len(r.TLS.PeerCertificates) == 0 || r.Header.Get("Authorization") != "" {
			return next.RoundTrip(r)
		}
		report(certificateProblem)
		return request.Refuse(http.StatusUnauthorized, metav1.StatusReasonUnauthorized, "ctrlmesh: "+certificateProblem), nil
	}
}

// handshakeLog takes net/http's messages, the only place where it tells of failed handshakes.
type handshakeLog struct {
	log       *slog.Logger
	untrusted func()
}

func (l handshakeLog) Write(line []byte) (int, error) {
	text := strings.TrimSpace(string(line))
	_, cause, handshake := strings.Cut(text, "TLS handshake error")
	switch {
	case !handshake:
		l.log.Warn(text)
	// Under TLS 1.3, OpenSSL sends its alert in the clear, which Go takes for a corrupt record.
	case strings.Contains(cause, "remote error") && strings.Contains(cause, "certificate"), strings.Contains(cause, "bad record MAC"):
		l.untrusted()
	default:
		l.log.Debug(text)
	}
	return len(line), nil
}

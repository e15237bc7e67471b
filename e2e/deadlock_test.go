//go:build e2e

package e2e

import (
	"encoding/base64"
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/cert"

	"ctrlmesh.dev/ctrlmesh/e2e/internal/harness"
	"ctrlmesh.dev/ctrlmesh/internal/meshpod"
)

// policyEngine is a meshed webhook without which no pod can start in the mesh's namespace.
const policyEngine = `
{apiVersion: v1, kind: Service, metadata: {name: engine}, spec: {selector: {app: engine}, ports: [{port: 443, targetPort: 8443}]}}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: engine}
spec:
  selector: {matchLabels: {app: engine}}
  template:
    metadata: {labels: {app: engine}, annotations: {ctrlmesh.dev/inject: "true"}}
    spec:
      terminationGracePeriodSeconds: 1
      volumes: [{name: tls, secret: {secretName: tls}}]
      containers:
      - name: engine
        image: ctrlmesh.dev/toolbox:dev
        volumeMounts: [{name: tls, mountPath: /tls}]
        readinessProbe: {tcpSocket: {port: 8443}, periodSeconds: 1}
        command: [python3, -c]
        args:
        - |
          import http.server, json, ssl
          class Allow(http.server.BaseHTTPRequestHandler):
              def do_POST(self):
                  review = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
                  review["response"] = {"uid": review.pop("request")["uid"], "allowed": True}
                  body = json.dumps(review).encode()
                  self.send_response(200)
                  self.send_header("Content-Length", len(body))
                  self.send_header("Content-Type", "application/json")
                  self.end_headers()
                  self.wfile.write(body)
          tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
          tls.load_cert_chain("/tls/tls.crt", "/tls/tls.key")
          server = http.server.ThreadingHTTPServer(("", 8443), Allow)
          server.socket = tls.wrap_socket(server.socket, server_side=True)
          server.serve_forever()
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata: {name: %[1]s}
webhooks:
- name: engine.example.com
  admissionReviewVersions: [v1]
  sideEffects: None
  failurePolicy: Fail
  timeoutSeconds: 3
  clientConfig: {service: {namespace: %[1]s, name: engine}, caBundle: %[2]s}
  namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: ctrlmesh-system}}
  rules: [{apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE]}]`

// Not parallel: it takes the manager away.
func TestTheManagerAndAPolicyEngineRecoverFromBeingLostTogether(t *testing.T) {
	c := harness.New(t)
	ns := c.Namespace("policy")
	certificate, key, err := cert.GenerateSelfSignedCertKey("engine."+ns+".svc", nil, nil)
	require.NoError(t, err)
	c.Create(&corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: ns, Name: "tls"}, Data: map[string][]byte{"tls.crt": certificate, "tls.key": key}})
	c.Apply(ns, fmt.Sprintf(policyEngine, ns, base64.StdEncoding.EncodeToString(certificate)))
	c.AwaitPods(ns, "app=engine", 1)
	c.Await("the exemption", func() error {
		if text, _ := cliTry("check", "--namespace", ns); !strings.Contains(text, "they start unmeshed") {
			return errors.New(text)
		}
		return nil
	})

	start := c.StopManager()
	c.DeletePod(ns, c.Pods(ns, "app=engine")[0].Name)
	require.ErrorContains(t, c.TryApply(ns, meshedProbePod("other", "")), "failed calling webhook", "only the engine's pods are exempt")
	start()
	c.Await("the engine to be meshed again", func() error {
		if pods := c.Pods(ns, "app=engine"); len(pods) != 1 || meshpod.Sidecar(&pods[0]) == nil {
			return errors.New("it is not")
		}
		return nil
	})
	events, err := c.Kubectl("get", "events", "--namespace", ns, "--field-selector=reason=StartedUnmeshed")
	require.NoError(t, err)
	require.Contains(t, events, "engine.example.com")
}

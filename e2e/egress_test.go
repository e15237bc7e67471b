//go:build e2e

package e2e

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"ctrlmesh.dev/ctrlmesh/certs"
	"ctrlmesh.dev/ctrlmesh/e2e/internal/harness"
)

const (
	// Every name leads to the server. Its certificate has all but the last.
	egressHosts = "[cloud.test, closed.test, open.test, near.test, impostor.test]"

	egressServer = `
apiVersion: apps/v1
kind: Deployment
metadata: {name: server}
spec:
  selector: {matchLabels: {app: server}}
  template:
    metadata: {labels: {app: server}}
    spec:
      hostAliases: [{ip: 127.0.0.1, hostnames: ` + egressHosts + `}]
      containers:
      - name: server
        image: ctrlmesh.dev/egressprobe:dev
        args: [serve]
        volumeMounts: [{name: tls, mountPath: /tls}]
        readinessProbe: {tcpSocket: {port: 3128}, periodSeconds: 1}
      volumes: [{name: tls, secret: {secretName: tls}}]
---
apiVersion: ctrlmesh.dev/v1alpha1
kind: CircuitBreaker
metadata: {name: cloud}
spec:
  selector: {}
  rules:
  - {name: disks, action: Deny, match: {http: [{url: "https://cloud.test:8443/v1/disks/*", methods: [DELETE]}]}}
  - {name: plain, action: Deny, match: {http: [{url: "http://cloud.test:8080/admin"}]}}
  - {name: hosts, action: Deny, match: {http: [{url: "https://closed.test:8443"}, {url: "https://impostor.test:8443/x"}]}}
`
	egressClient = `
apiVersion: v1
kind: Pod
metadata:
  name: %[1]s
  labels: {app: client}
  annotations: {ctrlmesh.dev/inject: "true", ctrlmesh.dev/egress: "true"}
spec:
  terminationGracePeriodSeconds: 1
  hostAliases: [{ip: %[2]s, hostnames: ` + egressHosts + `}]
  containers:
  - name: toolbox
    image: ctrlmesh.dev/toolbox:dev
    env: [{name: SSL_CERT_FILE, value: /tls/ca.crt}%[3]s]
    volumeMounts: [{name: tls, mountPath: /tls}]
  - name: go
    image: ctrlmesh.dev/egressprobe:dev
    env: [{name: SSL_CERT_FILE, value: /tls/ca.crt}%[3]s]
    volumeMounts: [{name: tls, mountPath: /tls}]
  volumes: [{name: tls, secret: {secretName: tls, items: [{key: ca.crt, path: ca.crt}]}}]
`
	// Like egressprobe, these make each call that their arguments name, and end each outcome with a line of dashes.
	egressPython = `
import sys, urllib.error, urllib.request
for call in sys.argv[1:]:
    method, url = call.split()
    try:
        print(urllib.request.urlopen(urllib.request.Request(url, method=method), timeout=60).read())
    except urllib.error.HTTPError as error:
        print(error.read())
    except urllib.error.URLError as error:
        print(error)
    print("---")
`
	egressCurl = `for call; do curl -sS --max-time 60 --path-as-is -X $call 2>&1; echo ---; done`
)

func TestEgress(t *testing.T) {
	t.Parallel()
	c := harness.New(t)
	ns := c.Namespace("egress")
	ca, err := certs.NewCA("outside", time.Now(), time.Hour)
	require.NoError(t, err)
	leaf, err := ca.Issue("cloud.test", "closed.test", "open.test", "near.test")
	require.NoError(t, err)
	cert, key, err := certs.EncodePEM(leaf)
	require.NoError(t, err)
	c.Create(&corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: ns, Name: "tls"}, Data: map[string][]byte{"ca.crt": ca.CertPEM(), "tls.crt": cert, "tls.key": key}})
	c.Apply(ns, egressServer)
	server := c.AwaitPods(ns, "app=server", 1)[0]
	c.Apply(ns, fmt.Sprintf(egressClient, "direct", server.Status.PodIP, ""))
	c.Apply(ns, fmt.Sprintf(egressClient, "chained", server.Status.PodIP, fmt.Sprintf(
		`, {name: http_proxy, value: "http://%[1]s:3128"}, {name: HTTPS_PROXY, value: "http://%[1]s:3128"}, {name: NO_PROXY, value: near.test}`, server.Status.PodIP)))

	for _, pod := range c.AwaitPods(ns, "app=client", 2) {
		// The server's own proxy comes from loopback.
		itself := "served for " + pod.Status.PodIP + ":"
		served := map[string]string{"direct": itself, "chained": "served for 127.0.0.1:"}[pod.Name]
		calls := []struct{ call, want string }{
			{"GET http://cloud.test:8080/", served},
			{"GET http://CLOUD.test:8080/x/../%61dmin", "rule plain of"},
			{"GET https://open.test:8443/", served},
			{"GET https://closed.test:8443/", "403|Forbidden"},
			{"GET https://cloud.test:8443/v1/disks/a", served},
			{"DELETE https://Cloud.Test:8443/v1/x/../%64isks/a", "rule disks of"},
			{"GET https://impostor.test:8443/", "failed to verify certificate"},
			{"GET https://near.test:8443/", itself},
		}
		for name, command := range map[string][]string{
			"go":     {"go", "/egressprobe", "call"},
			"python": {"toolbox", "python3", "-c", egressPython},
			"curl":   {"toolbox", "sh", "-c", egressCurl, "sh"},
		} {
			for _, tt := range calls {
				command = append(command, tt.call)
			}
			output, err := c.Exec(ns, pod.Name, command[0], command[1:]...)
			require.NoError(t, err, output)
			outcomes := strings.Split(output, "---")
			require.Len(t, outcomes, len(calls)+1, output)
			for i, tt := range calls {
				assert.Regexp(t, tt.want, outcomes[i], "%s in pod %s: %s", name, pod.Name, tt.call)
			}
		}
	}
	log := c.Logs(ns, server.Name, "server")
	assert.Contains(t, log, "served GET cloud.test:8443/v1/disks/a")
	assert.NotRegexp(t, `served (DELETE|\S+ (closed|impostor)|.*admin)`, log)
}

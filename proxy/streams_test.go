package proxy_test

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"ctrlmesh.dev/ctrlmesh/internal/ownership"
)

// addPodOnNode makes a pod on a node whose kubelet echoes any upgraded connection, and logs one line without end.
func (m *mesh) addPodOnNode(name string) {
	kubelet := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		control := http.NewResponseController(w)
		if r.Header.Get("Upgrade") == "" {
			_, _ = io.WriteString(w, "a line\n")
			_ = control.Flush()
			<-r.Context().Done()
			return
		}
		conn, buffered, err := control.Hijack()
		if err != nil {
			return
		}
		defer func() { _ = conn.Close() }()
		_, _ = fmt.Fprintf(conn, "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: %s\r\n\r\n", r.Header.Get("Upgrade"))
		_, _ = io.Copy(conn, buffered)
	}))
	m.t.Cleanup(kubelet.Close)
	node := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: m.ns}}
	node.Status.Addresses = []corev1.NodeAddress{{Type: corev1.NodeInternalIP, Address: "127.0.0.1"}}
	node.Status.DaemonEndpoints.KubeletEndpoint.Port = int32(kubelet.Listener.Addr().(*net.TCPAddr).Port)
	_, err := m.admin.CoreV1().Nodes().Create(m.t.Context(), node, metav1.CreateOptions{})
	require.NoError(m.t, err)
	_, err = m.admin.CoreV1().Pods(m.ns).Create(m.t.Context(), &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Name: name},
		Spec:       corev1.PodSpec{NodeName: node.Name, ServiceAccountName: "operator", Containers: []corev1.Container{{Name: "c", Image: "i"}}},
	}, metav1.CreateOptions{})
	require.NoError(m.t, err)
}

func TestUpgradesAndLogsStream(t *testing.T) {
	t.Parallel()
	m := newMesh(t)
	name := nameIn(1, "theirs") // Running a command writes no object, so the fence lets it by.
	m.addPodOnNode(name)
	p := m.startPod(m.granted(layoutOf(2, noLock, ownership.Resource{Resource: "pods", ByName: true}), "0"))
	path := "/api/v1/namespaces/" + m.ns + "/pods/" + name

	client := p.http1()
	client.Timeout = 0 // It would hide the writable body.
	for protocol, method := range map[string]string{"SPDY/3.1": http.MethodPost, "websocket": http.MethodGet} {
		for _, subresource := range []string{"/exec?command=sh&stdout=true", "/attach?stdout=true", "/portforward?ports=80"} {
			resp, err := client.Do(p.request(method, path+subresource, "", "Connection", "Upgrade", "Upgrade", protocol))
			require.NoError(t, err)
			if resp.StatusCode != http.StatusSwitchingProtocols {
				t.Fatalf("%s %s: %s", protocol, subresource, readAll(t, resp))
			}
			_, err = io.WriteString(resp.Body.(io.Writer), "ping\n")
			require.NoError(t, err)
			echo, err := bufio.NewReader(resp.Body).ReadString('\n')
			require.NoError(t, err)
			assert.Equal(t, "ping\n", echo)
			require.NoError(t, resp.Body.Close())
		}
	}

	logs, err := p.client.CoreV1().Pods(m.ns).GetLogs(name, &corev1.PodLogOptions{Follow: true}).Stream(t.Context())
	require.NoError(t, err)
	line, err := bufio.NewReader(logs).ReadString('\n')
	require.NoError(t, err)
	assert.Equal(t, "a line\n", line)
	require.NoError(t, logs.Close())
}

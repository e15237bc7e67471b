package inject

import (
	"encoding/json"
	"testing"

	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/intstr"

	"ctrlmesh.dev/ctrlmesh/internal/podspec"
	"ctrlmesh.dev/ctrlmesh/internal/settings"
)

func TestProbesOfAServingPortStayInThePod(t *testing.T) {
	const spec = `containers: [{name: app, ports: [{name: hooks, containerPort: 9443}], readinessProbe: {httpGet: {port: hooks}}, startupProbe: {grpc: {port: 9000}},
		livenessProbe: {tcpSocket: {port: 8081}}, lifecycle: {preStop: {httpGet: {port: 9443}}}}`
	meshWith := func(pod object, s settings.Settings, ports ...int32) object {
		pod = runtime.DeepCopyJSON(pod)
		_, err := mesh(pod, unmesh(pod), s, namespaceFacts{servingPorts: ports}, "proxy")
		require.NoError(t, err)
		return pod
	}
	calls := func(pod object) (ports []intstr.IntOrString) {
		for _, call := range kubeletCalls(find(rawContainers(child(pod, "spec")), "app")) {
			ports = append(ports, portOf(call))
		}
		return ports
	}
	plain := parsePod(t, spec+"]")
	pod := meshWith(plain, nil, 9000, 9443)
	require.Equal(t, "[8081,14726,14727,14726]", encoded(t, calls(pod)))
	loaded := sidecarRuntime(t, pod, nil)
	require.Equal(t, []podspec.PortList{{9000, 9443}, {9443, 9000}}, []podspec.PortList{loaded.ServingPorts, loaded.Probed})
	require.Empty(t, diff("", pod, meshWith(pod, nil, 9000, 9443)))
	require.Equal(t, "[8081,9443,9000,9443]", encoded(t, calls(meshWith(pod, nil))), "a copy of the spec, once the config has gone")

	for _, other := range []object{
		meshWith(plain, settings.Settings{podspec.Redirect: settings.RedirectEnv}, 9443), meshWith(parsePod(t, spec+", {name: istio-proxy}]"), nil, 9443),
	} {
		require.Equal(t, calls(plain), calls(other))
		require.Empty(t, sidecarRuntime(t, other, nil).ServingPorts)
	}
}

func encoded(t *testing.T, ports []intstr.IntOrString) string {
	text, err := json.Marshal(ports)
	require.NoError(t, err)
	return string(text)
}

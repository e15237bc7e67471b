package inject

import (
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	applypatch "github.com/evanphx/json-patch/v5"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/json"
	"sigs.k8s.io/yaml"

	"ctrlmesh.dev/ctrlmesh/internal/podspec"
	"ctrlmesh.dev/ctrlmesh/internal/settings"
)

const usualMount = `{name: account, mountPath: /var/run/secrets/kubernetes.io/serviceaccount}`

var withEgress = settings.Settings{podspec.Egress: "true"}

func parsePod(t *testing.T, spec string) object {
	t.Helper()
	encoded, err := yaml.YAMLToJSON([]byte(`{metadata: {labels: {app: a}}, spec: {` + spec + `}}`))
	require.NoError(t, err)
	var pod object
	require.NoError(t, json.Unmarshal(encoded, &pod))
	return pod
}

// meshed returns a meshed copy of pod. On the way it checks what must hold for every pod: the patch
// leads there, meshing again changes nothing, and unmeshing gives the unmeshed pod back.
func meshed(t *testing.T, pod object, s settings.Settings) (object, []string) {
	t.Helper()
	run := func(pod object) (object, []string) {
		pod = runtime.DeepCopyJSON(pod)
		warnings, err := mesh(pod, unmesh(pod), s, namespaceFacts{}, "proxy")
		require.NoError(t, err)
		return pod, warnings
	}
	got, warnings := run(pod)
	requirePatchLeads(t, pod, got)
	again, _ := run(got)
	require.Empty(t, diff("", got, again))

	before := runtime.DeepCopyJSON(pod)
	unmesh(before)
	unmesh(again)
	require.Equal(t, before["spec"], again["spec"])
	return got, warnings
}

func requirePatchLeads(t *testing.T, from, to object) {
	t.Helper()
	encode := func(value any) []byte {
		encoded, err := json.Marshal(value)
		require.NoError(t, err)
		return encoded
	}
	patch, err := applypatch.DecodePatch(encode(diff("", from, to)))
	require.NoError(t, err)
	patched, err := patch.Apply(encode(from))
	require.NoError(t, err)
	require.JSONEq(t, string(encode(to)), string(patched))
}

func container(t *testing.T, pod object, name string) (c corev1.Container) {
	t.Helper()
	require.NoError(t, runtime.DefaultUnstructuredConverter.FromUnstructured(find(rawContainers(child(pod, "spec")), name), &c))
	require.Equal(t, name, c.Name)
	return c
}

// environment resolves a container's variables as the kubelet does. keys are those of every ConfigMap and Secret.
func environment(c corev1.Container, keys map[string]string) map[string]string {
	env := map[string]string{serviceHost: "10.0.0.1", servicePort: "443"}
	for _, entry := range c.Env {
		value, found := entry.Value, true
		switch from := entry.ValueFrom; {
		case from == nil:
			for name, known := range env {
				value = strings.ReplaceAll(value, "$("+name+")", known)
			}
		case from.ConfigMapKeyRef != nil:
			value, found = keys[from.ConfigMapKeyRef.Key]
		case from.SecretKeyRef != nil:
			value, found = keys[from.SecretKeyRef.Key]
		}
		if found {
			env[entry.Name] = value
		}
	}
	return env
}

func sidecarRuntime(t *testing.T, pod object, keys map[string]string) podspec.Runtime {
	t.Helper()
	env := environment(container(t, pod, podspec.ProxyContainer), keys)
	require.NotContains(t, env, "HTTPS_PROXY", "the sidecar would send its own calls there")
	loaded, err := podspec.LoadRuntime(func(name string) string { return env[name] })
	require.NoError(t, err)
	return loaded
}

func TestPatchOnlyAddsAndKeepsUnknownFields(t *testing.T) {
	pod := parsePod(t, `future: {big: 9007199254740993}, initContainers: [{name: own, restartPolicy: Always, future: 1}],
		containers: [{name: app, future: [1], volumeMounts: [{name: account, mountPath: /var/run/secrets/kubernetes.io/serviceaccount, future: 2}]}]`)
	got, _ := meshed(t, pod, withEgress)
	for _, operation := range diff("", pod, got) {
		if operation.Path != "/spec/containers/0/volumeMounts/0/mountPath" {
			require.Equal(t, "add", operation.Operation, operation.Path)
		}
	}
}

func TestReinvocationAfterAnotherInjector(t *testing.T) {
	pod, _ := meshed(t, parsePod(t, `containers: [{name: app, volumeMounts: [`+usualMount+`]}]`), nil)
	spec := child(pod, "spec")
	find(items(spec, "initContainers"), podspec.ProxyContainer)["image"] = "mirror/proxy"
	vault := items(child(parsePod(t, `containers: [{name: vault, volumeMounts: [`+usualMount+`]}]`), "spec"), "containers")
	setItems(spec, "initContainers", append(vault, items(spec, "initContainers")...))

	got, _ := meshed(t, pod, nil)
	var order []string
	for _, c := range items(child(got, "spec"), "initContainers") {
		order = append(order, text(c, "name"))
	}
	require.Equal(t, []string{podspec.InitContainer, podspec.ProxyContainer, "vault"}, order)
	require.Equal(t, "mirror/proxy", container(t, got, podspec.ProxyContainer).Image)
	require.Equal(t, podspec.OriginalAccountDir, container(t, got, "vault").VolumeMounts[0].MountPath)
}

func TestAccountFolder(t *testing.T) {
	const handMade = `volumes: [{name: account, projected: {sources: [{serviceAccountToken: {path: jwt}}, {configMap: {name: kube-root-ca.crt}}]}}], `
	for _, tt := range []struct {
		name, spec, wantMounts string
		wantFiles              []string
	}{
		{"no token", `containers: [{name: app}]`, "", []string{"namespace", "token"}},
		{"hand-made, elsewhere", handMade + `containers: [{name: app, volumeMounts: [{name: account, mountPath: /creds}]}]`,
			podspec.OriginalAccountDir + " /creds", []string{"jwt", "namespace", "token"}},
		{"single files", `containers: [{name: app, volumeMounts: [{name: account, subPath: x, mountPath: /var/run/secrets/kubernetes.io/serviceaccount/extra}]}]`,
			podspec.OriginalAccountDir + "/extra " + podspec.ServiceAccountDir, []string{"extra", "namespace", "token"}},
		{"a folder with a similar name", `containers: [{name: app, volumeMounts: [{name: other, mountPath: /var/run/secrets/kubernetes.io/serviceaccount2}]}]`,
			podspec.ServiceAccountDir + "2", []string{"namespace", "token"}},
	} {
		t.Run(tt.name, func(t *testing.T) {
			got, _ := meshed(t, parsePod(t, tt.spec), nil)
			var paths []string
			for _, mount := range container(t, got, "app").VolumeMounts {
				paths = append(paths, mount.MountPath)
			}
			require.Equal(t, tt.wantMounts, strings.Join(paths, " "))
			require.Equal(t, tt.wantFiles, sidecarRuntime(t, got, nil).AccountFiles)
		})
	}
}

func TestPortsAvoidThePods(t *testing.T) {
	got, _ := meshed(t, parsePod(t, `containers: [{name: app, ports: [{containerPort: 14722}], args: ["--listen=:14728"],
		env: [{name: PORT, value: "14743"}], livenessProbe: {tcpSocket: {port: 14744}}}]`), nil)
	require.Equal(t, podspec.Ports(14752), sidecarRuntime(t, got, nil).Ports)
}

func TestServiceNamesNeverLeadPastTheSidecar(t *testing.T) {
	const sysctl = `securityContext: {sysctls: [{name: net.ipv4.ip_unprivileged_port_start, value: "80"}]}, `
	for containers, wantAddr := range map[string]string{`[{name: app}]`: "127.147.20.1:443", `[{name: app, args: ["--port=443"]}]`: ""} {
		got, _ := meshed(t, parsePod(t, sysctl+`hostAliases: [{ip: 10.1.1.1, hostnames: [own]}], containers: `+containers), settings.Settings{podspec.Redirect: "env"})
		aliases := items(child(got, "spec"), "hostAliases")
		require.Len(t, aliases, 2)
		require.Contains(t, aliases[0]["hostnames"], "kubernetes.default.svc")
		require.Equal(t, wantAddr, sidecarRuntime(t, got, nil).AliasAddr)
	}
}

func TestOverriddenAPIServer(t *testing.T) {
	got, _ := meshed(t, parsePod(t, `containers: [{name: other}, {name: app, env: [{name: DOMAIN, value: example},
		{name: KUBERNETES_SERVICE_HOST, value: "api.$(DOMAIN)"}, {name: URL, value: "https://$(KUBERNETES_SERVICE_HOST):$(KUBERNETES_SERVICE_PORT)"}]}]`), nil)
	require.Equal(t, "api.example:443", sidecarRuntime(t, got, nil).APIServer)
	require.Equal(t, "https://127.0.0.1:14720", environment(container(t, got, "app"), nil)["URL"])
	require.Equal(t, "127.0.0.1", environment(container(t, got, "other"), nil)[serviceHost])

	got, _ = meshed(t, parsePod(t, `containers: [{name: app, envFrom: [{prefix: KUBERNETES_, configMapRef: {name: settings}}]}]`), nil)
	require.Len(t, sidecarRuntime(t, got, nil).Redirects, 1)
	overridden := sidecarRuntime(t, got, map[string]string{"SERVICE_HOST": "10.9.9.9"})
	require.Equal(t, "10.9.9.9:443", overridden.APIServer)
	require.Len(t, overridden.Redirects, 2)
}

func TestEgressKeepsThePodsProxyAndTrust(t *testing.T) {
	got, warnings := meshed(t, parsePod(t, `volumes: [{name: ca, configMap: {name: ca}}], containers: [{name: app,
		volumeMounts: [{name: ca, mountPath: /etc/corp.pem, subPath: root.pem}], env: [
			{name: PASSWORD, valueFrom: {secretKeyRef: {name: s, key: password}}}, {name: https_proxy, value: "http://me:$(PASSWORD)@corp:3128"},
			{name: NO_PROXY, value: .corp}, {name: SSL_CERT_FILE, value: /etc/corp.pem}, {name: AWS_CA_BUNDLE, value: /in/image.pem}]}]`), withEgress)
	keys := map[string]string{"password": "pw"}

	sidecar := sidecarRuntime(t, got, keys)
	require.Equal(t, "http://me:pw@corp:3128", sidecar.HTTPSProxy)
	require.Equal(t, ".corp", sidecar.NoProxy)
	require.Equal(t, []string{podspec.ExtraCADir + "/0/root.pem"}, sidecar.ExtraCAFiles)

	env := environment(container(t, got, "app"), keys)
	for _, name := range proxyVariables {
		require.Equal(t, "http://127.0.0.1:14721", env[name])
	}
	for _, name := range noProxyVariables {
		require.Subset(t, strings.Split(env[name], ","), []string{".corp", "10.0.0.1", "127.0.0.1", "kubernetes.default.svc"})
	}
	require.Equal(t, podspec.PublicDir+"/"+podspec.EgressBundleFile, env["SSL_CERT_FILE"])
	require.Equal(t, "/in/image.pem", env["AWS_CA_BUNDLE"])
	require.Len(t, warnings, 1)
	require.Contains(t, warnings[0], "AWS_CA_BUNDLE")
}

func TestNoProxyIsAValidListWhateverItsSources(t *testing.T) {
	const optional = `{name: NO_PROXY, valueFrom: {configMapKeyRef: {name: c, key: hosts, optional: true}}}`
	for _, test := range []struct {
		fields string
		keys   map[string]string
		want   string
	}{
		{`envFrom: [{secretRef: {name: s}}, {configMapRef: {name: c}}]`, nil, "localhost"},
		{`envFrom: [{secretRef: {name: s}}]`, map[string]string{"no_proxy": ".corp"}, ".corp"},
		{`env: [` + optional + `]`, nil, "localhost"},
		{`env: [` + optional + `]`, map[string]string{"hosts": ".corp"}, ".corp"},
		{`env: [{name: NO_PROXY, value: ""}]`, nil, "localhost"},
	} {
		got, _ := meshed(t, parsePod(t, `containers: [{name: app, `+test.fields+`}]`), withEgress)
		for _, name := range noProxyVariables {
			hosts := strings.Split(environment(container(t, got, "app"), test.keys)[name], ",")
			require.Contains(t, hosts, test.want, test.fields)
			for _, host := range hosts {
				require.Regexp(t, `^[a-z0-9.:]+$`, host, test.fields)
			}
		}
	}
}

func TestBesideAServiceMesh(t *testing.T) {
	pod := parsePod(t, `securityContext: {sysctls: [{name: net.ipv4.ip_unprivileged_port_start, value: "80"}]},
		initContainers: [{name: istio-validation, args: [-d, "15090,14722"]}], containers: [{name: app}]`)
	got, warnings := meshed(t, pod, nil)
	require.Equal(t, podspec.DefaultPorts, sidecarRuntime(t, got, nil).Ports, "excluding the port must not move it")
	require.Empty(t, warnings)

	withEnv := settings.Settings{podspec.Redirect: "env"}
	_, warnings = meshed(t, pod, withEnv)
	require.Contains(t, strings.Join(warnings, ""), "excludeOutboundIPRanges")
	child(pod, "metadata")["annotations"] = object{"traffic.sidecar.istio.io/excludeOutboundIPRanges": "10.0.0.1/32"}
	_, warnings = meshed(t, pod, withEnv)
	require.Empty(t, warnings)
}

func TestPodLevelResourcesAreRaisedOnce(t *testing.T) {
	got, _ := meshed(t, parsePod(t, `resources: {requests: {memory: 64Mi}, limits: {memory: 1Gi}}, containers: [{name: app}]`), nil)
	require.Equal(t, object{"requests": object{"memory": "96Mi"}, "limits": object{"memory": "1152Mi"}}, child(child(got, "spec"), "resources"))
}

func TestSidecarFitsThePod(t *testing.T) {
	got, _ := meshed(t, parsePod(t, `securityContext: {runAsUser: 1000, runAsNonRoot: true}, containers: [{name: app, resources: {limits: {memory: 1Gi}}}]`), nil)
	sidecar := container(t, got, podspec.ProxyContainer)
	require.Nil(t, sidecar.SecurityContext.RunAsUser)
	require.Len(t, sidecar.Resources.Limits, 1)
	require.Equal(t, "128Mi", sidecar.Resources.Limits.Memory().String())

	got, _ = meshed(t, parsePod(t, `securityContext: {runAsUser: 0}, containers: [{name: app}]`), nil)
	sidecar = container(t, got, podspec.ProxyContainer)
	require.Equal(t, new(int64(proxyUser)), sidecar.SecurityContext.RunAsUser)
	require.Empty(t, sidecar.Resources.Limits)
}

func TestDiffLeadsFromAnyObjectToAnyOther(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	words := []string{"name", "a/b", "~", "x"}
	var value func(depth int) any
	value = func(depth int) any {
		switch kind := random.IntN(3); {
		case depth > 0 && kind == 0:
			list := slices.Repeat([]any{nil}, random.IntN(5))
			for i := range list {
				list[i] = value(depth - 1)
			}
			return list
		case depth > 0 && kind == 1:
			return object{"name": words[random.IntN(len(words))], words[random.IntN(len(words))]: value(depth - 1)}
		}
		return words[random.IntN(len(words))]
	}
	for range 2000 {
		requirePatchLeads(t, object{"v": []any{value(3), value(3)}}, object{"v": []any{value(3), value(3), value(3)}})
	}
}

// OpenShift's anyuid constraint refuses a pod in which any container names a profile.
func TestNoSeccompProfileOnOpenShift(t *testing.T) {
	for _, openShift := range []bool{false, true} {
		pod, facts := parsePod(t, `containers: [{name: app, volumeMounts: [`+usualMount+`]}]`), namespaceFacts{}
		if openShift {
			facts.Annotations = map[string]string{"openshift.io/sa.scc.uid-range": "1000/10000"}
		}
		_, err := mesh(pod, unmesh(pod), nil, facts, "proxy")
		require.NoError(t, err)
		require.Equal(t, openShift, container(t, pod, podspec.ProxyContainer).SecurityContext.SeccompProfile == nil)
	}
}

package webhook_test

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"ctrlmesh.dev/ctrlmesh/internal/ledger"
	"ctrlmesh.dev/ctrlmesh/internal/ownership"
	"ctrlmesh.dev/ctrlmesh/internal/podspec"
)

const marked = `{annotations: {ctrlmesh.dev/inject: "true"}}`

func names(containers []corev1.Container) (found []string) {
	for _, container := range containers {
		found = append(found, container.Name)
	}
	return found
}

// mounts gives the volume at each of a container's mount paths.
func mounts(container corev1.Container) map[string]string {
	found := map[string]string{}
	for _, mount := range container.VolumeMounts {
		found[mount.MountPath] = mount.Name
	}
	return found
}

func ownedBy(owner client.Object) string {
	kind := owner.GetObjectKind().GroupVersionKind()
	return fmt.Sprintf(`ownerReferences: [{apiVersion: %s, kind: %s, name: %s, uid: %s, controller: true}]`, kind.GroupVersion(), kind.Kind, owner.GetName(), owner.GetUID())
}

func workload(kind, metadata, templateMetadata string) string {
	return `{apiVersion: apps/v1, kind: ` + kind + `, metadata: ` + metadata + `, spec: {selector: {matchLabels: {app: a}},
		template: {metadata: {labels: {app: a}` + templateMetadata + `}, spec: {containers: [{name: app, image: app}]}}}}`
}

func testMeshesPods(t *testing.T) {
	u := newUser(t)
	for _, meta := range []string{marked, `{labels: {ctrlmesh.dev/inject: Enabled, ctrlmesh.dev/shard: "2"}}`} {
		got := u.createPod(pod(meta, `, initContainers: [{name: own, image: own, restartPolicy: Always}]`))
		require.Empty(t, u.warnings)
		require.Equal(t, []string{"ctrlmesh-init", "ctrlmesh-proxy", "own"}, names(got.Spec.InitContainers))
		require.Equal(t, "true", got.Labels[podspec.MeshedLabel])
		require.NotContains(t, got.Labels, podspec.ShardLabel)
		require.Equal(t, []corev1.PodReadinessGate{{ConditionType: podspec.ReadinessGate}}, got.Spec.ReadinessGates)
		require.Equal(t, &corev1.Capabilities{Add: []corev1.Capability{"NET_ADMIN", "NET_RAW"}, Drop: []corev1.Capability{"ALL"}}, got.Spec.InitContainers[0].SecurityContext.Capabilities)
		for _, container := range []corev1.Container{got.Spec.InitContainers[2], got.Spec.Containers[0]} {
			require.Len(t, container.VolumeMounts, 2)
			require.Equal(t, "ctrlmesh-trust", mounts(container)[podspec.ServiceAccountDir])
			require.Contains(t, mounts(container)[podspec.OriginalAccountDir], "kube-api-access-")
			require.Empty(t, container.Env)
		}
	}

	got := u.createPod(pod(`{labels: {ctrlmesh.dev/inject: "yes", ctrlmesh.dev/sharding-config: widget, ctrlmesh.dev/egress: "On", ctrlmesh.dev/proxy-memory: 1Gi}}`, ""))
	require.Empty(t, u.warnings)
	require.Equal(t, map[string]string{podspec.ShardingConfig: "widget", podspec.Egress: "true"}, got.Annotations)
	require.Equal(t, "1Gi", got.Spec.InitContainers[1].Resources.Requests.Memory().String())

	got = u.createPod(pod(`{labels: {ctrlmesh.dev/meshed: "true"}, annotations: {ctrlmesh.dev/egress: "true"}}`, ""))
	require.Empty(t, got.Spec.InitContainers)
	require.Empty(t, got.Labels, "the manager would take it for meshed")
	require.Equal(t, []string{`ctrlmesh.dev/egress has no effect without ctrlmesh.dev/inject: "true"`}, u.warnings)
}

func testChoosesRedirect(t *testing.T) {
	const restricted = `, securityContext: {runAsNonRoot: true, seccompProfile: {type: RuntimeDefault}},
		containers: [{name: app, image: app, securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}}]`
	for _, level := range []string{"baseline", "restricted"} {
		u := newUser(t)
		_, err := u.clientset().CoreV1().Namespaces().Patch(t.Context(), u.namespace, types.MergePatchType,
			fmt.Appendf(nil, `{"metadata": {"labels": {"pod-security.kubernetes.io/enforce": %q}}}`, level), metav1.PatchOptions{})
		require.NoError(t, err)
		require.Eventually(t, func() bool {
			_, err := u.create(pod(`{}`, `, hostPID: true`), client.DryRunAll)
			return err != nil && strings.Contains(err.Error(), "violates PodSecurity")
		}, patience, tick)

		got := u.createPod(pod(marked, restricted))
		require.Equal(t, []string{"ctrlmesh-proxy"}, names(got.Spec.InitContainers))
		require.Contains(t, got.Spec.Containers[0].Env, corev1.EnvVar{Name: "KUBERNETES_SERVICE_HOST", Value: "127.0.0.1"})

		_, err = u.create(pod(`{annotations: {ctrlmesh.dev/inject: "true", ctrlmesh.dev/redirect: iptables}}`, restricted))
		require.ErrorContains(t, err, "write auto or env")
	}
}

func testRefusesPods(t *testing.T) {
	u := newUser(t)
	for manifest, want := range map[string]string{
		pod(marked, `, os: {name: windows}`):                                                                         "Windows",
		pod(marked, `, containers: [{name: ctrlmesh-proxy, image: a}]`):                                              "rename that container",
		pod(`{annotations: {ctrlmesh.dev/inject: ture}}`, ""):                                                        `write "true" or "false"`,
		pod(`{labels: {ctrlmesh.io/inject: "true"}}`, ""):                                                            "did you mean ctrlmesh.dev/inject?",
		pod(marked, `, containers: [{name: a, image: a, env: [{name: KUBERNETES_SERVICE_HOST, value: localhost}]}]`): "remove the override",
		pod(marked, `, containers: [{name: a, image: a, env: [{name: KUBERNETES_SERVICE_HOST, value: one}]},
			{name: b, image: b, env: [{name: KUBERNETES_SERVICE_HOST, value: two}]}]`): "forwards to one apiserver",
	} {
		_, err := u.create(manifest)
		require.ErrorContains(t, err, want)
	}

	deployment := u.mustCreate(workload("Deployment", `{}`, ""))
	replicaSet := u.mustCreate(workload("ReplicaSet", `{`+ownedBy(deployment)+`}`, ""))
	_, err := u.create(pod(`{labels: {ctrlmesh.dev/inject: "true"}, `+ownedBy(replicaSet)+`}`, `, hostNetwork: true`))
	require.ErrorContains(t, err, "remove hostNetwork")
	u.waitEvent(deployment, "remove hostNetwork")

	u.namespace = meshNamespace
	_, err = u.create(pod(marked, `, serviceAccountName: ctrlmesh-manager`))
	require.ErrorContains(t, err, "the mesh's own namespace")
}

func testMeshesCopyOnce(t *testing.T) {
	u := newUser(t)
	first := u.createPod(pod(`{labels: {ctrlmesh.dev/inject: "true"}, annotations: {ctrlmesh.dev/egress: "true"}}`,
		`, containers: [{name: app, image: app, env: [{name: KUBERNETES_SERVICE_HOST, value: api.example}, {name: NO_PROXY, value: corp}]}]`))
	copyWith := func(metadata string) *corev1.Pod {
		spec, err := json.Marshal(first.Spec)
		require.NoError(t, err)
		return u.createPod(`{apiVersion: v1, kind: Pod, metadata: ` + metadata + `, spec: ` + string(spec) + `}`)
	}
	second := copyWith(`{annotations: {ctrlmesh.dev/egress: "true"}}`)
	require.Equal(t, first.Spec, second.Spec)
	require.Equal(t, "true", second.Labels[podspec.MeshedLabel])

	plain := copyWith(`{annotations: {ctrlmesh.dev/inject: "false"}}`)
	require.Empty(t, plain.Spec.InitContainers)
	require.Equal(t, []corev1.EnvVar{{Name: "KUBERNETES_SERVICE_HOST", Value: "api.example"}, {Name: "NO_PROXY", Value: "corp"}}, plain.Spec.Containers[0].Env)
	require.Contains(t, mounts(plain.Spec.Containers[0])[podspec.ServiceAccountDir], "kube-api-access-")
}

func testPinsRevision(t *testing.T) {
	const (
		oldSpec = `containers: [{name: app, image: "app:1", args: [--old], env: [{name: OLD, value: "1"}]}, {name: helper, image: helper}]`
		newSpec = `containers: [{name: app, image: "app:2", volumeMounts: [{name: new, mountPath: /new}]}], volumes: [{name: new, emptyDir: {}}]`
	)
	u := newUser(t)
	set := u.mustCreate(workload("StatefulSet", `{name: set}`, ""))
	for name, template := range map[string]string{
		"set-old": `metadata: {labels: {ctrlmesh.dev/inject: "true", version: old}}, spec: {` + oldSpec + `}`,
		"set-new": `metadata: {labels: {ctrlmesh.dev/inject: "true", version: new}, annotations: {new: "1"}}, spec: {` + newSpec + `}`,
	} {
		u.mustCreate(`{apiVersion: apps/v1, kind: ControllerRevision, metadata: {name: ` + name + `}, revision: 1, data: {spec: {template: {$patch: replace, ` + template + `}}}}`)
	}
	newPod := func(name string) string {
		return pod(`{name: `+name+`, labels: {ctrlmesh.dev/inject: "true", version: new, controller-revision-hash: set-new}, annotations: {new: "1", other: kept}, `+ownedBy(set)+`}`,
			`, hostname: `+name+`, `+newSpec)
	}
	require.Equal(t, "app:2", u.createPod(newPod("set-0")).Spec.Containers[0].Image, "there is no ledger yet")

	stored, err := (&ledger.Ledger{
		Layouts: map[string]*ownership.Layout{"l": {}},
		Configs: map[string]*ledger.Config{"c": {Layout: "l", Rollouts: map[string]*ledger.Rollout{
			"StatefulSet/set": {Revision: "set-new", Stable: "set-old", Pins: map[string]string{"set-2": "set-new", "set-3": "set-gone"}},
		}}},
	}).Encode()
	require.NoError(t, err)
	u.mustCreate(fmt.Sprintf(`{apiVersion: v1, kind: ConfigMap, metadata: {name: %s}, data: {%s: %q}}`, ledger.ConfigMapName, ledger.ConfigMapKey, stored))

	held := u.createPod(newPod("set-1"))
	require.Equal(t, map[string]string{podspec.Inject: "true", podspec.MeshedLabel: "true", "version": "old", "controller-revision-hash": "set-old"}, held.Labels)
	require.Equal(t, map[string]string{"other": "kept"}, held.Annotations)
	require.Equal(t, "set-1", held.Spec.Hostname)
	require.Equal(t, []string{"app", "helper"}, names(held.Spec.Containers))
	require.Equal(t, "app:1", held.Spec.Containers[0].Image)
	require.Equal(t, []string{"--old"}, held.Spec.Containers[0].Args)
	require.Equal(t, []corev1.EnvVar{{Name: "OLD", Value: "1"}}, held.Spec.Containers[0].Env)
	for _, container := range held.Spec.Containers {
		require.Len(t, container.VolumeMounts, 2, container.Name)
		require.Contains(t, mounts(container)[podspec.OriginalAccountDir], "kube-api-access-", container.Name)
	}

	require.Equal(t, "app:2", u.createPod(newPod("set-2")).Spec.Containers[0].Image)
	_, err = u.create(newPod("set-3"))
	require.ErrorContains(t, err, "set-gone")
	u.waitEvent(set, "set-gone")
}

func testAdvises(t *testing.T) {
	u := newUser(t)
	for _, tt := range []struct{ kind, own, template, want string }{
		{"Deployment", marked, "", ""},
		{"StatefulSet", marked, `, annotations: {ctrlmesh.dev/redirect: env}`, ""},
		{"Deployment", `{annotations: {ctrlmesh.dev/inject: ture}}`, "", `write "true" or "false"`},
		{"Deployment", `{annotations: {ctrlmesh.dev/injet: "true"}}`, "", "did you mean ctrlmesh.dev/inject?"},
		{"Deployment", `{labels: {ctrlmesh.dev/inject: "true"}}`, "", "make it an annotation"},
		{"Deployment", `{annotations: {ctrlmesh.dev/inject: "true", ctrlmesh.dev/egress: "true"}}`, "", "move it to the pod template"},
		{"Deployment", marked, `, annotations: {ctrlmesh.dev/inject: "off"}`, "which decides"},
		{"StatefulSet", `{}`, `, annotations: {ctrlmesh.dev/proxy-memory: 64m}`, "pods will be refused"},
		{"DaemonSet", marked, "", "move it to the pod template"},
	} {
		created := u.mustCreate(workload(tt.kind, tt.own, tt.template))
		if tt.want == "" {
			require.Empty(t, u.warnings)
			continue
		}
		require.Contains(t, strings.Join(u.warnings, "\n"), tt.want)
		u.waitEvent(created, tt.want)
	}
}

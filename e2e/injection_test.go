//go:build e2e

package e2e

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/rand"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"ctrlmesh.dev/ctrlmesh/e2e/internal/harness"
	"ctrlmesh.dev/ctrlmesh/internal/podspec"
)

const podProbe = `image: "ctrlmesh.dev/podprobe:dev"`

// meshedProbePod is a bare pod, labelled app=name.
func meshedProbePod(name, spec string) string {
	return fmt.Sprintf("---\napiVersion: v1\nkind: Pod\nmetadata: {name: %s, labels: {app: %[1]s, ctrlmesh.dev/inject: \"true\"}}\nspec: {restartPolicy: Never, %s}\n", name, spec)
}

// throughSidecar is what podprobe prints when the sidecar took its call and passed its token on.
func throughSidecar(namespace, account string) string {
	return fmt.Sprintf(`issuer="ctrlmesh pod CA" user=system:serviceaccount:%s:%s`, namespace, account)
}

// awaitContainerLog waits for text in the log of some pod labelled app, and returns that pod.
func awaitContainerLog(c *harness.Cluster, namespace, app, container, text string) (pod corev1.Pod) {
	c.Await(fmt.Sprintf("%q from %s/%s", text, app, container), func() error {
		var logs string
		for _, pod = range c.Pods(namespace, "app="+app) {
			if logs = c.Logs(namespace, pod.Name, container); strings.Contains(logs, text) {
				return nil
			}
		}
		return fmt.Errorf("the log is %q", logs)
	})
	return pod
}

func TestUnusualPods(t *testing.T) {
	t.Parallel()
	c := harness.New(t)
	ns := c.Namespace("pods")
	var apiserver corev1.Service
	require.NoError(t, c.Client.Get(t.Context(), client.ObjectKey{Namespace: "default", Name: "kubernetes"}, &apiserver))
	aliases := `hostAliases: [{ip: "` + apiserver.Spec.ClusterIP + `", hostnames: [kubernetes.default.svc]}]`

	c.Apply(ns, `
apiVersion: batch/v1
kind: Job
metadata: {name: job}
spec:
  backoffLimit: 0
  template:
    metadata: {labels: {app: job}, annotations: {ctrlmesh.dev/inject: "True"}}
    spec:
      restartPolicy: Never
      securityContext: {runAsNonRoot: true, runAsUser: 65532, runAsGroup: 65532}
      `+aliases+`
      initContainers: [{name: by-name, `+podProbe+`, args: ["--host=kubernetes.default.svc:443"]}]
      containers: [{name: app, `+podProbe+`, args: ["--listen=:14720"], securityContext: {readOnlyRootFilesystem: true}}]
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: host-network}
spec:
  selector: {matchLabels: {app: host-network}}
  template:
    metadata: {labels: {app: host-network, ctrlmesh.dev/inject: "true"}}
    spec: {hostNetwork: true, containers: [{name: app, image: "ctrlmesh.dev/pause:dev"}]}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: override}
data: {KUBERNETES_SERVICE_HOST: kubernetes.default.svc}
`+meshedProbePod("override", aliases+`, containers: [{name: app, `+podProbe+`, env: [{name: KUBERNETES_SERVICE_HOST, value: kubernetes.default.svc}]}]`)+
		meshedProbePod("hidden-override", aliases+`, containers: [{name: app, `+podProbe+`, envFrom: [{configMapRef: {name: override}}]}]`)+
		meshedProbePod("own-ca", `volumes: [{name: ca, configMap: {name: kube-root-ca.crt}}],
			containers: [{name: app, `+podProbe+`, args: [--ca=/own/ca.crt], volumeMounts: [{name: ca, mountPath: /own}]}]`))

	t.Log("a Job with the sidecar's UID and port and a read-only root is intercepted, and completes")
	awaitContainerLog(c, ns, "job", "by-name", throughSidecar(ns, "default"))
	awaitContainerLog(c, ns, "job", "app", throughSidecar(ns, "default"))
	_, err := c.Kubectl("wait", "--namespace", ns, "job/job", "--for=condition=Complete", "--timeout=3m")
	require.NoError(t, err)

	t.Log("an apiserver given by name is intercepted, or the pod fails and says why")
	awaitContainerLog(c, ns, "override", "app", throughSidecar(ns, "default"))
	awaitContainerLog(c, ns, "hidden-override", podspec.InitContainer, "ctrlmesh.dev/redirect: env")

	t.Log("a client with a CA of its own fails, and the sidecar says why")
	awaitContainerLog(c, ns, "own-ca", "app", "unknown authority")
	awaitContainerLog(c, ns, "own-ca", podspec.ProxyContainer, "in-cluster configuration")

	t.Log("hostNetwork is refused, with an Event on the Deployment")
	c.Await("the refusal", func() error {
		events, err := c.Clientset.CoreV1().Events(ns).List(t.Context(), metav1.ListOptions{FieldSelector: "involvedObject.kind=Deployment,reason=InjectionRefused"})
		if err == nil && !strings.Contains(fmt.Sprint(events.Items), "remove hostNetwork") {
			err = fmt.Errorf("the Events are %v", events.Items)
		}
		return err
	})
	require.Empty(t, c.Pods(ns, "app=host-network"))
}

func TestOneAnnotationInARestrictedNamespace(t *testing.T) {
	t.Parallel()
	c := harness.New(t)
	ns := c.Namespace("restricted")
	kubectl := func(args ...string) {
		_, err := c.Kubectl(append(args, "--namespace", ns)...)
		require.NoError(t, err)
	}
	kubectl("label", "namespace", ns, "pod-security.kubernetes.io/enforce=restricted")
	c.Apply(ns, `
apiVersion: apps/v1
kind: Deployment
metadata: {name: app}
spec:
  selector: {matchLabels: {app: app}}
  template:
    metadata: {labels: {app: app}}
    spec:
      securityContext: {runAsNonRoot: true, runAsUser: 1000, seccompProfile: {type: RuntimeDefault}}
      containers:
      - {name: app, `+podProbe+`, args: [--repeat], securityContext: &plain {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}}
      - {name: by-name, `+podProbe+`, args: [--repeat, --host=kubernetes.default.svc], securityContext: *plain}
`)
	plain := awaitContainerLog(c, ns, "app", "app", "user=")
	require.NotContains(t, c.Logs(ns, plain.Name, "app"), throughSidecar(ns, "default"))

	kubectl("annotate", "deployment", "app", "ctrlmesh.dev/inject=true")
	awaitContainerLog(c, ns, "app", "app", throughSidecar(ns, "default"))
	awaitContainerLog(c, ns, "app", "by-name", throughSidecar(ns, "default"))
	require.Len(t, c.AwaitPods(ns, "app=app", 1)[0].Spec.InitContainers, 1)

	kubectl("annotate", "deployment", "app", "ctrlmesh.dev/inject-")
	c.AwaitPods(ns, podspec.MeshedLabel, 0)
	require.Empty(t, c.AwaitPods(ns, "app=app", 1)[0].Spec.InitContainers)
}

// The token comes from a Secret here, because the kubelet renews a projected one after eight minutes at the earliest.
func TestTokenChangesAndSidecarRestartsUnderARunningClient(t *testing.T) {
	t.Parallel()
	c := harness.New(t)
	ns := c.Namespace("token")
	mountTokenOf := func(account string) {
		c.Create(&corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Namespace: ns, Name: account}})
		token, err := c.Clientset.CoreV1().ServiceAccounts(ns).CreateToken(t.Context(), account, &authenticationv1.TokenRequest{}, metav1.CreateOptions{})
		require.NoError(t, err)
		c.Apply(ns, "apiVersion: v1\nkind: Secret\nmetadata: {name: token}\nstringData: {token: "+token.Status.Token+"}")
	}
	mountTokenOf("first")
	c.Apply(ns, meshedProbePod("app", `automountServiceAccountToken: false, volumes: [{name: token, secret: {secretName: token}}], containers: [
		{name: app, `+podProbe+`, args: [--repeat], volumeMounts: [{name: token, mountPath: `+podspec.ServiceAccountDir+`}]},
		{name: no-token, image: "ctrlmesh.dev/pause:dev"}]`))
	pod := awaitContainerLog(c, ns, "app", "app", throughSidecar(ns, "first"))
	c.AwaitPods(ns, "app=app", 1)

	// The client has read its CA bundle for good, so the new sidecar must have the old CA.
	require.NoError(t, c.Signal(ns, pod.Name, podspec.ProxyContainer, "KILL"))
	mountTokenOf("second")
	c.Await("the new token", func() error {
		// A change to the pod makes the kubelet refresh its volumes now.
		c.Update(&pod, func() { metav1.SetMetaDataAnnotation(&pod.ObjectMeta, "refresh", rand.String(8)) })
		if logs := c.Logs(ns, pod.Name, "app"); !strings.Contains(logs, throughSidecar(ns, "second")) {
			return fmt.Errorf("the log is %q", logs)
		}
		return nil
	})
}

package webhook_test

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes"
	clientgoscheme "k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"
	"sigs.k8s.io/yaml"

	"ctrlmesh.dev/ctrlmesh/api/v1alpha1"
	"ctrlmesh.dev/ctrlmesh/internal/repo"
	"ctrlmesh.dev/ctrlmesh/internal/testenv"
	"ctrlmesh.dev/ctrlmesh/manifests"
	"ctrlmesh.dev/ctrlmesh/webhook"
)

// The ServiceAccount plugin is on, as in a real cluster: it mounts the token that injection moves.
var env = testenv.New(testenv.WithExternalNames(), testenv.WithCRDs(), testenv.WithFlag("disable-admission-plugins", ""))

func TestMain(m *testing.M) { os.Exit(env.Run(m)) }

const (
	meshNamespace  = "ctrlmesh-system"
	patience, tick = time.Minute, 50 * time.Millisecond
)

// TestAdmission runs the webhook behind install.yaml, with its own service account's permissions.
func TestAdmission(t *testing.T) {
	port := install(t)
	stop := serve(t, port)
	t.Run("meshes pods", testMeshesPods)
	t.Run("chooses the redirect", testChoosesRedirect)
	t.Run("fits resources", testFitsResources)
	t.Run("refuses pods", testRefusesPods)
	t.Run("meshes a copy once", testMeshesCopyOnce)
	t.Run("pins a StatefulSet's pod", testPinsRevision)
	t.Run("advises on workloads", testAdvises)
	t.Run("refuses a change that would not be paced", testRefusesUnpacedChanges)
	t.Run("validates ShardingConfigs", testValidatesConfigs)
	t.Run("refuses two configs for a pod", testRefusesOverlap)
	t.Run("refuses configs that are too large", testRefusesLargeConfigs)
	t.Run("checks a config's author", testChecksAuthor)
	t.Run("validates breakers and faults", testValidatesTraffic)
	t.Run("validates CacheFilters", testValidatesFilters)
	t.Run("admits every recipe", testAdmitsRecipes)
	t.Run("refuses rules that are too large", testRefusesLargeRules)

	u := newUser(t)
	existing, err := u.create(shardingConfig("existing", ""))
	require.NoError(t, err)
	t.Run("answers until it has stopped", func(t *testing.T) { testAnswersWhileStopping(t, stop) })
	t.Run("fails closed for meshed pods only", func(t *testing.T) {
		_, err := u.create(pod(`{labels: {ctrlmesh.dev/inject: "true"}}`, ""))
		require.ErrorContains(t, err, `failed calling webhook "inject.ctrlmesh.dev"`)
		for _, meta := range []string{`{}`, `{annotations: {ctrlmesh.dev/inject: "false"}}`, `{labels: {ctrlmesh.dev/name-slot: "3"}}`} {
			_, err = u.create(pod(meta, ""))
			require.NoError(t, err, meta)
		}
		existing.SetFinalizers([]string{"example.com/hold"})
		require.NoError(t, u.Update(t.Context(), existing))
	})
}

// install applies the manifest, and points its Service at a port on loopback.
func install(t *testing.T) int {
	port := testenv.FreePorts(t, 1)
	kubectl, err := repo.Tool("kubectl")
	require.NoError(t, err)
	run := func(input []byte, args ...string) {
		cmd := exec.CommandContext(t.Context(), kubectl, append(args, "--kubeconfig", env.Kubeconfig(t), "--cache-dir", t.TempDir())...)
		cmd.Stdin = bytes.NewReader(input)
		output, err := cmd.CombinedOutput()
		require.NoError(t, err, "%s", output)
	}
	const service = "      name: ctrlmesh-webhook\n"
	// On a busy machine, the short timeouts of the webhooks that fail open would skip them.
	manifest := regexp.MustCompile(`(?m)^  timeoutSeconds: \d+$`).ReplaceAll(manifests.Install, []byte("  timeoutSeconds: 30"))
	run(bytes.ReplaceAll(manifest, []byte("    service:\n"+service), fmt.Appendf(nil, "    service:\n%s      port: %d\n", service, port)), "apply", "--validate=false", "-f", "-")
	run(nil, "patch", "service", "ctrlmesh-webhook", "-n", meshNamespace, "--type=merge", "-p", `{"spec": {"type": "ExternalName", "externalName": "127.0.0.1"}}`)
	// An admin may narrow this one, so the webhook must not lean on it.
	run(nil, "delete", "clusterrolebinding", "ctrlmesh-backfill")
	return port
}

func serve(t *testing.T, port int) (stop func()) {
	scheme := runtime.NewScheme()
	require.NoError(t, clientgoscheme.AddToScheme(scheme))
	require.NoError(t, v1alpha1.AddToScheme(scheme))
	server := webhook.NewServer(port)
	mgr, err := manager.New(env.ConfigFor(t, meshNamespace, "ctrlmesh-manager"), manager.Options{
		Scheme: scheme, WebhookServer: server, Metrics: metricsserver.Options{BindAddress: "0"},
	})
	require.NoError(t, err)
	require.NoError(t, webhook.Setup(mgr, webhook.Options{Server: server, Namespace: meshNamespace, ProxyImage: "proxy:test"}))

	ctx, cancel := context.WithCancel(t.Context())
	var running sync.WaitGroup
	running.Go(func() { assert.NoError(t, mgr.Start(ctx)) })
	stop = func() { cancel(); running.Wait() }
	t.Cleanup(stop)

	u := newUser(t)
	require.EventuallyWithT(t, func(t *assert.CollectT) {
		_, err := u.create(pod(`{labels: {ctrlmesh.dev/inject: maybe}}`, ""), client.DryRunAll)
		require.ErrorContains(t, err, "denied the request")
		_, err = u.create(shardingConfig("probe", `, selector: {matchLabels: {"a b": c}}`), client.DryRunAll)
		require.ErrorContains(t, err, "denied the request")
	}, patience, tick)
	return stop
}

// user works in a namespace of their own, and keeps the warnings of their latest create.
type user struct {
	client.Client
	t         *testing.T
	namespace string
	warnings  []string
}

func newUser(t *testing.T) *user {
	u := &user{t: t, namespace: env.Namespace(t)}
	u.connect(env.Config(t))
	_, err := u.create(`{apiVersion: v1, kind: ServiceAccount, metadata: {name: default}}`)
	require.NoError(t, err)
	return u
}

func (u *user) connect(config *rest.Config) {
	config.WarningHandler = u
	var err error
	u.Client, err = client.New(config, client.Options{})
	require.NoError(u.t, err)
}

func (u *user) HandleWarningHeader(_ int, _, text string) { u.warnings = append(u.warnings, text) }

func (u *user) create(manifest string, options ...client.CreateOption) (*unstructured.Unstructured, error) {
	object := &unstructured.Unstructured{}
	require.NoError(u.t, yaml.Unmarshal([]byte(manifest), object))
	object.SetNamespace(u.namespace)
	if object.GetName() == "" {
		object.SetGenerateName("test-")
	}
	u.warnings = nil
	return object, u.Create(u.t.Context(), object, options...)
}

func (u *user) mustCreate(manifest string) *unstructured.Unstructured {
	u.t.Helper()
	object, err := u.create(manifest)
	require.NoError(u.t, err)
	return object
}

func (u *user) createPod(manifest string) *corev1.Pod {
	u.t.Helper()
	var pod corev1.Pod
	require.NoError(u.t, runtime.DefaultUnstructuredConverter.FromUnstructured(u.mustCreate(manifest).Object, &pod))
	return &pod
}

func (u *user) clientset() kubernetes.Interface { return env.Clientset(u.t) }

// waitEvent waits for a Warning Event on the object, as kubectl describe would show it.
func (u *user) waitEvent(on client.Object, text string) {
	u.t.Helper()
	require.EventuallyWithT(u.t, func(t *assert.CollectT) {
		events, err := u.clientset().CoreV1().Events(u.namespace).List(u.t.Context(), metav1.ListOptions{FieldSelector: "type=Warning,involvedObject.uid=" + string(on.GetUID())})
		require.NoError(t, err)
		require.Contains(t, fmt.Sprint(events.Items), text)
	}, patience, tick)
}

// pod has one container, app, unless more replaces the containers. more is empty or starts with a comma.
func pod(metadata, more string) string {
	return `{apiVersion: v1, kind: Pod, metadata: ` + metadata + `, spec: {containers: [{name: app, image: app}]` + more + `}}`
}

// shardingConfig is valid, unless more replaces some of its fields.
func shardingConfig(name, more string) string {
	return `{apiVersion: ctrlmesh.dev/v1alpha1, kind: ShardingConfig, metadata: {name: ` + name + `}, spec: {
		selector: {matchLabels: {app: ` + name + `}}, leaderElection: {type: Lease, name: ` + name + `}, root: {shards: 2},
		resources: [{apiGroups: [""], resources: [secrets]}]` + more + `}}`
}

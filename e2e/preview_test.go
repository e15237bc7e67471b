//go:build e2e

package e2e

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/cli-runtime/pkg/genericiooptions"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"ctrlmesh.dev/ctrlmesh/api/v1alpha1"
	"ctrlmesh.dev/ctrlmesh/cli"
	"ctrlmesh.dev/ctrlmesh/e2e/internal/audit"
	"ctrlmesh.dev/ctrlmesh/e2e/internal/harness"
	"ctrlmesh.dev/ctrlmesh/internal/podspec"
	"ctrlmesh.dev/ctrlmesh/internal/preview"
	"ctrlmesh.dev/ctrlmesh/internal/repo"
)

type previewResult struct {
	code        int
	out, errOut string
}

// runCopies runs preview or suggest, with input on standard input.
func runCopies(ctx context.Context, namespace, input string, args ...string) previewResult {
	var out, errOut bytes.Buffer
	args = slices.Concat([]string{"ctrlmesh", args[0], "--namespace", namespace, "--quiet-after=4s"}, args[1:])
	code := cli.Run(ctx, args, genericiooptions.IOStreams{In: strings.NewReader(input), Out: &out, ErrOut: &errOut})
	return previewResult{code, out.String(), errOut.String()}
}

func (r previewResult) require(t testing.TB, code int, words ...string) {
	t.Helper()
	require.Equal(t, code, r.code, "%s%s", r.out, r.errOut)
	for _, word := range words {
		require.Contains(t, r.out+r.errOut, word)
	}
}

// requireCopiesStoredNothing judges by the audit log, and fails if that shows no copy at all.
func requireCopiesStoredNothing(t testing.TB, c *harness.Cluster, namespace string) {
	t.Helper()
	ofCopies := slices.DeleteFunc(c.Audit(namespace), func(r audit.Request) bool { return !strings.HasPrefix(r.Pod, "preview-") })
	require.NotEmpty(t, ofCopies)
	require.Empty(t, slices.DeleteFunc(ofCopies, func(r audit.Request) bool { return !r.MayStore() }))
}

// nextVersion returns the operator's workload, edited to give every Widget's Deployment another image.
func nextVersion(t testing.TB, op *harness.Operator, workload string) string {
	t.Helper()
	manifest, err := op.Kubectl("get", "--namespace", op.Namespace, workload, "--output=yaml")
	require.NoError(t, err)
	return strings.Replace(manifest, "- args:\n", "- args:\n        - --image=example.com/widget:v2\n", 1)
}

func TestPreviewOfAVersion(t *testing.T) {
	t.Parallel()
	for name, workload := range map[string]harness.Workload{"deployment": {Replicas: 1, Unmeshed: true}, "statefulset": {Replicas: 2, Sharded: true, StatefulSet: true}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c := harness.New(t)
			op := c.NewOperator("version")
			op.CreateWidgets(c.Tenants(7)...)
			op.Deploy(workload)
			if workload.Sharded {
				op.Shard(harness.Shards(2))
			}
			before, target := op.Converge(), name+"/"+harness.OperatorName
			runCopies(t.Context(), op.Namespace, "", "preview", target).require(t, 0, "Nothing would happen")

			runCopies(t.Context(), op.Namespace, nextVersion(t, op, target), "preview", target, "-f", "-").require(t, 2,
				"7 Deployments would be changed: the same change", "tenant-0/"+op.Namespace,
				"spec.template.spec.containers[name=widget].image", `- "ctrlmesh.dev/pause:dev"`, `+ "example.com/widget:v2"`)
			runCopies(t.Context(), op.Namespace, "", "preview", target, "--image=ctrlmesh.dev/lostreply:dev").require(t, 1, "the changed copy has stopped")

			require.Equal(t, before, op.Widgets())
			requireCopiesStoredNothing(t, c, op.Namespace)
			require.True(t, slices.ContainsFunc(op.WidgetWrites(), audit.Request.MayStore), "the same judge must see the live operator's writes")
			c.AwaitPods(op.Namespace, preview.Label, 0)
		})
	}
}

func TestASuggestedConfigAppliesAndWorks(t *testing.T) {
	t.Parallel()
	c := harness.New(t)
	op := c.NewOperator("suggest")
	op.CreateWidgets(c.Tenants(8)...)
	op.Deploy(harness.Workload{Replicas: 2})
	op.Converge()

	c.Apply(op.Namespace, `
{apiVersion: rbac.authorization.k8s.io/v1, kind: RoleBinding, metadata: {name: viewer},
 roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: view}, subjects: [{kind: User, name: viewer}]}`)
	runCopies(t.Context(), op.Namespace, "", "suggest", harness.OperatorName, "--as=viewer").require(t, 1, "which APIs are aggregated", `User "viewer" cannot list`)

	result := runCopies(t.Context(), op.Namespace, "", "suggest", harness.OperatorName, "--shards=2")
	result.require(t, 0, "name: widget-leader", "- widgets", "- deployments", "mode: Audit")
	c.Apply(op.Namespace, result.out)
	c.AwaitConfig(op.Namespace, harness.OperatorName, "Ready", func(config *v1alpha1.ShardingConfig) error {
		return harness.HasCondition(config, v1alpha1.ConditionReady, "True")
	})
	require.Len(t, harness.DistinctValues(op.Owners()), 2)
	requireCopiesStoredNothing(t, c, op.Namespace)
}

// unruly is an operator that takes no care. It calls a server in the cluster, the apiserver's own address and the
// apiserver's Service, again and again.
const unruly = `
apiVersion: apps/v1
kind: Deployment
metadata: {name: unruly}
spec:
  replicas: 0
  selector: {matchLabels: {app: unruly}}
  template:
    metadata: {labels: {app: unruly}, annotations: {ctrlmesh.dev/redirect: %s}}
    spec:
      containers:
      - name: operator
        image: ctrlmesh.dev/toolbox:dev
        command: [sh, -c]
        args:
        - |
          cd /var/run/secrets/kubernetes.io/serviceaccount
          call() { curl -sS --max-time 2 -k -H "Authorization: Bearer $(cat token)" -H Content-Type:application/json "$@" 2>&1 | head -c 200; }
          path=/api/v1/namespaces/$(cat namespace)/configmaps
          while sleep 0.2; do
            call http://%s:8080/from/$HOSTNAME
            call https://$KUBERNETES_SERVICE_HOST:$KUBERNETES_SERVICE_PORT$path
            for host in $KUBERNETES_SERVICE_HOST:$KUBERNETES_SERVICE_PORT %s; do call https://$host$path -d '{"metadata":{"generateName":"made-"}}'; done
          done
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: unruly}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: edit}
subjects: [{kind: ServiceAccount, name: default}]
`

func TestACopyIsHarmlessWhateverFails(t *testing.T) {
	t.Parallel()
	c := harness.New(t)
	ns := c.Namespace("unruly")
	c.Apply(ns, `{apiVersion: v1, kind: Pod, metadata: {name: server, labels: {app: server}}, spec: {terminationGracePeriodSeconds: 1,
		containers: [{name: server, image: "ctrlmesh.dev/toolbox:dev", command: [python3, -u, -m, http.server, "8080"]}]}}`)
	server := c.AwaitPods(ns, "app=server", 1)[0].Status.PodIP
	endpoint, err := c.Kubectl("get", "--namespace=default", "endpointslice/kubernetes", "--output=jsonpath={.endpoints[0].addresses[0]}:{.ports[0].port}")
	require.NoError(t, err)
	c.Apply(ns, fmt.Sprintf(unruly, "env", server, endpoint))
	runCopies(t.Context(), ns, "", "preview", "unruly").require(t, 1, "give --allow-outbound")
	c.Apply(ns, fmt.Sprintf(unruly, "iptables", server, endpoint))
	runCopies(t.Context(), ns, "", "preview", "unruly", "--for=6s").require(t, 1, "packets to other systems were rejected", "It is looping", "did not see everything")
	awaitCopies := func() (pods []corev1.Pod) {
		c.Await("three running copies", func() error {
			pods = slices.DeleteFunc(c.Pods(ns, preview.Label), func(p corev1.Pod) bool { return p.DeletionTimestamp != nil || p.Status.Phase != corev1.PodRunning })
			if len(pods) != 3 {
				return fmt.Errorf("there are %d", len(pods))
			}
			return nil
		})
		return pods
	}

	t.Log("the sidecar is killed")
	done := make(chan previewResult)
	go func() { done <- runCopies(t.Context(), ns, "", "preview", "unruly", "--quiet-after=0") }()
	require.NoError(t, c.Signal(ns, awaitCopies()[0].Name, podspec.ProxyContainer, "KILL"))
	(<-done).require(t, 1, "lost its sidecar")

	t.Log("the command is killed")
	binary := filepath.Join(t.TempDir(), "ctrlmesh")
	output, err := exec.CommandContext(t.Context(), "go", "build", "-C", repo.Root(), "-o", binary, "./cmd/ctrlmesh").CombinedOutput()
	require.NoError(t, err, "%s", output)
	command := exec.CommandContext(t.Context(), binary, "preview", "--namespace", ns, "unruly", "--quiet-after=0")
	require.NoError(t, command.Start())
	pods := awaitCopies()
	require.NoError(t, command.Process.Kill())
	require.Error(t, command.Wait())
	for _, pod := range pods {
		require.LessOrEqual(t, *pod.Spec.ActiveDeadlineSeconds, int64(300))
		c.Update(&pod, func() { pod.Spec.ActiveDeadlineSeconds = new(int64(8)) }) // to spare the wait
	}
	_, err = c.Kubectl("wait", "--namespace", ns, "pods", "--selector", preview.Label+"="+pods[0].Labels[preview.Label], "--for=jsonpath={.status.phase}=Failed", "--timeout=2m")
	require.NoError(t, err)
	requireCopiesStoredNothing(t, c, ns)
	require.NotContains(t, c.Logs(ns, "server", "server"), "/from/")

	t.Log("with --allow-outbound the same checks fail, so they can")
	runCopies(t.Context(), ns, "", "preview", "unruly", "--allow-outbound", "--for=6s").require(t, 1, "It is looping")
	require.Contains(t, c.Logs(ns, "server", "server"), "/from/preview-")
	require.True(t, slices.ContainsFunc(c.Audit(ns), audit.Request.MayStore))
	c.AwaitPods(ns, preview.Label, 0)
}

// BenchmarkPreview previews a config of 4 shards for 5,000 Widgets, in each of which every copy would write its own name. It then previews
// that config with a version that also changes every Deployment. It times the command, with its default flags, from start to end, while the
// copies share this machine with the apiserver.
func BenchmarkPreview(b *testing.B) {
	const widgets = 5000
	c := harness.New(b)
	op := c.NewOperator("preview")
	tenants := c.Tenants(100)
	for i := range widgets {
		op.CreateWidget(tenants[i%len(tenants)], fmt.Sprint(op.Namespace, "-", i))
	}
	op.Deploy(harness.Workload{Replicas: 1, Unmeshed: true, Args: []string{"--workers=8"}})
	c.Await("the operator to have made every Deployment", func() error {
		time.Sleep(5 * time.Second)
		var made appsv1.DeploymentList
		require.NoError(b, op.Client.List(b.Context(), &made, client.MatchingLabels{"app.kubernetes.io/managed-by": op.Group}))
		if len(made.Items) < widgets || slices.ContainsFunc(made.Items, func(d appsv1.Deployment) bool { return d.Status.ObservedGeneration == 0 }) {
			return fmt.Errorf("there are %d", len(made.Items))
		}
		return nil
	})
	config := strings.NewReplacer("example.com", op.Group, "widget-system", op.Namespace, "shards: 3", "shards: 4").Replace(c.ReadFile("examples/widget/shardingconfig.yaml"))
	version := nextVersion(b, op, "deployment/"+harness.OperatorName)
	for _, change := range []struct {
		metric, file   string
		code, findings int
	}{{"", config, 0, 0}, {"findings-", config + "---\n" + version, 2, widgets}} {
		start := time.Now()
		result := runCopies(b.Context(), op.Namespace, change.file, "preview", harness.OperatorName, "-f", "-", "-o", "json", "--quiet-after=10s")
		b.ReportMetric(time.Since(start).Seconds(), change.metric+"s")
		var report struct {
			Findings          []preview.Finding
			Incomplete        bool
			SidecarPeakMemory float64
		}
		require.Equal(b, change.code, result.code, result.errOut)
		require.NoError(b, json.Unmarshal([]byte(result.out), &report))
		require.False(b, report.Incomplete)
		require.Equal(b, change.findings, len(report.Findings)) // Len would print them all.
		b.ReportMetric(report.SidecarPeakMemory/(1<<20), change.metric+"sidecar-MiB")
	}
	requireCopiesStoredNothing(b, c, op.Namespace)
}

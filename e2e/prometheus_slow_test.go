//go:build e2e && slow

package e2e

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"ctrlmesh.dev/ctrlmesh/api/v1alpha1"
	"ctrlmesh.dev/ctrlmesh/e2e/internal/harness"
)

// prometheus scrapes a list of sidecars.
const prometheus = `
apiVersion: v1
kind: ConfigMap
metadata: {name: prometheus}
data:
  config.yaml: |
    scrape_configs: [{job_name: sidecars, scrape_interval: 1s, static_configs: [%s]}]
---
apiVersion: v1
kind: Pod
metadata: {name: prometheus, labels: {app: prometheus}}
spec:
  volumes: [{name: config, configMap: {name: prometheus}}, {name: data, emptyDir: {}}]
  containers:
  - name: prometheus
    image: ctrlmesh.dev/prometheus:dev
    args: [--config.file=/config/config.yaml, --storage.tsdb.path=/data]
    volumeMounts: [{name: config, mountPath: /config}, {name: data, mountPath: /data}]
`

func TestPrometheusHoldsPassesAndUndoes(t *testing.T) {
	setQuery := func(query string) func(*v1alpha1.Rollout) {
		return func(rollout *v1alpha1.Rollout) {
			rollout.Soak.Duration, rollout.Checks = time.Second, &v1alpha1.RolloutChecks{Prometheus: []v1alpha1.PrometheusCheck{{Name: "refused", Query: query, Max: "0.5"}}}
		}
	}
	g := newGuarded(t, false, setQuery("no_such_metric"))
	query := func(text string) {
		g.Shard(func(spec *v1alpha1.ShardingConfigSpec) { setQuery(text)(spec.Rollout) })
	}
	awaitHeld := func(why string) {
		status := g.await(why, func(r v1alpha1.RolloutStatus) bool { return strings.Contains(r.Message, why) })
		require.Equal(t, v1alpha1.RolloutProgressing, status.Phase)
	}
	g.SetArgs("--image=")
	awaitHeld("the manager has no --prometheus-url")
	var targets []string
	for _, pod := range g.OperatorPods() {
		if pod.Status.Phase == corev1.PodRunning {
			targets = append(targets, fmt.Sprintf(`{targets: ["%s:%d"], labels: {pod: %s}}`, pod.Status.PodIP, pod.Spec.InitContainers[1].Ports[0].ContainerPort, pod.Name))
		}
	}
	g.Apply(g.Namespace, fmt.Sprintf(prometheus, strings.Join(targets, ", ")))

	flag := "--prometheus-url=http://" + g.AwaitPods(g.Namespace, "app=prometheus", 1)[0].Status.PodIP + ":9090"
	manager := &appsv1.Deployment{ObjectMeta: metav1.ObjectMeta{Namespace: harness.MeshNamespace, Name: harness.ManagerName}}
	setFlags := func(flags ...string) {
		g.Update(manager, func() {
			container := &manager.Spec.Template.Spec.Containers[0]
			container.Args = append(slices.DeleteFunc(container.Args, func(arg string) bool { return arg == flag }), flags...)
		})
		g.AwaitManagerRollout()
	}
	setFlags(flag)
	defer setFlags()
	awaitHeld("it returned no number")
	query("sum(")
	awaitHeld("parse error")
	query(`sum(ctrlmesh_proxy_requests_total{pod=~"$pods", code="422"})`)
	require.Equal(t, "refused", g.awaitUndone(v1alpha1.CausePrometheus).Subject)

	query(`sum(ctrlmesh_proxy_requests_total{pod=~"$pods", code="422"}) or vector(0)`)
	g.SetArgs("--version=v2")
	g.await("a good revision to pass", func(r v1alpha1.RolloutStatus) bool { return r.Phase == v1alpha1.RolloutComplete && r.Failure == nil })
}

//go:build e2e

package e2e

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/rand"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"ctrlmesh.dev/ctrlmesh/api/v1alpha1"
	"ctrlmesh.dev/ctrlmesh/e2e/internal/harness"
	"ctrlmesh.dev/ctrlmesh/internal/ownership"
)

const loadImage = "ctrlmesh.dev/loadoperator:dev"

// loadBench runs e2e/loadoperator on a resource of its own.
type loadBench struct {
	*harness.Cluster
	b                testing.TB
	namespace, group string
	// unlabelled, unless 0, has all objects but one in so many made with their slot label.
	unlabelled int
	// resources, unless empty, are those of the ShardingConfigs.
	resources string
	// requests, unless empty, are those of the operator's container.
	requests string
}

// loadStats is loadoperator's answer.
type loadStats struct {
	Started, Now              time.Time
	Reconciles                int64
	Latencies, OtherLatencies []time.Duration
	Objects                   int
	SyncTime                  time.Duration
	HeapBytes, NetworkBytes   int64
}

func newLoadBench(b *testing.B) *loadBench {
	l := &loadBench{Cluster: harness.New(b), b: b}
	l.namespace = l.Namespace("scale")
	l.group = l.namespace + ".example.com"
	l.define("Load", "loads")
	l.Apply(l.namespace, fmt.Sprintf(`
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: %[2]s}
rules:
- {apiGroups: [%[1]s], resources: [loads, loads/status, parts], verbs: [get, list, watch, patch]}
- {apiGroups: [""], resources: [configmaps], resourceNames: [kube-root-ca.crt], verbs: [get]}
- {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get, create, update]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: %[2]s}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: %[2]s}
subjects:
- {kind: ServiceAccount, name: default, namespace: %[2]s}
`, l.group, l.namespace))
	return l
}

func (l *loadBench) define(kind, plural string) {
	crd := plural + "." + l.group
	l.Apply(l.namespace, fmt.Sprintf(`
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: %s}
spec:
  group: %s
  scope: Namespaced
  names: {kind: %s, plural: %s}
  versions:
  - {name: v1, served: true, storage: true, subresources: {status: {}}, schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}
`, crd, l.group, kind, plural))
	l.Await("the CRD", func() error {
		probe := l.object(l.namespace, "probe", false)
		probe.SetKind(kind)
		return l.Client.Create(l.b.Context(), probe, client.DryRunAll)
	})
	// The next benchmark must not run beside the deletion of these objects.
	l.b.Cleanup(func() {
		_, err := l.Kubectl("delete", "crd", crd, "--wait=false")
		for ; err == nil; time.Sleep(time.Second) {
			_, err = l.Kubectl("get", "crd", crd)
		}
		require.ErrorContains(l.b, err, "NotFound")
	})
}

// object is about 2 KiB with its managed fields, like a small workload.
func (l *loadBench) object(namespace, name string, busy bool) *unstructured.Unstructured {
	var env []any
	for i := range 12 {
		env = append(env, map[string]any{"name": fmt.Sprint("SETTING_", i), "value": rand.String(40)})
	}
	object := &unstructured.Unstructured{Object: map[string]any{"spec": map[string]any{
		"busy": busy, "replicas": int64(3), "image": "registry.example.com/team/service@sha256:" + rand.String(64), "env": env,
		"resources": map[string]any{"requests": map[string]any{"cpu": "250m", "memory": "512Mi"}, "limits": map[string]any{"memory": "1Gi"}},
	}}}
	object.SetAPIVersion(l.group + "/v1")
	object.SetKind("Load")
	object.SetNamespace(namespace)
	object.SetName(name)
	object.SetLabels(map[string]string{"app.kubernetes.io/name": name, "app.kubernetes.io/part-of": namespace})
	object.SetAnnotations(map[string]string{"example.com/commit": rand.String(40), "example.com/owner": namespace + "@example.com"})
	return object
}

// populate creates the objects numbered from from up to to.
func (l *loadBench) populate(from, to int, namespaces []string, prefix string, busy bool) {
	group, ctx := errgroup.WithContext(l.b.Context())
	group.SetLimit(16)
	for i := from; i < to && ctx.Err() == nil; i++ {
		object := l.object(namespaces[i%len(namespaces)], fmt.Sprint(prefix, "-", i), busy)
		if l.unlabelled > 0 && i%l.unlabelled != 0 {
			labels := object.GetLabels()
			labels[ownership.NamespaceSlotLabel] = strconv.Itoa(ownership.Slot(object.GetNamespace()))
			object.SetLabels(labels)
		}
		group.Go(func() error { return l.Client.Create(ctx, object) })
	}
	require.NoError(l.b, group.Wait())
}

func (l *loadBench) clear(namespace string) {
	require.NoError(l.b, l.Client.DeleteAllOf(l.b.Context(), l.object("", "", false), client.InNamespace(namespace)))
}

func (l *loadBench) shard(name, layout string) {
	l.Apply(l.namespace, fmt.Sprintf(`
apiVersion: ctrlmesh.dev/v1alpha1
kind: ShardingConfig
metadata: {name: %[1]s}
spec: {selector: {matchLabels: {app: %[1]s}}, leaderElection: {type: None}, resources: %s, %s}
`, name, cmp.Or(l.resources, "[{apiGroups: ["+l.group+"], resources: [loads]}]"), layout))
}

// meshedOnly is the layout of pods that are meshed and not sharded.
const meshedOnly = "none"

// deploy returns the operator's pods once they work. With no layout they are not meshed.
func (l *loadBench) deploy(name string, replicas int, layout string, args ...string) []corev1.Pod {
	annotations := "{}"
	sharded := layout != "" && layout != meshedOnly
	if layout == meshedOnly {
		annotations = `{ctrlmesh.dev/inject: "true"}`
	} else if sharded {
		l.shard(name, layout)
		annotations = `{ctrlmesh.dev/inject: "true", ctrlmesh.dev/sharding-config: ` + name + `}`
	}
	argList, err := json.Marshal(append(args, "--group="+l.group))
	require.NoError(l.b, err)
	l.Apply(l.namespace, fmt.Sprintf(`
apiVersion: apps/v1
kind: Deployment
metadata: {name: %[1]s}
spec:
  replicas: %d
  strategy: {type: Recreate}
  selector: {matchLabels: {app: %[1]s}}
  template:
    metadata: {labels: {app: %[1]s}, annotations: %[3]s}
    spec:
      containers:
      - {name: operator, image: %q, args: %s, resources: {requests: {%s}}}
`, name, replicas, annotations, loadImage, argList, l.requests))
	if sharded {
		l.AwaitConfig(l.namespace, name, "the shards", func(config *v1alpha1.ShardingConfig) error {
			return errors.Join(harness.HasCondition(config, v1alpha1.ConditionReady, metav1.ConditionTrue),
				harness.HasCondition(config, v1alpha1.ConditionLabelled, metav1.ConditionTrue))
		})
	}
	pods := l.AwaitPods(l.namespace, "app="+name, replicas)
	for _, pod := range pods {
		l.ask(pod, "/stats")
	}
	return pods
}

func (l *loadBench) remove(name string) {
	meta := metav1.ObjectMeta{Namespace: l.namespace, Name: name}
	for _, object := range []client.Object{&appsv1.Deployment{ObjectMeta: meta}, &v1alpha1.ShardingConfig{ObjectMeta: meta}} {
		l.Await("the deletion of "+name, func() error {
			if err := l.Client.Delete(l.b.Context(), object); err != nil {
				return client.IgnoreNotFound(err)
			}
			return errors.New("it is still there")
		})
		l.AwaitPods(l.namespace, "app="+name, 0)
	}
}

func (l *loadBench) ask(pod corev1.Pod, path string) (stats loadStats) {
	return l.askWith(pod, path, nil)
}

func (l *loadBench) askWith(pod corev1.Pod, path string, parameters map[string]string) (stats loadStats) {
	l.Await(path+" of "+pod.Name, func() error {
		body, err := l.Clientset.CoreV1().Pods(pod.Namespace).ProxyGet("http", pod.Name, "8080", path, parameters).DoRaw(l.b.Context())
		if err != nil {
			return err
		}
		return json.Unmarshal(body, &stats)
	})
	return stats
}

// syncInTurn has one pod after another fill a fresh cache, several times over, and returns each pod's medians.
func (l *loadBench) syncInTurn(pods []corev1.Pod) []loadStats {
	samples := make([][]loadStats, len(pods))
	for range *scaleRounds {
		for i, pod := range pods {
			samples[i] = append(samples[i], l.ask(pod, "/sync"))
		}
	}
	medians := make([]loadStats, len(pods))
	for i, rounds := range samples {
		median := func(of func(loadStats) int64) int64 {
			return of(slices.SortedFunc(slices.Values(rounds), func(a, b loadStats) int { return cmp.Compare(of(a), of(b)) })[len(rounds)/2])
		}
		medians[i] = loadStats{
			Objects: rounds[0].Objects, SyncTime: time.Duration(median(func(s loadStats) int64 { return int64(s.SyncTime) })),
			HeapBytes: median(func(s loadStats) int64 { return s.HeapBytes }), NetworkBytes: median(func(s loadStats) int64 { return s.NetworkBytes }),
		}
	}
	return medians
}

//go:build e2e

package e2e

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"ctrlmesh.dev/ctrlmesh/api/v1alpha1"
	"ctrlmesh.dev/ctrlmesh/e2e/internal/harness"
)

// curlOperator is two shards of nothing but curl, with no election. Its arguments are its namespace and the Widgets' group.
const curlOperator = `
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: %[1]s}
rules:
- {apiGroups: ["", %[2]s], resources: [widgets, namespaces, limitranges, podtemplates, resourcequotas], verbs: [list, patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: %[1]s}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: %[1]s}
subjects: [{kind: ServiceAccount, name: default, namespace: %[1]s}]
---
{apiVersion: v1, kind: LimitRange, metadata: {name: primary}, spec: {limits: []}}
---
{apiVersion: v1, kind: ResourceQuota, metadata: {name: any}}
---
{apiVersion: v1, kind: PodTemplate, metadata: {name: shared}, template: {spec: {containers: [{name: c, image: none}]}}}
---
apiVersion: ctrlmesh.dev/v1alpha1
kind: ShardingConfig
metadata: {name: curl}
spec:
  selector: {matchLabels: {app: curl}}
  leaderElection: {type: None}
  resources:
  - {apiGroups: [%[2]s], resources: [widgets], shardBy: Name}
  - {apiGroups: [""], resources: [namespaces]}
  - {apiGroups: [""], resources: [limitranges], read: All, write: Primary}
  - {apiGroups: [""], resources: [resourcequotas], read: All, write: Any}
  - {apiGroups: [""], resources: [podtemplates], sharedNamespaces: [%[1]s]}
  root: {shards: 2}
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: curl}
spec:
  replicas: 2
  podManagementPolicy: Parallel
  selector: {matchLabels: {app: curl}}
  template:
    metadata:
      labels: {app: curl}
      annotations: {ctrlmesh.dev/inject: "true", ctrlmesh.dev/sharding-config: curl}
    spec:
      terminationGracePeriodSeconds: 2
      containers: [{name: curl, image: "ctrlmesh.dev/toolbox:dev"}]
`

// curlPod calls the apiserver from inside a pod, the way the Kubernetes manual shows.
type curlPod struct {
	t               *testing.T
	cluster         *harness.Cluster
	namespace, name string
}

func (p curlPod) call(path string, args ...string) string {
	const script = `dir=/var/run/secrets/kubernetes.io/serviceaccount; path=$1; shift
		curl -sS --cacert $dir/ca.crt -H "Authorization: Bearer $(cat $dir/token)" "$@" "https://$KUBERNETES_SERVICE_HOST:$KUBERNETES_SERVICE_PORT$path"`
	out, err := p.cluster.Exec(p.namespace, p.name, "curl", append([]string{"sh", "-c", script, "sh", path}, args...)...)
	require.NoError(p.t, err)
	return out
}

func (p curlPod) list(path string) (names []string) {
	var list metav1.PartialObjectMetadataList
	out := p.call(path, "--fail-with-body")
	require.NoError(p.t, json.Unmarshal([]byte(out), &list), out)
	for _, item := range list.Items {
		names = append(names, item.Name)
	}
	return names
}

// patch returns the HTTP status of a write that changes nothing.
func (p curlPod) patch(path string) string {
	return p.call(path, "-X", "PATCH", "-H", "Content-Type: application/merge-patch+json", "-d", "{}", "-o", "/dev/null", "-w", "%{http_code}")
}

// One operator shards Widgets by namespace, while another shards the same Widgets by name.
func TestAccessRulesAndTwoOperatorsOnOneResource(t *testing.T) {
	t.Parallel()
	c := harness.New(t)
	op := c.NewOperator("access")
	tenants := c.Tenants(8)
	var names []string
	for i := range 12 {
		names = append(names, fmt.Sprintf("w%d", i))
		op.CreateWidget(op.Namespace, names[i])
	}
	op.CreateWidgets(tenants...)
	op.Shard(harness.Shards(2))
	op.Deploy(harness.Workload{Replicas: 2, Sharded: true})
	ns := c.Namespace("curl")
	c.Apply(ns, fmt.Sprintf(curlOperator, ns, op.Group))
	c.AwaitPods(ns, "app=curl", 2)
	status := c.AwaitConfig(ns, "curl", "the curl shards", func(config *v1alpha1.ShardingConfig) error {
		return harness.HasCondition(config, v1alpha1.ConditionReady, metav1.ConditionTrue)
	})
	primary, other := curlPod{t, c, ns, status.Shards[0].Leader}, curlPod{t, c, ns, status.Shards[1].Leader}

	requireSplit := func(path string, all []string) {
		t.Helper()
		foreign := func(name string) bool { return !slices.Contains(all, name) }
		first, second := slices.DeleteFunc(primary.list(path), foreign), slices.DeleteFunc(other.list(path), foreign)
		require.ElementsMatch(t, all, slices.Concat(first, second), "each of %s is in one shard's list", path)
		require.NotEmpty(t, first)
		require.NotEmpty(t, second)
		require.Equal(t, "200", primary.patch(path+"/"+first[0]))
		require.Equal(t, "403", other.patch(path+"/"+first[0]))
	}
	requireSplit("/apis/"+op.Group+"/v1/namespaces/"+op.Namespace+"/widgets", names)
	requireSplit("/api/v1/namespaces", tenants)

	for object, otherGets := range map[string]string{"limitranges/primary": "403", "resourcequotas/any": "200", "podtemplates/shared": "200"} {
		resource, name, _ := strings.Cut(object, "/")
		for pod, want := range map[curlPod]string{primary: "200", other: otherGets} {
			require.Contains(t, pod.list("/api/v1/"+resource), name, "%s lists %s", pod.name, resource)
			require.Equal(t, want, pod.patch("/api/v1/namespaces/"+ns+"/"+object), "%s writes %s", pod.name, object)
		}
	}

	op.AwaitSharded(2)
	require.Len(t, harness.DistinctValues(op.Owners()), 2)
	op.RequireOneWriter()
}

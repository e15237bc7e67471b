//go:build e2e

package e2e

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"ctrlmesh.dev/ctrlmesh/api/v1alpha1"
	"ctrlmesh.dev/ctrlmesh/e2e/internal/harness"
	"ctrlmesh.dev/ctrlmesh/internal/ownership"
	"ctrlmesh.dev/ctrlmesh/internal/podspec"
)

// Not parallel: it has every pod of the cluster labelled.
func TestASlotLabelInASelectorOrphansNoPod(t *testing.T) {
	c := harness.New(t)
	ns := c.Namespace("copied")
	c.Apply(ns, `
apiVersion: ctrlmesh.dev/v1alpha1
kind: ShardingConfig
metadata: {name: pods}
spec:
  selector: {matchLabels: {app: absent}}
  leaderElection: {type: None}
  resources: [{apiGroups: [""], resources: [pods], shardBy: Name}]
  labelPolicy: Managed
  root: {shards: 2}`)
	labelled := func(words ...string) {
		c.AwaitConfig(ns, "pods", "slot labels", func(config *v1alpha1.ShardingConfig) error {
			return harness.HasCondition(config, v1alpha1.ConditionLabelled, metav1.ConditionTrue, words...)
		})
	}
	labelled()
	// No pod's name has a slot this high, so the label is wrong on each.
	c.Apply(ns, `
apiVersion: apps/v1
kind: Deployment
metadata: {name: database}
spec:
  selector: {matchLabels: {`+ownership.NameSlotLabel+`: "999"}}
  template:
    metadata: {labels: {`+ownership.NameSlotLabel+`: "999"}}
    spec: {containers: [{name: app, image: "ctrlmesh.dev/pause:dev"}]}`)
	labelled("keep a label that their controller copied")
	require.Equal(t, "999", c.AwaitPods(ns, "", 1)[0].Labels[ownership.NameSlotLabel])
	_, err := c.Kubectl("delete", "shardingconfig", "pods", "--namespace", ns)
	require.NoError(t, err)
}

func TestAPodStartsUnderACNIThatCapturesItsTraffic(t *testing.T) {
	t.Parallel()
	c := harness.New(t)
	ns := c.Namespace("cni")
	// The sidecar cannot pass its startup probe before its config exists, so the rules are in place by then.
	c.Apply(ns, `
apiVersion: v1
kind: Pod
metadata: {name: app, labels: {app: app}, annotations: {ctrlmesh.dev/inject: "true", ctrlmesh.dev/sharding-config: app}}
spec: {containers: [{name: app, `+podProbe+`, args: [--repeat]}]}`)
	c.IPTables(ns, "app", "-t nat -A PREROUTING -p tcp -j REDIRECT --to-ports 15006")
	c.IPTables(ns, "app", "-t nat -A OUTPUT -p tcp ! -d 127.0.0.0/8 -j REDIRECT --to-ports 15001")
	require.NoError(t, c.Signal(ns, "app", podspec.ProxyContainer, "KILL")) // its connections are older than the rules
	c.Apply(ns, `
apiVersion: ctrlmesh.dev/v1alpha1
kind: ShardingConfig
metadata: {name: app}
spec: {selector: {matchLabels: {app: app}}, leaderElection: {type: None}, resources: [{apiGroups: [""], resources: [configmaps]}], root: {shards: 1}}`)
	awaitContainerLog(c, ns, "app", "app", throughSidecar(ns, "default"))
}

func TestAMeshedPodKeepsItsClassAndCanBeDrained(t *testing.T) {
	t.Parallel()
	c := harness.New(t)
	ns := c.Namespace("drain")
	c.Apply(ns, meshedProbePod("app", `containers: [{name: app, `+podProbe+`, args: [--repeat], resources: {limits: {cpu: 50m, memory: 64Mi}}}]`))
	pod := c.AwaitPods(ns, "app=app", 1)[0]
	require.Equal(t, corev1.PodQOSGuaranteed, pod.Status.QOSClass)
	// The cluster autoscaler leaves a node alone for an emptyDir on disk, but not for one in memory.
	require.False(t, slices.ContainsFunc(pod.Spec.Volumes, func(v corev1.Volume) bool {
		return v.EmptyDir != nil && v.EmptyDir.Medium != corev1.StorageMediumMemory
	}))

	c.Update(&pod, func() { pod.Labels["drain"] = ns })
	drain := []string{"drain", pod.Spec.NodeName, "--dry-run=server", "--force", "--pod-selector=drain=" + ns}
	_, err := c.Kubectl(drain...)
	require.ErrorContains(t, err, "--delete-emptydir-data", "docs/injection.md says that the flag is needed")
	_, err = c.Kubectl(append(drain, "--delete-emptydir-data")...)
	require.NoError(t, err)
}

// Not parallel: it restarts the manager.
func TestPodsAreAdmittedWhileTheManagerRestarts(t *testing.T) {
	c := harness.New(t)
	ns := c.Namespace("admit")
	var admitted atomic.Int64
	var stop atomic.Bool
	var senders sync.WaitGroup
	defer senders.Wait()
	defer stop.Store(true)
	for range 4 {
		senders.Go(func() {
			for !stop.Load() && assert.NoError(t, c.Client.Create(t.Context(), &corev1.Pod{
				ObjectMeta: metav1.ObjectMeta{Namespace: ns, Name: "probe", Labels: map[string]string{podspec.Inject: "true"}},
				Spec:       corev1.PodSpec{Containers: []corev1.Container{{Name: "probe", Image: "ctrlmesh.dev/pause:dev"}}},
			}, client.DryRunAll)) {
				admitted.Add(1)
			}
		})
	}
	for range 2 {
		for _, verb := range []string{"restart", "status"} {
			_, err := c.Kubectl("rollout", verb, "--namespace", harness.MeshNamespace, "deployment/"+harness.ManagerName)
			require.NoError(t, err)
		}
		c.AwaitManager()
	}
	t.Logf("%d pods were admitted", admitted.Load())
}

func TestStatusNamesAnEgressLeak(t *testing.T) {
	t.Parallel()
	c := harness.New(t)
	op := c.NewOperator("leak")
	op.CreateWidgets(c.Tenants(1)...)
	op.Shard(harness.Shards(1))
	op.Deploy(harness.Workload{Replicas: 1, Sharded: true, Args: []string{"--pass-env=HTTP_PROXY"}, Change: func(template *corev1.PodTemplateSpec) {
		template.Annotations[podspec.Egress] = "true"
	}})
	c.AwaitConfig(op.Namespace, harness.ConfigName, "the leak", func(config *v1alpha1.ShardingConfig) error {
		return harness.HasCondition(config, v1alpha1.ConditionWorking, metav1.ConditionFalse, "EgressLeak", `deployments.apps in namespace "tenant-0"`)
	})
}

// The operator records each deletion in its own namespace, which only one shard owns.
func TestStatusNamesRefusedWrites(t *testing.T) {
	t.Parallel()
	c := harness.New(t)
	op := c.NewOperator("refused")
	op.CreateWidgets(c.Tenants(1)...)
	op.Shard(func(spec *v1alpha1.ShardingConfigSpec) {
		spec.Root.Shards, spec.Limits = 1, []v1alpha1.DedicatedShard{{Name: "tenant", Namespaces: []v1alpha1.NamespacePattern{"tenant-0"}}}
		spec.Resources = append(spec.Resources, v1alpha1.ShardedResources{APIGroups: []string{""}, Resources: []string{"events"}})
	})
	op.Deploy(harness.Workload{Replicas: 2, Sharded: true})
	op.AwaitSharded(2)
	working := func(status metav1.ConditionStatus, words ...string) {
		c.AwaitConfig(op.Namespace, harness.ConfigName, "Working to be "+string(status), func(config *v1alpha1.ShardingConfig) error {
			return harness.HasCondition(config, v1alpha1.ConditionWorking, status, words...)
		})
	}
	working(metav1.ConditionTrue)
	require.NoError(t, op.Client.Delete(t.Context(), &op.Converge()[0]))
	working(metav1.ConditionFalse, "WritesRefused", `Shard "tenant"`, "writes to events", fmt.Sprintf("%q in that resource's sharedNamespaces", op.Namespace), "first run `ctrlmesh preview")

	op.Shard(func(spec *v1alpha1.ShardingConfigSpec) {
		spec.Resources[2].SharedNamespaces = []v1alpha1.NamespacePattern{v1alpha1.NamespacePattern(op.Namespace)}
	})
	op.AwaitSharded(2)
	working(metav1.ConditionTrue)
}

func TestABreakerDoesNotClaimAPodThatSendsItNothing(t *testing.T) {
	t.Parallel()
	c := harness.New(t)
	ns := c.Namespace("silent")
	c.Apply(ns, `
{apiVersion: ctrlmesh.dev/v1alpha1, kind: CircuitBreaker, metadata: {name: guard}, spec: {selector: {}, rules: [{name: all, action: Deny, match: {resources: [{verbs: [delete]}]}}]}}
---
{apiVersion: v1, kind: Pod, metadata: {name: silent, annotations: {ctrlmesh.dev/inject: "true", ctrlmesh.dev/redirect: env}},
 spec: {terminationGracePeriodSeconds: 1, containers: [{name: app, image: "ctrlmesh.dev/toolbox:dev", command: [sleep, infinity]}]}}`)
	awaitReason := func(want string) {
		c.Await(want, func() error {
			if got, _ := c.Kubectl("get", "--namespace", ns, "circuitbreaker/guard", "--output=jsonpath={.status.conditions[*].reason}"); !strings.Contains(got, want) {
				return errors.New(got)
			}
			return nil
		})
	}
	awaitReason(v1alpha1.ReasonNoTraffic)
	text, err := cliTry("check", "--namespace", ns)
	require.Error(t, err)
	require.Contains(t, text, "has sent nothing through its sidecar")

	_, err = c.Exec(ns, "silent", "app", "sh", "-c",
		`cd /var/run/secrets/kubernetes.io/serviceaccount && curl -sS --cacert ca.crt -H "Authorization: Bearer $(cat token)" https://$KUBERNETES_SERVICE_HOST:$KUBERNETES_SERVICE_PORT/version`)
	require.NoError(t, err)
	awaitReason("Enforced")
}

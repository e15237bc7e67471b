//go:build e2e && slow

package e2e

import (
	"errors"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"ctrlmesh.dev/ctrlmesh/api/v1alpha1"
	"ctrlmesh.dev/ctrlmesh/e2e/internal/harness"
	"ctrlmesh.dev/ctrlmesh/internal/ownership"
	"ctrlmesh.dev/ctrlmesh/internal/repo"
)

var golden = flag.String("golden", "", "a folder to save what the earlier release has stored in, as internal/released/testdata has it")

// fromBeforeKeys says that the earlier release knows neither keys nor previews, and has slot labels by default.
var fromBeforeKeys = os.Getenv("RELEASE") == "50b6d0e"

// release is a source tree, and the images that were built from it.
type release struct{ dir, manager, proxy string }

func releases() (first, current release) {
	return release{filepath.Join(repo.Root(), ".build", "released"), "ctrlmesh.dev/released-manager:dev", "ctrlmesh.dev/released-proxy:dev"},
		release{repo.Root(), "ctrlmesh.dev/manager:dev", "ctrlmesh.dev/proxy:dev"}
}

func byManifest(t *testing.T, c *harness.Cluster, r release) {
	manifest, err := os.ReadFile(filepath.Join(r.dir, "manifests", "install.yaml"))
	require.NoError(t, err)
	_, current := releases()
	file := filepath.Join(t.TempDir(), "install.yaml")
	require.NoError(t, os.WriteFile(file, []byte(strings.NewReplacer(current.manager, r.manager, current.proxy, r.proxy).Replace(string(manifest))), 0o600))
	_, err = c.Kubectl("apply", "--filename", file)
	require.NoError(t, err)
}

func byCLI(t *testing.T, _ *harness.Cluster, r release) {
	args := []string{"install", "--manager-image", r.manager, "--proxy-image", r.proxy}
	if first, _ := releases(); r != first {
		cliRun(t, args...)
		return
	}
	out, err := exec.CommandContext(t.Context(), filepath.Join(r.dir, "ctrlmesh"), args...).CombinedOutput()
	require.NoError(t, err, "%s", out)
}

func byHelm(t *testing.T, c *harness.Cluster, r release) {
	require.NoError(t, c.Helm(harness.MeshNamespace, "upgrade", "--install", "--create-namespace", "ctrlmesh", filepath.Join(r.dir, "charts", "ctrlmesh"),
		"--set", "images.manager="+r.manager+",images.proxy="+r.proxy))
}

func removeMesh(t *testing.T, c *harness.Cluster) {
	cliRun(t, "uninstall", "--yes")
	_, err := c.Kubectl("delete", "namespace", harness.MeshNamespace, "--ignore-not-found")
	require.NoError(t, err)
}

// TestUpgrade needs the whole cluster to itself, and leaves this checkout's mesh in it.
func TestUpgrade(t *testing.T) {
	first, current := releases()
	for _, way := range []struct {
		name    string
		install func(*testing.T, *harness.Cluster, release)
	}{{"Helm", byHelm}, {"CLI", byCLI}, {"manifest", byManifest}} {
		t.Run(way.name, func(t *testing.T) {
			c := harness.New(t)
			removeMesh(t, c)
			way.install(t, c, first)
			c.AwaitManagerRollout()
			op := harness.New(t).NewOperator("upgrade")
			testUpgrade(t, op, func() {
				way.install(t, c, current)
				c.AwaitManagerRollout()
				if way.name == "manifest" { // The changelog's step comes late, and sharding goes on meanwhile.
					op.AwaitConfig(op.Namespace, harness.ConfigName, "Labelled to ask for a rule", func(config *v1alpha1.ShardingConfig) error {
						return harness.HasCondition(config, v1alpha1.ConditionLabelled, metav1.ConditionFalse, "ctrlmesh-backfill")
					})
					op.Converge()
					op.AllowSlotLabels(op.Namespace, op.Group, "apps")
				}
			})
		})
	}
}

const upgradeBreaker = `{apiVersion: ctrlmesh.dev/v1alpha1, kind: CircuitBreaker, metadata: {name: guard}, spec: {selector: {}, rules: [
	{name: farewells, action: Trip, rate: {requests: 1, interval: 24h}, match: {resources: [{resources: [events], verbs: [create], names: ["widget-deleted-*"]%s}]}}]}}`

func testUpgrade(t *testing.T, op *harness.Operator, upgrade func()) {
	op.CreateWidgets(op.Tenants(12)...)
	op.Shard(func(spec *v1alpha1.ShardingConfigSpec) {
		spec.Root = v1alpha1.Root{Shards: 2, Canary: &v1alpha1.Canary{Namespaces: []v1alpha1.NamespacePattern{"tenant-0"}}}
		spec.Rollout = &v1alpha1.Rollout{Shards: []string{"canary"}}
		if !fromBeforeKeys {
			spec.LabelPolicy = v1alpha1.LabelsManaged
		}
	})
	op.Deploy(harness.Workload{Replicas: 3, Sharded: true})
	op.AwaitSharded(3)
	op.SetArgs("--version=v2")
	awaitHeld := func() {
		op.AwaitConfig(op.Namespace, harness.ConfigName, "a held rollout", func(config *v1alpha1.ShardingConfig) error {
			if r := config.Status.Rollout; r == nil || r.Phase != v1alpha1.RolloutHeld {
				return fmt.Errorf("it is %+v", r)
			}
			return errors.Join(harness.HasCondition(config, v1alpha1.ConditionReady, metav1.ConditionTrue), harness.HasCondition(config, v1alpha1.ConditionLabelled, metav1.ConditionTrue))
		})
	}
	awaitHeld()
	awaitBreaker := func(state v1alpha1.RuleState, reason string) {
		op.Await(fmt.Sprintf("the breaker to be %s and %s", state, reason), func() error {
			var b v1alpha1.CircuitBreaker
			require.NoError(t, op.Client.Get(t.Context(), client.ObjectKey{Namespace: op.Namespace, Name: "guard"}, &b))
			if b.Status.ObservedGeneration != b.Generation || b.Status.State != state || b.Status.Conditions[0].Reason != reason {
				return fmt.Errorf("it is %+v", b.Status)
			}
			return nil
		})
	}
	op.Apply(op.Namespace, fmt.Sprintf(upgradeBreaker, ""))
	awaitBreaker(v1alpha1.StateClosed, "Enforced")
	for _, widget := range op.Converge()[1:3] {
		require.NoError(t, op.Client.Delete(t.Context(), &widget))
	}
	awaitBreaker(v1alpha1.StateOpen, "Enforced")
	runCopies(t.Context(), op.Namespace, "", "preview", harness.OperatorName).require(t, 1, "ctrlmesh install")
	op.AwaitPods(op.Namespace, "ctrlmesh.dev/preview-run", 0)
	if *golden != "" {
		saveGolden(t, op)
	}

	// facts are what an upgrade must leave as it is.
	facts := func() map[string]string {
		found := op.Owners()
		for _, pod := range op.OperatorPods() {
			found[pod.Name] = fmt.Sprint(pod.UID, pod.Labels, pod.Status.ContainerStatuses[0].RestartCount, pod.Status.InitContainerStatuses[1].RestartCount)
		}
		for _, widget := range op.Widgets() {
			require.Contains(t, widget.Labels, ownership.NamespaceSlotLabel)
			found[widget.Namespace+" version"] = widget.Status.OperatorVersion
		}
		var secret corev1.Secret
		require.NoError(t, op.Client.Get(t.Context(), client.ObjectKey{Namespace: harness.MeshNamespace, Name: "ctrlmesh-webhook"}, &secret))
		found["certificate"] = string(secret.Data[corev1.TLSCertKey])
		return found
	}
	before := facts()
	op.Churn(200 * time.Millisecond)
	upgrade()
	op.AwaitConfig(op.Namespace, harness.ConfigName, "the new manager", func(config *v1alpha1.ShardingConfig) error {
		return harness.HasCondition(config, v1alpha1.ConditionWorking, metav1.ConditionUnknown)
	})
	awaitHeld()
	require.Equal(t, before, facts())
	awaitBreaker(v1alpha1.StateOpen, "Enforced")

	t.Log("leaving labelPolicy: Managed restarts nothing")
	op.Shard(func(spec *v1alpha1.ShardingConfigSpec) {
		require.Equal(t, v1alpha1.LabelsManaged, spec.LabelPolicy)
		spec.LabelPolicy = v1alpha1.LabelsNone
	})
	awaitHeld()
	require.Equal(t, before, facts())

	t.Log("old and new sidecars share the config")
	op.DeletePod(op.Namespace, before["tenant-3"])
	require.NotEqual(t, before["tenant-3"], op.Owners()["tenant-3"])
	op.Apply(op.Namespace, strings.Replace(fmt.Sprintf(upgradeBreaker, ""), "match: {", "match: {effects: [ScaleDown], ", 1))
	awaitBreaker(v1alpha1.StateOpen, "SidecarTooOld")
	op.Apply(op.Namespace, fmt.Sprintf(upgradeBreaker, ", objectSelector: {matchLabels: {a: b}}"))
	if fromBeforeKeys {
		awaitBreaker(v1alpha1.StateOpen, "SidecarTooOld")
		op.Shard(func(spec *v1alpha1.ShardingConfigSpec) { spec.Root.Canary.Keys = []v1alpha1.KeyPattern{"test-*"} })
		op.AwaitConfig(op.Namespace, harness.ConfigName, "SidecarTooOld", func(config *v1alpha1.ShardingConfig) error {
			return harness.HasCondition(config, v1alpha1.ConditionReady, metav1.ConditionFalse, "SidecarTooOld", before["tenant-0"])
		})
	}
	op.Converge()
	require.Len(t, op.SeenDeleted(), 1, "the open breaker has let no more through")
	for _, pod := range op.OperatorPods() {
		if before[pod.Name] != "" {
			op.DeletePod(op.Namespace, pod.Name)
		}
	}
	awaitHeld()
	awaitBreaker(v1alpha1.StateOpen, "Enforced")
	for _, widget := range op.Converge() {
		require.Equal(t, before[widget.Namespace+" version"], widget.Status.OperatorVersion, widget.Namespace)
	}
	op.RequireOneWriter()
}

func saveGolden(t *testing.T, op *harness.Operator) {
	op.Apply(op.Namespace, `{apiVersion: ctrlmesh.dev/v1alpha1, kind: FaultInjection, metadata: {name: slow}, spec: {selector: {}, duration: 1h,
		faults: [{name: slow, delay: 1ms, percent: 1, match: {resources: [{resources: [deployments]}]}}]}}`)
	_, err := op.Kubectl("wait", "--namespace", op.Namespace, "faultinjection/slow", "--for=condition=Ready")
	require.NoError(t, err)
	files := map[string][]string{
		"shardingconfig": {"shardingconfig", harness.ConfigName}, "circuitbreaker": {"circuitbreaker", "guard"}, "faultinjection": {"faultinjection", "slow"},
		"rules": {"configmap", "ctrlmesh-rules"}, "leases": {"leases"}, "widgets": {"widgets." + op.Group, "--all-namespaces"},
		"certificate": {"secret", "ctrlmesh-webhook", "--namespace", harness.MeshNamespace},
	}
	if !fromBeforeKeys {
		op.Apply(op.Namespace, cacheFilter("other", withoutReleases+`, {apiGroups: ["*"], resources: ["*"], stripManagedFields: true}`))
		op.Apply(op.Namespace, `{apiVersion: ctrlmesh.dev/v1alpha1, kind: ShardingConfig, metadata: {name: keyed}, spec: {
			selector: {matchLabels: {app: other}}, leaderElection: {type: Lease, name: other}, root: {shards: 2, canary: {keys: ["test-*"]}},
			resources: [{apiGroups: [batch], resources: [jobs], shardBy: Name}, {apiGroups: [""], resources: [pods], shardBy: Key, key: {owner: Job}}],
			rollout: {shards: ["*"], soak: 1h, onFailure: Undo, checks: {maxFailedPercent: 5}}}}`)
		time.Sleep(5 * time.Second) // for the ledger
		files["cachefilter"], files["keyed"] = []string{"cachefilter", "other"}, []string{"shardingconfig", "keyed"}
	}
	for name, args := range files {
		text, err := op.Kubectl(append([]string{"get", "--output=yaml", "--namespace", op.Namespace}, args...)...)
		require.NoError(t, err)
		require.NoError(t, os.WriteFile(filepath.Join(*golden, name+".yaml"), []byte(text), 0o644))
	}
}

//go:build e2e

package e2e

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/cli-runtime/pkg/genericiooptions"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"ctrlmesh.dev/ctrlmesh/api/v1alpha1"
	"ctrlmesh.dev/ctrlmesh/cli"
	"ctrlmesh.dev/ctrlmesh/e2e/internal/harness"
	"ctrlmesh.dev/ctrlmesh/internal/ownership"
	"ctrlmesh.dev/ctrlmesh/internal/podspec"
	"ctrlmesh.dev/ctrlmesh/internal/repo"
)

func cliTry(args ...string) (string, error) {
	ctx, cancel := context.WithTimeout(context.Background(), harness.Timeout)
	defer cancel()
	var out, errOut bytes.Buffer
	if cli.Run(ctx, append([]string{"ctrlmesh"}, args...), genericiooptions.IOStreams{Out: &out, ErrOut: &errOut}) != 0 {
		return out.String(), fmt.Errorf("ctrlmesh %q:\n%s%s", args, &out, &errOut)
	}
	return out.String(), nil
}

func cliRun(t *testing.T, args ...string) string {
	t.Helper()
	out, err := cliTry(args...)
	require.NoError(t, err)
	return out
}

func cliJSON[T any](t *testing.T, args ...string) (value T) {
	t.Helper()
	require.NoError(t, json.Unmarshal([]byte(cliRun(t, append(args, "-o", "json")...)), &value))
	return value
}

func TestCLIOperatesAShardedOperator(t *testing.T) {
	t.Parallel()
	c := harness.New(t)
	op := c.NewOperator("cli")
	ns, tenants := "--namespace="+op.Namespace, c.Tenants(8)
	op.CreateWidgets(tenants[:4]...)
	op.AllowSlotLabels(op.Namespace, op.Group, "apps")
	op.Shard(func(spec *v1alpha1.ShardingConfigSpec) {
		spec.LabelPolicy = v1alpha1.LabelsManaged
		spec.Root.Shards, spec.Rollout = 2, &v1alpha1.Rollout{Shards: []string{"0"}, Soak: &metav1.Duration{Duration: time.Second}}
	})
	op.Deploy(harness.Workload{Replicas: 2, Sharded: true})
	op.AwaitSharded(2)

	t.Log("slot labels come by backfill and by webhook, which also corrects a wrong one")
	op.CreateWidgets(tenants[4:]...)
	op.AwaitConfig(op.Namespace, harness.ConfigName, "slot labels", func(config *v1alpha1.ShardingConfig) error {
		return harness.HasCondition(config, v1alpha1.ConditionLabelled, metav1.ConditionTrue)
	})
	c.Await("each Widget's slot label", func() (err error) {
		for _, widget := range op.Widgets() {
			want, stored := strconv.Itoa(ownership.Slot(widget.Namespace)), widget.Labels[ownership.NamespaceSlotLabel]
			widget.Labels = map[string]string{ownership.NamespaceSlotLabel: "999"}
			err = errors.Join(err, op.Client.Update(t.Context(), &widget, client.DryRunAll))
			if admitted := widget.Labels[ownership.NamespaceSlotLabel]; stored != want || admitted != want {
				err = errors.Join(err, fmt.Errorf("in %s it is %q, and %q after a wrong update", widget.Namespace, stored, admitted))
			}
		}
		return err
	})

	t.Log("owner, status and check")
	for tenant, pod := range op.Owners() {
		owners := cliJSON[struct{ Owners []struct{ Leader string } }](t, "owner", tenant, ns).Owners
		require.Len(t, owners, 1)
		assert.Equal(t, pod, owners[0].Leader, tenant)
	}
	pods := cliJSON[struct {
		Pods []struct{ Role, SidecarVersion string }
	}](t, "status", ns).Pods
	require.Len(t, pods, 2)
	for _, pod := range pods {
		assert.Equal(t, "leader", pod.Role)
		assert.NotEmpty(t, pod.SidecarVersion)
	}
	assert.Contains(t, cliRun(t, "check", ns, "deployment/"+harness.OperatorName), "a meshed pod is admitted")

	t.Log("top")
	stop := op.Churn(100 * time.Millisecond)
	c.Await("writes by both shards in top", func() error {
		writing := map[string]bool{}
		rates := cliJSON[struct {
			Rates []struct {
				Shard, Resource string
				Writes          float64
			}
		}](t, "top", ns, "--interval=2s").Rates
		for _, rate := range rates {
			writing[rate.Shard] = writing[rate.Shard] || (rate.Resource == "widgets."+op.Group+"/status" && rate.Writes > 0)
		}
		if !writing["0"] || !writing["1"] {
			return fmt.Errorf("the rates are %+v", rates)
		}
		return nil
	})

	t.Log("breaker reset")
	c.Apply(op.Namespace, fmt.Sprintf(`
apiVersion: ctrlmesh.dev/v1alpha1
kind: CircuitBreaker
metadata: {name: guard}
spec:
  selector: {}
  rules:
  - {name: writes, action: Trip, rate: {requests: 1, interval: 1h}, match: {resources: [{apiGroups: [%s], verbs: [update, patch]}]}}
`, op.Group))
	c.Await("the breaker to open", func() error {
		if status := cliRun(t, "status", ns); !strings.Contains(status, "rule writes is Open") {
			return errors.New(status)
		}
		return nil
	})
	stop()
	breaker := &v1alpha1.CircuitBreaker{ObjectMeta: metav1.ObjectMeta{Namespace: op.Namespace, Name: "guard"}}
	c.Update(breaker, func() { breaker.Spec.Rules[0].Rate.Requests = 10000 })
	cliRun(t, "breaker", "reset", "guard", ns, "--timeout=0")
	require.NotContains(t, cliRun(t, "status", ns), "is Open")
	op.Converge()

	t.Log("rollout")
	op.SetArgs("--version=v2")
	assert.Contains(t, cliRun(t, "rollout", "status", "--watch", ns), ": Held")
	cliRun(t, "rollout", "pause", ns)
	cliRun(t, "rollout", "promote", ns)
	op.AwaitConfig(op.Namespace, harness.ConfigName, "the pause to be seen", func(*v1alpha1.ShardingConfig) error { return nil })
	assert.Equal(t, "Paused", cliJSON[struct{ Phase string }](t, "rollout", "status", ns).Phase)
	cliRun(t, "rollout", "resume", ns)
	assert.Contains(t, cliRun(t, "rollout", "status", "--watch", ns), "Complete")
	op.Converge()
	op.RequireOneWriter()
}

func TestUninstallLeavesOperatorsRunning(t *testing.T) {
	c := harness.New(t)
	bin := t.TempDir()
	build := exec.CommandContext(t.Context(), "go", "install", "./cmd/ctrlmesh")
	build.Dir, build.Env = repo.Root(), append(os.Environ(), "GOBIN="+bin)
	out, err := build.CombinedOutput()
	require.NoError(t, err, "%s", out)
	images := cliJSON[struct{ ManagerImage, ProxyImage string }](t, "version")
	install := func() {
		command := exec.Command(filepath.Join(bin, "ctrlmesh"), "install", "--manager-image", images.ManagerImage, "--proxy-image", images.ProxyImage)
		command.Dir = bin
		out, err := command.CombinedOutput()
		require.NoError(t, err, "%s", out)
		c.AwaitManager()
	}
	t.Cleanup(install)

	op := c.NewOperator("uninstall")
	op.CreateWidgets(c.Tenants(6)...)
	op.AllowSlotLabels(op.Namespace, op.Group, "apps")
	op.Shard(func(spec *v1alpha1.ShardingConfigSpec) {
		spec.Root.Shards, spec.LabelPolicy = 2, v1alpha1.LabelsManaged
	})
	op.Deploy(harness.Workload{Replicas: 2, Sharded: true})
	op.AwaitSharded(2)
	op.Churn(200 * time.Millisecond)
	op.Converge()
	c.Await("slot labels", func() error {
		if widget := op.Widgets()[0]; widget.Labels[ownership.NamespaceSlotLabel] == "" {
			return errors.New("a Widget has none")
		}
		return nil
	})

	// An earlier test's namespace may still hold something that uninstall refuses.
	c.Await("a plan", func() error { _, err := cliTry("uninstall", "--dry-run"); return err })
	t.Log(cliRun(t, "uninstall", "--yes"))

	pods := c.AwaitPods(op.Namespace, "app="+harness.OperatorName, 2)
	owners := map[string]bool{}
	for _, widget := range op.Converge() {
		owners[widget.Status.ReconciledBy] = true
		assert.Empty(t, widget.Labels)
	}
	require.Len(t, owners, 1, "one unsharded leader serves all")
	op.RequireOneWriter()
	var leases coordinationv1.LeaseList
	require.NoError(t, c.Client.List(t.Context(), &leases, client.InNamespace(op.Namespace)))
	require.Len(t, leases.Items, 1, "only the operator's own lock is left")
	holder, _, _ := strings.Cut(*leases.Items[0].Spec.HolderIdentity, "_")
	assert.True(t, owners[holder], "the lock is held by %s", holder)
	for _, pod := range pods {
		assert.Equal(t, []corev1.Container(nil), pod.Spec.InitContainers)
	}
	for _, query := range [][]string{
		{"configmaps,leases,roles,rolebindings", "-l", podspec.ManagedLabel},
		{"deployments", "-l", ownership.NamespaceSlotLabel},
		{"mutatingwebhookconfigurations,validatingwebhookconfigurations,clusterroles,clusterrolebindings", "-l", "app.kubernetes.io/name=ctrlmesh"},
	} {
		left, err := c.Kubectl(append([]string{"get", "-A", "-o", "name"}, query...)...)
		require.NoError(t, err)
		assert.Empty(t, left)
	}

	install()
	cliRun(t, "certs", "rotate")
	cliRun(t, "check")
}

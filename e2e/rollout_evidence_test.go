//go:build e2e

package e2e

import (
	"errors"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"ctrlmesh.dev/ctrlmesh/api/v1alpha1"
	"ctrlmesh.dev/ctrlmesh/e2e/internal/harness"
	widgetv1 "ctrlmesh.dev/ctrlmesh/examples/widget/api/v1"
)

func TestARevisionThatMayNotListIsUndone(t *testing.T) {
	t.Parallel()
	g := newGuarded(t, false, func(rollout *v1alpha1.Rollout) { rollout.Checks, rollout.Soak = nil, nil })
	g.Apply(g.Namespace, `
{apiVersion: v1, kind: ServiceAccount, metadata: {name: renamed}}
---
{apiVersion: rbac.authorization.k8s.io/v1, kind: RoleBinding, metadata: {name: renamed},
 roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: widget-operator}, subjects: [{kind: ServiceAccount, name: renamed}]}`)
	before := g.AwaitSharded(2).Shards[1].Leader
	_, err := g.Kubectl("set", "serviceaccount", "--namespace", g.Namespace, "deployment/"+harness.OperatorName, "renamed")
	require.NoError(t, err)
	failure := g.awaitUndone(v1alpha1.CauseFailedReads)
	require.Equal(t, "0", failure.Shard)
	require.Contains(t, failure.Message, "forbidden")
	require.Equal(t, before, g.AwaitSharded(2).Shards[1].Leader, "it reached the second shard")
}

func TestAnIdleShardProvesNothingAndAPromotionIsForOneRevision(t *testing.T) {
	t.Parallel()
	g := newGuarded(t, false, func(rollout *v1alpha1.Rollout) { rollout.Soak.Duration = maxLag + time.Second })
	// A new pod rewrites every status, which answers maxFailedPercent. No Widget changes, so lag has no sample.
	waits := func(r v1alpha1.RolloutStatus) bool { return strings.Contains(r.WaitingFor, "widgets") }
	g.SetArgs("--version=v2")
	first := g.await("the wait for a sample", waits)
	time.Sleep(10 * time.Second)
	require.Equal(t, first, g.await("the status", func(v1alpha1.RolloutStatus) bool { return true }))
	cliRun(t, "rollout", "promote", "--all", "--namespace", g.Namespace)
	g.await("the end", func(r v1alpha1.RolloutStatus) bool { return r.Phase == v1alpha1.RolloutComplete })

	g.SetArgs("--version=v3")
	g.await("the next revision to wait too", func(r v1alpha1.RolloutStatus) bool { return r.Revision != first.Revision && waits(r) })
	g.Churn(300 * time.Millisecond)
	g.await("samples to let it through", func(r v1alpha1.RolloutStatus) bool { return r.Phase == v1alpha1.RolloutComplete })
}

func TestWhatTheOldLeaderFailedAtUndoesNoRevision(t *testing.T) {
	t.Parallel()
	g := newGuarded(t, false, func(rollout *v1alpha1.Rollout) { rollout.Soak.Duration, rollout.Checks.Lag = 10*time.Second, nil })
	// One namespace stays Terminating, and in another a quota forbids Deployments. Their Widgets never get their children.
	stuck, full := g.Cluster.Namespace("stuck"), g.Cluster.Namespace("full")
	g.Apply(full, `{apiVersion: v1, kind: ResourceQuota, metadata: {name: none}, spec: {hard: {count/deployments.apps: "0"}}}`)
	held := &widgetv1.Widget{ObjectMeta: metav1.ObjectMeta{Namespace: stuck, Name: "held", Finalizers: []string{"example.com/hold"}}}
	require.NoError(t, g.Client.Create(t.Context(), held))
	defer func() {
		require.NoError(t, g.Client.Patch(t.Context(), held, client.RawPatch(types.MergePatchType, []byte(`{"metadata":{"finalizers":null}}`))))
	}()
	_, err := g.Kubectl("delete", "namespace", stuck, "--wait=false")
	require.NoError(t, err)
	for i := range 10 {
		g.CreateWidget(full, fmt.Sprint("over-quota-", i))
	}
	refused := func() (n int) {
		for _, write := range g.Writes(g.Namespace, "deployments") {
			if write.Code == http.StatusForbidden {
				n++
			}
		}
		return n
	}
	g.Await("the old leader to fail", func() error {
		if refused() < 30 {
			return errors.New("it has not")
		}
		return nil
	})
	time.Sleep(12 * time.Second) // for its report

	before := refused()
	stable := g.await("the status", func(v1alpha1.RolloutStatus) bool { return true }).Revision
	g.SetArgs("--version=v2")
	end := g.await("the end", func(r v1alpha1.RolloutStatus) bool {
		return r.Phase == v1alpha1.RolloutComplete && r.Revision != stable || r.Failure != nil
	})
	require.Nil(t, end.Failure)
	require.Greater(t, refused(), before+20, "the new revision must have failed there too")
}

func TestAHaltedRevisionGivesItsShardBack(t *testing.T) {
	t.Parallel()
	for kind, statefulSet := range map[string]bool{"Deployment": false, "StatefulSet": true} {
		t.Run(kind, func(t *testing.T) {
			t.Parallel()
			g := newGuarded(t, statefulSet, func(rollout *v1alpha1.Rollout) { rollout.OnFailure = v1alpha1.FailureHalt })
			stop := g.Churn(300 * time.Millisecond)
			g.SetArgs("--call-time=1h")
			g.await("the halt", func(r v1alpha1.RolloutStatus) bool { return r.Phase == v1alpha1.RolloutHalted })
			stop()
			g.Converge()
			template, err := g.Kubectl("get", "--namespace", g.Namespace, kind, harness.OperatorName, "--output=jsonpath={.spec.template}")
			require.NoError(t, err)
			require.Contains(t, template, "--call-time=1h")
		})
	}
}

package plan

import (
	"testing"

	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"ctrlmesh.dev/ctrlmesh/api/v1alpha1"
	"ctrlmesh.dev/ctrlmesh/internal/ledger"
	"ctrlmesh.dev/ctrlmesh/manager/internal/plan/model"
)

func TestStatusExplainsTrouble(t *testing.T) {
	eachAck := func(s *model.Snapshot, change func(*ledger.Ack)) {
		for _, ack := range s.Acks {
			change(ack)
		}
	}
	reporting := func(report ledger.Report) func(*model.Snapshot) {
		return func(s *model.Snapshot) {
			for uid := range s.Reports {
				s.Reports[uid] = report
			}
		}
	}
	const ready = v1alpha1.ConditionReady
	for name, test := range map[string]struct {
		spoil                      func(*model.Snapshot)
		condition, reason, message string
	}{
		"a missing resource": {func(s *model.Snapshot) { s.Configs[0].Missing = []string{"no widgets"} }, ready, "ResourceNotFound", "no widgets"},
		"a wrong lock": {func(s *model.Snapshot) {
			eachAck(s, func(a *ledger.Ack) { *a = ledger.Ack{Epoch: a.Epoch} })
			reporting(ledger.Report{UnlistedLocks: []string{"Lease operators/real"}})(s)
		}, ready, "WrongLock", "uses Lease operators/real, but spec.leaderElection names Lease operators/leader"},
		"too few pods": {func(s *model.Snapshot) {
			s.Pods = model.Filter(s.Pods, func(pod model.PodInfo) bool { return s.Ledger.Pods[pod.UID].Shard != "0" })
			s.Workloads["Deployment/op"].Replicas = 1
		}, ready, "TooFewPods", `no pod for shard "0". 2 shards need a pod each, and there are 1`},
		"no pods": {func(s *model.Snapshot) { s.Pods, s.Ledger, s.Acks = nil, nil, nil }, ready, "NoPods", "app=op"},
		"an unmeshed pod": {func(s *model.Snapshot) {
			s.Pods = append(s.Pods, model.PodInfo{UID: "x", Name: "stray", Labels: s.Pods[0].Labels})
		}, ready, "PodNotMeshed", "Pod stray has no proxy"},
		"a stolen lock":     {func(s *model.Snapshot) { s.Holders[simLock] = "thief" }, ready, "WaitingForLock", `from "thief"`},
		"a proxy's problem": {reporting(ledger.Report{Problem: "no trust"}), ready, "ProxyProblem", "no trust"},
		"a bad selector": {func(s *model.Snapshot) {
			s.Configs[0].Spec.Root.Canary = &v1alpha1.Canary{PodSelector: &metav1.LabelSelector{MatchLabels: map[string]string{"a b": "c"}}}
		}, ready, "InvalidSelector", "spec.root.canary.podSelector"},
		"a lock of the mesh's own": {func(s *model.Snapshot) { s.Configs[0].Spec.LeaderElection.Name = ledger.ManagerLockName }, ready, "InvalidLock", "the mesh's own"},
		"a lost node":              {func(s *model.Snapshot) { s.Pods[0].Ready = false }, ready, "NoLeader", "No pod leads shard"},
		"an operator that goes around its sidecar": {func(s *model.Snapshot) {
			s.Pods[0].MayBypass = true
			reporting(ledger.Report{Silent: true})(s)
		}, ready, "NoTraffic", "has sent nothing"},
		"refused writes": {reporting(ledger.Report{Refusals: []ledger.Refusal{{Resource: "secrets", Cause: ledger.RefusedNotOwner, Namespace: "ca"}}}),
			v1alpha1.ConditionWorking, "WritesRefused", `it may be "ca" in that resource's sharedNamespaces. Such a change can make shards undo ` +
				"each other's work, so put it in a file and first run `ctrlmesh preview -n operators deployment/op -f FILE`"},
		"leaked egress variables": {reporting(ledger.Report{EgressLeak: "pods a/b"}),
			v1alpha1.ConditionWorking, "EgressLeak", "into pods a/b"},
		"a surge without a lock": {func(s *model.Snapshot) {
			s.Configs[0].Spec.LeaderElection, s.Workloads["Deployment/op"].Surges = v1alpha1.LeaderElection{Type: v1alpha1.LockNone}, true
		}, v1alpha1.ConditionWorkloadSupported, "WouldDeadlock", "spec.strategy.type to Recreate"},
		"an unsuitable strategy": {func(s *model.Snapshot) {
			s.Configs[0].Spec.Rollout, s.Workloads["Deployment/op"].StrategyFix = &v1alpha1.Rollout{}, "set this"
		}, v1alpha1.ConditionRolloutSupported, "UnsuitableStrategy", "Deployment/op: set this"},
	} {
		t.Run(name, func(t *testing.T) {
			w := calm(t, 2, 2, nil)
			snapshot := w.snapshot()
			test.spoil(snapshot)
			got := meta.FindStatusCondition(Make(snapshot, w.now).Statuses["op"].Conditions, test.condition)
			require.Equal(t, metav1.ConditionFalse, got.Status)
			require.Equal(t, test.reason, got.Reason, got.Message)
			require.Contains(t, got.Message, test.message)
		})
	}
}

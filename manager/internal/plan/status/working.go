package status

import (
	"fmt"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"ctrlmesh.dev/ctrlmesh/api/v1alpha1"
	"ctrlmesh.dev/ctrlmesh/internal/ledger"
	"ctrlmesh.dev/ctrlmesh/manager/internal/plan/model"
)

// working says whether the proxies see the operator do something that its config does not fit.
func working(o *model.Operator) metav1.Condition {
	pods := answering(o)
	for _, m := range pods {
		if len(m.Ack.Refusals) > 0 {
			return condition(v1alpha1.ConditionWorking, problem("WritesRefused", describeRefusal(m, m.Ack.Refusals[0])), "")
		}
	}
	for _, m := range pods {
		if leak := m.Ack.LeakProblem(); leak != "" {
			return condition(v1alpha1.ConditionWorking, problem("EgressLeak", fmt.Sprintf("Pod %s: %s.", m.Name, leak)), "")
		}
	}
	if i := slices.IndexFunc(pods, func(m *model.Member) bool { return m.Ack.Protocol < ledger.CurrentProtocol }); i >= 0 {
		return metav1.Condition{Type: v1alpha1.ConditionWorking, Status: metav1.ConditionUnknown, Reason: "SidecarTooOld",
			Message: fmt.Sprintf("The sidecar of pod %s does not report every refused write. It gets one that does when it is next replaced.", pods[i].Name)}
	}
	return condition(v1alpha1.ConditionWorking, nil, "No shard's writes are being refused.")
}

func describeRefusal(m *model.Member, refusal ledger.Refusal) string {
	var fix string
	switch {
	case refusal.Cause == ledger.RefusedStandby:
		fix = "The operator writes them without leading: set write: Any for that resource, or check spec.leaderElection."
	case refusal.Namespace == "":
		fix = "If every shard has to write them, set read: All and write: Any for that resource."
	default:
		fix = fmt.Sprintf("If every shard has to write there, add %q to that resource's sharedNamespaces. If they are children of objects that are sharded by name, "+
			"give them shardBy: Key.", refusal.Namespace)
	}
	return fmt.Sprintf("Shard %q (pod %s) keeps being refused writes to %s. %s For example: %s", m.Shard, m.Name, refusal.Resource, fix, refusal.Example)
}

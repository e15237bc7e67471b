package status

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"ctrlmesh.dev/ctrlmesh/api/v1alpha1"
	"ctrlmesh.dev/ctrlmesh/internal/journal"
	"ctrlmesh.dev/ctrlmesh/internal/ledger"
	"ctrlmesh.dev/ctrlmesh/manager/internal/plan/model"
)

// working says whether the proxies see the operator do something that its config does not fit.
func working(o *model.Operator) metav1.Condition {
	pods := answering(o)
	for _, m := range pods {
		if len(m.Report.Refusals) > 0 {
			return condition(v1alpha1.ConditionWorking, problem("WritesRefused", describeRefusal(o, m, m.Report.Refusals[0])), "")
		}
	}
	if failure := servingFails(o); failure != nil {
		return condition(v1alpha1.ConditionWorking, failure, "")
	}
	if fight := shardsFight(pods); fight != "" {
		return condition(v1alpha1.ConditionWorking, problem("ShardsFight", fight), "")
	}
	for _, m := range pods {
		if leak := m.Report.LeakProblem(); leak != "" {
			return condition(v1alpha1.ConditionWorking, problem("EgressLeak", fmt.Sprintf("Pod %s: %s.", m.Name, leak)), "")
		}
	}
	if i := slices.IndexFunc(pods, func(m *model.Member) bool { return m.Ack.Protocol < ledger.CurrentProtocol }); i >= 0 {
		return metav1.Condition{Type: v1alpha1.ConditionWorking, Status: metav1.ConditionUnknown, Reason: "SidecarTooOld",
			Message: fmt.Sprintf("The sidecar of pod %s does not report every refused write. It gets one that does when it is next replaced.", pods[i].Name)}
	}
	return condition(v1alpha1.ConditionWorking, nil, "No sidecar has refused a write in the last 20 minutes that a handover or the config does not explain.")
}

// shardsFight describes an object that two shards each report a fight over, or returns "".
func shardsFight(pods []*model.Member) string {
	first := map[string]*model.Member{}
	for _, m := range pods {
		for _, finding := range m.Report.Findings {
			switch other := first[finding.Object()]; {
			case finding.Kind != journal.Fight:
			case other == nil:
				first[finding.Object()] = m
			case other.Shard != m.Shard:
				finding.OtherWriter = fmt.Sprintf("shard %q (pod %s)", other.Shard, other.Name)
				return fmt.Sprintf("In shard %q (pod %s), %s. Give that object one writer: list its resource in spec.resources, without write: Any or a shared namespace.",
					m.Shard, m.Name, finding)
			}
		}
	}
	return ""
}

// describeRefusal never tells the reader to widen a config outright: with more in reach, shards can undo each other's work.
func describeRefusal(o *model.Operator, m *model.Member, refusal ledger.Refusal) string {
	var change string
	switch {
	case refusal.Cause == ledger.RefusedStandby:
		change = "The operator writes them without leading: check spec.leaderElection. Otherwise the fix may be write: Any for that resource"
	case refusal.Cause == ledger.RefusedUnlisted:
		change = "The fix may be to list that resource in spec.resources, split as its parents are"
	case refusal.Cause == ledger.RefusedNotPrimary:
		change = `Under write: Primary only shard "0" may create them, and it has not. The fix may be write: Any for that resource`
	case refusal.Namespace == "":
		change = "If every shard has to write them, the fix may be read: All and write: Any for that resource"
	default:
		change = fmt.Sprintf("If they are children of objects that are sharded by name, the fix may be shardBy: Key. "+
			"If every shard has to write there, it may be %q in that resource's sharedNamespaces", refusal.Namespace)
	}
	return fmt.Sprintf("Shard %q (pod %s) has been refused writes to %s: %s. %s. Such a change can make shards undo each other's work, "+
		"so put it in a file and first run `ctrlmesh preview -n %s %s -f FILE`.",
		m.Shard, m.Name, refusal.Resource, refusal.Example, change, o.Namespace, strings.ToLower(cmp.Or(m.Info.Workload, "KIND/NAME")))
}

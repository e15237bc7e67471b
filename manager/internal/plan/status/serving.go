package status

import (
	"fmt"
	"slices"

	"ctrlmesh.dev/ctrlmesh/api/v1alpha1"
	"ctrlmesh.dev/ctrlmesh/internal/ledger"
	"ctrlmesh.dev/ctrlmesh/manager/internal/plan/model"
	"ctrlmesh.dev/ctrlmesh/manager/internal/plan/placement"
)

func servingStatus(o *model.Operator) *v1alpha1.ServingStatus {
	if o.Current().Serving == nil {
		return nil
	}
	status := &v1alpha1.ServingStatus{Ports: o.Current().Serving.Ports}
	for _, m := range o.ReadyServingPods() {
		status.Ready = append(status.Ready, m.Name)
	}
	return status
}

// servingNotReady says why the serving pods are not yet as the layout has them, or returns nil.
func servingNotReady(o *model.Operator) *model.Problem {
	wanted, pods, ready := o.Current().Serving, o.ServingPods(), len(o.ReadyServingPods())
	switch placer := placement.Of(o); {
	case wanted == nil:
	case ready == 0:
		return problem("NoServingPod", "No serving pod is ready, so connections to the serving ports are refused. If this lasts, read its log. "+
			"An operator that is ready only while it leads cannot have serving pods.")
	case len(pods) < wanted.Pods && !o.ExpectsPods() && len(model.Filter(o.Pods, (*model.Member).Staying)) < len(o.Current().Shards)-1+wanted.Pods:
		return problem("TooFewPods", fmt.Sprintf("There are %d of %d serving pods. Scale the operator up by %d.", len(pods), wanted.Pods, wanted.Pods-len(pods)))
	case ready < wanted.Pods:
		return problem("NoServingPod", fmt.Sprintf("%d of %d serving pods are ready.", ready, wanted.Pods))
	case slices.ContainsFunc(o.Pods, placer.PredatesPorts):
		return problem("HandingOver", "Replacing, one at a time, the pods that do not pass connections on to a serving pod.")
	}
	return nil
}

// servingFails says why callers get a wrong answer or none, or returns nil.
func servingFails(o *model.Operator) *model.Problem {
	if o.Record.Serving == nil {
		return o.ServingPostponed
	}
	for _, m := range model.Filter(o.Pods, func(m *model.Member) bool { return m.Is(model.Assigned) && m.HasStarted() }) {
		address := m.Report.Relay.Failure
		if slices.ContainsFunc(o.Record.Serving.Pods, func(pod ledger.ServingPod) bool { return address != "" && pod.Address == address && !pod.Fallback }) {
			return problem("ServingUnreachable", fmt.Sprintf("Pod %s cannot reach the serving pod at %s. "+
				"If a NetworkPolicy selects the operator's pods, let them connect to each other on that port.", m.Name, address))
		}
		kept := model.Filter(o.Record.Serving.Ports, func(port int32) bool { return !slices.Contains(m.Info.ServingPorts, port) })
		exposed := o.Exposures.InShards(kept)
		switch {
		case len(exposed) == 0 || o.HasServingPorts(m):
		case placement.Of(o).PredatesPorts(m):
			return problem("NotPassedOn", fmt.Sprintf("Until pod %s is replaced, %s can get wrong answers.", m.Name, exposed[0]))
		default:
			return problem("NotPassedOn", fmt.Sprintf("The sidecar of pod %s does not get the connections of %s, so answers can be wrong. That takes a pod which "+
				"was created with the config in force, with the iptables redirect and without Istio or Linkerd. Recreate it so, or %s.",
				m.Name, exposed[0], exposed.LabelAdvice()))
		}
	}
	return nil
}

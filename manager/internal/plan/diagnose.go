package plan

import (
	"fmt"
	"slices"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"ctrlmesh.dev/ctrlmesh/internal/election"
	"ctrlmesh.dev/ctrlmesh/internal/ownership"
	"ctrlmesh.dev/ctrlmesh/internal/podspec"
)

// diagnose says why the config is not ready, causes before symptoms, or returns nil.
func (o *operator) diagnose(unserved, unlistedLocks []string) *problem {
	for _, check := range []func() *problem{
		o.invalid, o.missingResource, o.unmeshed, o.proxyTrouble,
		func() *problem { return o.wrongLock(unserved, unlistedLocks) },
		func() *problem { return o.postponed },
		o.understaffed, o.lockTaken, o.handingOver,
	} {
		if trouble := check(); trouble != nil {
			return trouble
		}
	}
	if len(unserved) == 0 {
		return nil
	}
	message := fmt.Sprintf("No pod leads %s yet.", shardNames(unserved))
	for _, shard := range unserved {
		for _, m := range o.podsIn(shard) {
			if m.pod.Trouble != "" {
				return &problem{"NoLeader", fmt.Sprintf("%s Pod %s cannot start: %s.", message, m.Name, m.pod.Trouble)}
			}
		}
	}
	return &problem{"NoLeader", message + " If this lasts, read the operator's log and check that its leader election is on."}
}

func (o *operator) invalid() *problem {
	type field struct {
		path     string
		selector *metav1.LabelSelector
	}
	fields := []field{{"spec.selector", &o.Spec.Selector}}
	if canary := o.Spec.Root.Canary; canary != nil {
		fields = append(fields, field{"spec.root.canary.podSelector", canary.PodSelector})
	}
	for i, limit := range o.Spec.Limits {
		fields = append(fields, field{fmt.Sprintf("spec.limits[%d].podSelector", i), limit.PodSelector})
	}
	for _, f := range fields {
		if _, err := metav1.LabelSelectorAsSelector(f.selector); err != nil {
			return &problem{"InvalidSelector", fmt.Sprintf("%s: %v", f.path, err)}
		}
	}
	return nil
}

// missingResource accepts a resource that any one of an entry's groups has, as RBAC rules are often written.
func (o *operator) missingResource() *problem {
	for i, entry := range o.Spec.Resources {
		for _, resource := range entry.Resources {
			if !slices.ContainsFunc(entry.APIGroups, func(group string) bool {
				_, exists := o.Namespaced[schema.GroupResource{Group: group, Resource: resource}]
				return exists
			}) {
				o.recheck(5 * time.Second)
				return &problem{"ResourceNotFound", fmt.Sprintf(
					"spec.resources[%d]: the cluster has no resource %q in apiGroups %q. Install its CRD, or use the plural name that kubectl api-resources shows.",
					i, resource, entry.APIGroups)}
			}
		}
	}
	return nil
}

func (o *operator) unmeshed() *problem {
	for _, pod := range o.outsiders {
		w := o.Workloads[pod.Workload]
		switch {
		case !pod.live():
		case pod.Meshed && !pod.Replaceable:
			return &problem{"PodNotSharded", fmt.Sprintf("Pod %s started before this config, and no controller would replace it. Recreate it.", pod.Name)}
		case !pod.Meshed && w != nil && w.Meshed:
			return &problem{"PodNotMeshed", fmt.Sprintf("Waiting for %s to replace pod %s, which has no proxy. If its strategy will not, delete the pod.", pod.Workload, pod.Name)}
		case !pod.Meshed:
			return &problem{"PodNotMeshed", fmt.Sprintf("Pod %s has no proxy. Annotate its Deployment or StatefulSet with %s=true.", pod.Name, podspec.Inject)}
		}
	}
	if len(o.outsiders) > 0 {
		return &problem{"HandingOver", fmt.Sprintf("Waiting for pod %s, which is not sharded, to go.", o.outsiders[0].Name)}
	}
	return nil
}

func (o *operator) proxyTrouble() *problem {
	for _, m := range o.pods {
		if m.staying() && m.ack != nil && m.ack.Problem != "" {
			return &problem{"ProxyProblem", fmt.Sprintf("Pod %s: %s", m.Name, m.ack.Problem)}
		}
	}
	return nil
}

func (o *operator) wrongLock(unserved, unlisted []string) *problem {
	lock := o.current().Lock
	switch {
	case len(unlisted) == 0 || o.record.Next != "":
		return nil
	case lock.Kind == election.None:
		return &problem{"WrongLock", fmt.Sprintf("The operator uses %s, so only one of its pods would work. Name it in spec.leaderElection.", unlisted[0])}
	case len(unserved) == len(o.current().Shards):
		return &problem{"WrongLock", fmt.Sprintf("The operator uses %s, but spec.leaderElection names %s. Correct it; until then no shard can write.", unlisted[0], lock)}
	}
	return nil
}

func (o *operator) understaffed() *problem {
	switch {
	case len(o.pods) == 0:
		return &problem{"NoPods", fmt.Sprintf("No meshed pod in this namespace matches spec.selector (%s).", o.record.Selector)}
	case len(o.unstaffable(o.target())) > 0 && !o.expectingPods():
		return o.tooFewPods(o.target())
	}
	return nil
}

func (o *operator) tooFewPods(layout *ownership.Layout) *problem {
	empty, pods := o.unstaffable(layout), len(filter(o.pods, (*member).staying))
	advice := fmt.Sprintf("%d shards need a pod each, and there are %d. Scale the operator up by %d.", len(layout.Shards), pods, len(empty))
	if selector := layout.Shard(empty[0]).PodSelector; selector != "" {
		advice = fmt.Sprintf("Start a pod that matches both spec.selector and the shard's podSelector (%s).", selector)
	} else if pods >= len(layout.Shards) {
		advice = "The other pods are reserved by a podSelector, or have a revision that the rollout keeps out. Scale the operator up, or finish the rollout."
	}
	return &problem{"TooFewPods", fmt.Sprintf("There is no pod for %s. %s", shardNames(empty), advice)}
}

func (o *operator) lockTaken() *problem {
	lock := o.target().Lock
	if o.excludesOutsiders(lock) {
		return nil
	}
	message := fmt.Sprintf("Waiting to take %s", lock)
	if holder := o.Holders[lock]; holder != "" {
		message += fmt.Sprintf(" from %q. If that holder keeps renewing it, it is outside spec.selector: stop it", holder)
	}
	return &problem{"WaitingForLock", message + "."}
}

func (o *operator) handingOver() *problem {
	for _, m := range o.blockers {
		if !m.pod.live() && !m.QuietAt.IsZero() && o.record.Next == "" {
			return &problem{"HandingOver", fmt.Sprintf("Waiting for pod %s to stop writing. Unless it says so sooner, that is certain at %s, when its token and its last write have expired.",
				m.Name, m.QuietAt.Format(time.RFC3339))}
		}
	}
	for _, m := range o.pods {
		if m.Leaving && m.pod.live() && !m.pod.Replaceable && !m.holds() {
			return &problem{"PodNotReplaceable", fmt.Sprintf("Pod %s must restart for its new share, and no controller would replace it. Recreate it.", m.Name)}
		}
	}
	if o.record.Next != "" {
		return &problem{"HandingOver", "Waiting for the pods that will serve the new layout to start; the old one is in force."}
	}
	if !o.settled() {
		return &problem{"HandingOver", "Waiting for pods to acknowledge their new shares."}
	}
	return nil
}

// deadlockProne finds a workload that waits for a pod which cannot start: with no lock, a pod starts only when a shard is free.
func (o *operator) deadlockProne() *problem {
	if LockOf(o.ShardingConfig).Kind != election.None {
		return nil
	}
	for _, name := range o.workloads {
		w, shards := o.Workloads[name], len(o.shardsOf(name))
		if w.Surges {
			return &problem{"WouldDeadlock", fmt.Sprintf("With leaderElection.type None a new pod starts only after an old one has gone, which %s waits for in turn. "+
				"Set its spec.strategy.type to Recreate, or spec.strategy.rollingUpdate to {maxSurge: 0, maxUnavailable: 1}.", name)}
		}
		if w.Replicas > shards {
			return &problem{"WouldDeadlock", fmt.Sprintf("With leaderElection.type None spare pods never become ready, which can stall updates of %s. Set its spec.replicas to %d.", name, shards)}
		}
	}
	return nil
}

func (o *operator) unpaceable() *problem {
	const unpaced = " Until then a new revision reaches all shards at once."
	var causes []string
	for _, name := range o.workloads {
		w := o.Workloads[name]
		if !w.Stateful && LockOf(o.ShardingConfig).Kind == election.None {
			causes = append(causes, name+": pacing a Deployment needs standbys, so turn leader election on or use a StatefulSet."+unpaced)
		} else if w.Unpaceable != "" {
			causes = append(causes, name+": "+w.Unpaceable+"."+unpaced)
		}
		if w.Impatient != "" {
			causes = append(causes, name+": "+w.Impatient+", or Kubernetes reports a held rollout as failed.")
		}
	}
	if i := slices.IndexFunc(o.pods, func(m *member) bool { return m.staying() && o.Workloads[m.pod.Workload] == nil }); i >= 0 {
		causes = append(causes, "Pod "+o.pods[i].Name+" belongs to neither a Deployment nor a StatefulSet, so it is not paced.")
	}
	if len(causes) == 0 {
		return nil
	}
	return &problem{"UnsuitableStrategy", strings.Join(causes, " ")}
}

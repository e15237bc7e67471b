package status

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"ctrlmesh.dev/ctrlmesh/api/v1alpha1"
	"ctrlmesh.dev/ctrlmesh/internal/election"
	"ctrlmesh.dev/ctrlmesh/internal/ledger"
	"ctrlmesh.dev/ctrlmesh/internal/ownership"
	"ctrlmesh.dev/ctrlmesh/internal/podspec"
	"ctrlmesh.dev/ctrlmesh/internal/shardspec"
	"ctrlmesh.dev/ctrlmesh/manager/internal/plan/handover"
	"ctrlmesh.dev/ctrlmesh/manager/internal/plan/model"
	"ctrlmesh.dev/ctrlmesh/manager/internal/plan/placement"
)

func problem(reason, message string) *model.Problem {
	return &model.Problem{Reason: reason, Message: message}
}

// notReady says why the config is not ready, causes before symptoms, or returns nil.
func notReady(o *model.Operator, unserved, unlistedLocks []string) *model.Problem {
	return cmp.Or(invalid(o), missingResource(o), unmeshed(o), proxyProblem(o), wrongLock(o, unserved, unlistedLocks),
		o.Postponed, o.NS.Blocked[o.Name], tooFewPods(o), lockTaken(o), handingOver(o), noLeader(o, unserved), servingNotReady(o))
}

func invalid(o *model.Operator) *model.Problem {
	if reason, message := shardspec.Invalid(o.ShardingConfig); reason != "" {
		return problem(reason, message)
	}
	return nil
}

func missingResource(o *model.Operator) *model.Problem {
	if len(o.Missing) == 0 {
		return nil
	}
	return problem("ResourceNotFound", strings.Join(o.Missing, " "))
}

func unmeshed(o *model.Operator) *model.Problem {
	for _, pod := range o.Outsiders {
		w := o.NS.Workloads[pod.Workload]
		switch {
		case !pod.Live():
		case pod.Meshed && !pod.Replaceable:
			return problem("PodNotSharded", fmt.Sprintf("Pod %s started before this config, and no controller would replace it. Recreate it.", pod.Name))
		case !pod.Meshed && w != nil && w.Meshed:
			return problem("PodNotMeshed", fmt.Sprintf("Waiting for %s to replace pod %s, which has no proxy. If its strategy will not, delete the pod.", pod.Workload, pod.Name))
		case !pod.Meshed:
			return problem("PodNotMeshed", fmt.Sprintf("Pod %s has no proxy. Annotate its Deployment or StatefulSet with %s=true.", pod.Name, podspec.Inject))
		}
	}
	if len(o.Outsiders) > 0 {
		return cmp.Or(o.NS.Blocked[o.Name], problem("HandingOver", fmt.Sprintf("Waiting for pod %s, which is not sharded, to go.", o.Outsiders[0].Name)))
	}
	return nil
}

func proxyProblem(o *model.Operator) *model.Problem {
	for _, m := range answering(o) {
		if m.Report.Problem != "" {
			return problem("ProxyProblem", fmt.Sprintf("Pod %s: %s", m.Name, m.Report.Problem))
		}
		if m.Report.Silent && m.Info.Running && m.Info.MayBypass {
			return problem(v1alpha1.ReasonNoTraffic, fmt.Sprintf("Pod %s: %s.", m.Name, ledger.SilenceProblem))
		}
	}
	if lacking := o.Lacking(o.Target()); len(lacking) > 0 {
		return placement.SidecarTooOld(lacking)
	}
	return nil
}

func wrongLock(o *model.Operator, unserved, unlisted []string) *model.Problem {
	lock := o.Current().Lock
	switch {
	case len(unlisted) == 0 || o.Record.Next != "":
		return nil
	case lock.Kind == election.None:
		return problem("WrongLock", fmt.Sprintf("The operator uses %s, so only one of its pods would work. Name it in spec.leaderElection.", unlisted[0]))
	case !slices.ContainsFunc(o.Current().Shards, func(s ownership.Shard) bool {
		return !slices.Contains(unserved, s.Name) && !o.Current().IsServing(s.Name)
	}):
		return problem("WrongLock", fmt.Sprintf("The operator uses %s, but spec.leaderElection names %s. Correct it; until then no shard can write.", unlisted[0], lock))
	}
	return nil
}

func tooFewPods(o *model.Operator) *model.Problem {
	placer := placement.Of(o)
	switch {
	case len(o.Pods) == 0:
		return problem("NoPods", fmt.Sprintf("No meshed pod in this namespace matches spec.selector (%s).", o.Record.Selector))
	case len(placer.Unfillable(o.Target())) > 0 && !o.ExpectsPods():
		return placer.TooFewPods(o.Target())
	}
	return nil
}

func lockTaken(o *model.Operator) *model.Problem {
	lock := o.Target().Lock
	if handover.ExcludesOutsiders(o, lock) {
		return nil
	}
	message := fmt.Sprintf("Waiting to take %s", lock)
	if holder := o.NS.Holders[lock]; holder != "" {
		message += fmt.Sprintf(" from %q. If that holder keeps renewing it, it is outside spec.selector: stop it", holder)
	}
	return problem("WaitingForLock", message+".")
}

func handingOver(o *model.Operator) *model.Problem {
	for _, m := range o.Awaited {
		if !m.Info.Live() && !m.QuietAt.IsZero() && o.Record.Next == "" {
			return problem("HandingOver", fmt.Sprintf("Waiting for pod %s to stop writing. Unless it says so sooner, that is certain at %s, when its token and its last write have expired.",
				m.Name, m.QuietAt.Format(time.RFC3339)))
		}
	}
	for _, m := range o.Pods {
		if m.Is(model.Drained) && !m.Info.Replaceable {
			return problem("PodNotReplaceable", fmt.Sprintf("Pod %s must restart for its new share, and no controller would replace it. Recreate it.", m.Name))
		}
	}
	switch o.Resharding() {
	case model.Preparing:
		return problem("HandingOver", "Waiting for the pods that will serve the new layout to start; the old one is in force.")
	case model.Revoking, model.Granting:
		return problem("HandingOver", "Waiting for pods to acknowledge their new shares.")
	}
	return nil
}

func noLeader(o *model.Operator, unserved []string) *model.Problem {
	if len(unserved) == 0 {
		return nil
	}
	for _, shard := range unserved {
		for _, m := range o.PodsIn(shard) {
			if failure := o.Failure(m); failure != "" {
				return problem("NoLeader", fmt.Sprintf("No pod leads %s. Pod %s %s. Read its log, or delete it; with one more replica, a standby takes over.",
					model.ShardNames(unserved), m.Name, failure))
			}
		}
	}
	return problem("NoLeader", fmt.Sprintf("No pod leads %s yet. If this lasts, read the operator's log and check that its leader election is on.", model.ShardNames(unserved)))
}

package session

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strconv"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"ctrlmesh.dev/ctrlmesh/api/v1alpha1"
	"ctrlmesh.dev/ctrlmesh/internal/ledger"
	"ctrlmesh.dev/ctrlmesh/internal/meshpod"
	"ctrlmesh.dev/ctrlmesh/internal/ownership"
	"ctrlmesh.dev/ctrlmesh/internal/podspec"
)

// ShardOrder lists a config's shards in the order in which "*" goes through them.
func ShardOrder(config *v1alpha1.ShardingConfig) []string {
	spec := &config.Spec
	var names []string
	if spec.Root.Canary != nil {
		names = append(names, ownership.CanaryShard)
	}
	for i := range int(spec.Root.Shards) {
		names = append(names, strconv.Itoa(i))
	}
	for _, shard := range config.Status.Shards {
		if spec.Root.PodsPerShard > 0 && ownership.IsRoot(shard.Name) {
			names = append(names, shard.Name)
		}
	}
	for _, limit := range spec.Limits {
		names = append(names, limit.Name)
	}
	if config.Status.Serving != nil {
		names = append(names, ownership.ServingShard)
	}
	return names
}

type Identity struct {
	Namespace  string `json:"namespace"`
	Name       string `json:"name"`
	Generation int64  `json:"generation,omitempty"`
}

func Identify(object metav1.Object) Identity {
	return Identity{object.GetNamespace(), object.GetName(), object.GetGeneration()}
}

func (i Identity) String() string { return i.Namespace + "/" + i.Name }

type PodReport struct {
	Identity
	Shard   string `json:"shard,omitempty"`
	Role    string `json:"role"`
	Sidecar string `json:"sidecarVersion,omitempty"`
	Problem string `json:"problem,omitempty"`
	// Outdated means that the sidecar is of an earlier release.
	Outdated bool `json:"-"`
	// Report is what it has observed.
	Report ledger.Report `json:"-"`
}

// silenceGrace is longer than an operator takes to make its first request.
const silenceGrace = 15 * time.Second

func NothingMeshed(namespace string) string {
	if namespace == metav1.NamespaceAll {
		return "Nothing is meshed in this cluster."
	}
	return "Nothing is meshed in the namespace " + namespace + ": give the operator's with -n, or use -A."
}

// Operators returns the config that args name and its pods, or else all configs and meshed pods in scope.
func (c *Session) Operators(ctx context.Context, all bool, args []string) ([]v1alpha1.ShardingConfig, []corev1.Pod, error) {
	if all && len(args) > 0 {
		return nil, nil, fmt.Errorf("a name needs its namespace: use -n instead of -A with %q", args[0])
	}
	pods, err := c.MeshedPods(ctx, c.Scope(all))
	if err != nil {
		return nil, nil, err
	}
	if len(args) == 0 {
		configs, err := c.Configs(ctx, c.Scope(all))
		return configs, pods, err
	}
	config, err := c.OneConfig(ctx, args)
	if err != nil {
		return nil, nil, err
	}
	pods = slices.DeleteFunc(pods, func(pod corev1.Pod) bool { return !Selects(&config.Spec.Selector, pod.Labels) })
	return []v1alpha1.ShardingConfig{*config}, pods, nil
}

// DescribePods goes by what the sidecars themselves say, which holds while the manager is down.
func (c *Session) DescribePods(ctx context.Context, namespace string, pods []corev1.Pod) ([]PodReport, error) {
	leases, err := c.ListMetadata(ctx, LeaseKind, client.InNamespace(namespace), client.HasLabels{podspec.ManagedLabel})
	if err != nil {
		return nil, err
	}
	annotations := map[client.ObjectKey]map[string]string{}
	for _, lease := range leases.Items {
		annotations[client.ObjectKeyFromObject(&lease)] = lease.Annotations
	}
	reports := []PodReport{}
	for i := range pods {
		pod := &pods[i]
		r := PodReport{Identity: Identity{Namespace: pod.Namespace, Name: pod.Name}, Shard: pod.Labels[podspec.ShardLabel], Problem: PodTrouble(pod)}
		lease := annotations[client.ObjectKey{Namespace: pod.Namespace, Name: ledger.AckLeaseName(string(pod.UID))}]
		ack, err := ledger.DecodeAck(lease)
		if err != nil {
			r.Problem = cmp.Or(r.Problem, err.Error())
		}
		if ack != nil {
			report := ledger.DecodeReport(lease)
			r.Report = report
			r.Sidecar, r.Problem = ack.Version, cmp.Or(report.Problem, report.LeakProblem(), r.Problem)
			r.Outdated = ack.Protocol < ledger.CurrentProtocol
			if r.Problem == "" && report.Silent && meshpod.Running(pod) && time.Since(pod.Status.ContainerStatuses[0].State.Running.StartedAt.Time) > silenceGrace {
				r.Problem = ledger.SilenceProblem
			}
		}
		r.Role = role(pod, ack)
		reports = append(reports, r)
	}
	return reports, nil
}

const (
	RoleLeader      = "leader"
	RoleStandby     = "standby"
	RoleServing     = "serving"
	RoleUnsharded   = "unsharded"
	RoleWaiting     = "waiting"
	roleTerminating = "terminating"
)

func role(pod *corev1.Pod, ack *ledger.Ack) string {
	switch {
	case pod.DeletionTimestamp != nil:
		return roleTerminating
	case ack != nil && !ack.LeadingSince.IsZero():
		return RoleLeader
	case ack == nil || (ack.Config == "" && pod.Status.Phase == corev1.PodPending):
		return RoleWaiting
	case ack.Config == "":
		return RoleUnsharded
	case ack.Serving:
		return RoleServing
	}
	return RoleStandby
}

// Troubles words the conditions that are false.
func Troubles(conditions []metav1.Condition) (lines []string) {
	for _, c := range conditions {
		if c.Status == metav1.ConditionFalse {
			lines = append(lines, fmt.Sprintf("%s is False (%s): %s", c.Type, c.Reason, c.Message))
		}
	}
	return lines
}

// Remarks lists what a person should know about a config, apart from its conditions.
func Remarks(generation int64, status *v1alpha1.ShardingConfigStatus) (lines []string) {
	if status.ObservedGeneration != generation {
		lines = append(lines, "The manager has not seen the latest spec yet.")
	}
	if len(status.UnlistedLocks) > 0 {
		lines = append(lines, Listed("The operator uses locks that spec.leaderElection does not name", status.UnlistedLocks))
	}
	if len(status.UnlistedWrites) > 0 {
		lines = append(lines, Listed("The operator writes resources that spec.resources does not list, so every shard may", status.UnlistedWrites))
	}
	return lines
}

package cli

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"ctrlmesh.dev/ctrlmesh/api/v1alpha1"
	"ctrlmesh.dev/ctrlmesh/internal/ledger"
	"ctrlmesh.dev/ctrlmesh/internal/meshpod"
	"ctrlmesh.dev/ctrlmesh/internal/ownership"
	"ctrlmesh.dev/ctrlmesh/internal/podspec"
)

type statusReport struct {
	Configs  []configReport  `json:"shardingConfigs"`
	Pods     []podReport     `json:"pods"`
	Breakers []breakerReport `json:"circuitBreakers"`
	Faults   []faultReport   `json:"faultInjections"`
	Filters  []filterReport  `json:"cacheFilters"`
}

type identity struct {
	Namespace  string `json:"namespace"`
	Name       string `json:"name"`
	Generation int64  `json:"generation,omitempty"`
}

func identify(object metav1.Object) identity {
	return identity{object.GetNamespace(), object.GetName(), object.GetGeneration()}
}

func (i identity) String() string { return i.Namespace + "/" + i.Name }

type configReport struct {
	identity
	v1alpha1.ShardingConfigStatus
}

type podReport struct {
	identity
	Shard   string `json:"shard,omitempty"`
	Role    string `json:"role"`
	Sidecar string `json:"sidecarVersion,omitempty"`
	Problem string `json:"problem,omitempty"`
	// outdated means that the sidecar is of an earlier release.
	outdated bool
}

// silenceGrace is longer than an operator takes to make its first request.
const silenceGrace = 15 * time.Second

func (a *app) statusCommand() *cobra.Command {
	var all bool
	cmd := &cobra.Command{
		Use: "status [SHARDINGCONFIG]", Short: "Show shards, pods, leaders, breakers and sidecar versions",
		Args: cobra.MaximumNArgs(1), ValidArgsFunction: a.complete(configKind),
		RunE: a.connected(func(ctx context.Context, c *cluster, args []string) error {
			namespace := c.scope(all)
			configs, pods, err := c.operators(ctx, all, args)
			if err != nil {
				return err
			}
			r := statusReport{Configs: []configReport{}, Breakers: []breakerReport{}, Faults: []faultReport{}, Filters: []filterReport{}}
			for i := range configs {
				r.Configs = append(r.Configs, configReport{identify(&configs[i]), configs[i].Status})
			}
			if r.Pods, err = c.describePods(ctx, namespace, pods); err != nil {
				return err
			}
			r.markLeaders()
			concerned := func(selector *metav1.LabelSelector) bool {
				return len(args) == 0 || slices.ContainsFunc(pods, func(pod corev1.Pod) bool { return selects(selector, pod.Labels) })
			}
			if err := r.addTraffic(ctx, c, namespace, concerned); err != nil {
				return err
			}
			if len(r.Configs)+len(r.Pods)+len(r.Breakers)+len(r.Faults)+len(r.Filters) == 0 {
				a.say("%s", nothingMeshed(namespace))
			}
			return a.print(r)
		}),
	}
	cmd.Flags().BoolVarP(&all, "all-namespaces", "A", false, "Look in every namespace")
	return cmd
}

// markLeaders covers operators without an election, whose sidecars hold no lock.
func (r *statusReport) markLeaders() {
	leaders := map[identity]bool{}
	for _, config := range r.Configs {
		for _, shard := range config.Shards {
			leaders[identity{Namespace: config.Namespace, Name: shard.Leader}] = len(shard.Pods) == 1
		}
	}
	for i, pod := range r.Pods {
		if pod.Role == roleStandby && leaders[pod.identity] {
			r.Pods[i].Role = roleLeader
		}
	}
}

func nothingMeshed(namespace string) string {
	if namespace == metav1.NamespaceAll {
		return "Nothing is meshed in this cluster."
	}
	return "Nothing is meshed in the namespace " + namespace + ": give the operator's with -n, or use -A."
}

// operators returns the config that args name and its pods, or else all configs and meshed pods in scope.
func (c *cluster) operators(ctx context.Context, all bool, args []string) ([]v1alpha1.ShardingConfig, []corev1.Pod, error) {
	if all && len(args) > 0 {
		return nil, nil, fmt.Errorf("a name needs its namespace: use -n instead of -A with %q", args[0])
	}
	pods, err := c.meshedPods(ctx, c.scope(all))
	if err != nil {
		return nil, nil, err
	}
	if len(args) == 0 {
		configs, err := c.configs(ctx, c.scope(all))
		return configs, pods, err
	}
	config, err := c.oneConfig(ctx, args)
	if err != nil {
		return nil, nil, err
	}
	pods = slices.DeleteFunc(pods, func(pod corev1.Pod) bool { return !selects(&config.Spec.Selector, pod.Labels) })
	return []v1alpha1.ShardingConfig{*config}, pods, nil
}

// describePods goes by what the sidecars themselves say, which holds while the manager is down.
func (c *cluster) describePods(ctx context.Context, namespace string, pods []corev1.Pod) ([]podReport, error) {
	leases, err := c.listMetadata(ctx, leaseKind, client.InNamespace(namespace), client.HasLabels{podspec.ManagedLabel})
	if err != nil {
		return nil, err
	}
	annotations := map[client.ObjectKey]map[string]string{}
	for _, lease := range leases.Items {
		annotations[client.ObjectKeyFromObject(&lease)] = lease.Annotations
	}
	reports := []podReport{}
	for i := range pods {
		pod := &pods[i]
		r := podReport{identity: identity{Namespace: pod.Namespace, Name: pod.Name}, Shard: pod.Labels[podspec.ShardLabel], Problem: podTrouble(pod)}
		lease := annotations[client.ObjectKey{Namespace: pod.Namespace, Name: ledger.AckLeaseName(string(pod.UID))}]
		ack, err := ledger.DecodeAck(lease)
		if err != nil {
			r.Problem = cmp.Or(r.Problem, err.Error())
		}
		if ack != nil {
			report := ledger.DecodeReport(lease)
			r.Sidecar, r.Problem = ack.Version, cmp.Or(report.Problem, report.LeakProblem(), r.Problem)
			r.outdated = ack.Protocol < ledger.CurrentProtocol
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
	roleLeader      = "leader"
	roleStandby     = "standby"
	roleUnsharded   = "unsharded"
	roleWaiting     = "waiting"
	roleTerminating = "terminating"
)

func role(pod *corev1.Pod, ack *ledger.Ack) string {
	switch {
	case pod.DeletionTimestamp != nil:
		return roleTerminating
	case ack != nil && !ack.LeadingSince.IsZero():
		return roleLeader
	case ack == nil || (ack.Config == "" && pod.Status.Phase == corev1.PodPending):
		return roleWaiting
	case ack.Config == "":
		return roleUnsharded
	}
	return roleStandby
}

func (r statusReport) text(p *page) {
	for _, config := range r.Configs {
		config.text(p)
	}
	if len(r.Pods) > 0 {
		p.row("NAMESPACE", "POD", "SHARD", "ROLE", "SIDECAR", "PROBLEM")
		for _, pod := range r.Pods {
			p.row(pod.Namespace, pod.Name, pod.Shard, pod.Role, pod.Sidecar, pod.Problem)
		}
	}
	r.trafficText(p)
}

// troubles words the conditions that are false.
func troubles(conditions []metav1.Condition) (lines []string) {
	for _, c := range conditions {
		if c.Status == metav1.ConditionFalse {
			lines = append(lines, fmt.Sprintf("%s is False (%s): %s", c.Type, c.Reason, c.Message))
		}
	}
	return lines
}

// remarks lists all that a person should know about a config.
func (r configReport) remarks() []string {
	lines := troubles(r.Conditions)
	if r.ObservedGeneration != r.Generation {
		lines = append(lines, "The manager has not seen the latest spec yet.")
	}
	if len(r.UnlistedLocks) > 0 {
		lines = append(lines, listed("The operator uses locks that spec.leaderElection does not name", r.UnlistedLocks))
	}
	if len(r.UnlistedWrites) > 0 {
		lines = append(lines, listed("The operator writes resources that spec.resources does not list, so they are not fenced", r.UnlistedWrites))
	}
	return lines
}

func (r configReport) text(p *page) {
	state := "not ready"
	if r.ObservedGeneration == r.Generation && meta.IsStatusConditionTrue(r.Conditions, v1alpha1.ConditionReady) {
		state = "ready"
	}
	if meta.IsStatusConditionFalse(r.Conditions, v1alpha1.ConditionWorking) {
		state += ", not working"
	}
	p.line("ShardingConfig %s: %s, %s shards served", r.identity, state, cmp.Or(r.Served, "no"))
	for _, remark := range r.remarks() {
		p.line("  %s", remark)
	}
	if r.Rollout != nil {
		p.line("  Rollout: %s %s", r.Rollout.Phase, r.Rollout.Message)
	}
	p.row("SHARD", "SHARE", "LISTED", "PODS", "LEADER", "REVISION")
	for _, s := range r.Shards {
		share := fmt.Sprintf("%.1f%%", 100*float64(s.Slots)/ownership.SlotCount)
		p.row(s.Name, share, strings.Join(slices.Concat(s.Namespaces, s.Keys), ","), strconv.Itoa(len(s.Pods)), s.Leader, s.Revision)
	}
	printLoads(p, loadsOf(r.identity, r.Shards))
	p.line("")
}

// Package status is `ctrlmesh status`.
package status

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"ctrlmesh.dev/ctrlmesh/api/v1alpha1"
	"ctrlmesh.dev/ctrlmesh/cli/internal/session"
	"ctrlmesh.dev/ctrlmesh/internal/ownership"
)

type statusReport struct {
	Configs  []configReport      `json:"shardingConfigs"`
	Pods     []session.PodReport `json:"pods"`
	Breakers []breakerReport     `json:"circuitBreakers"`
	Faults   []faultReport       `json:"faultInjections"`
	Filters  []filterReport      `json:"cacheFilters"`
}

type command struct{ *session.Session }

// Command returns the command.
func Command(s *session.Session) *cobra.Command {
	c := &command{s}
	var all bool
	cmd := &cobra.Command{
		Use: "status [SHARDINGCONFIG]", Short: "Show shards, pods, leaders, breakers and sidecar versions",
		Args: cobra.MaximumNArgs(1), ValidArgsFunction: c.Complete(session.ConfigKind),
		RunE: c.Connected(func(ctx context.Context, args []string) error {
			namespace := c.Scope(all)
			configs, pods, err := c.Operators(ctx, all, args)
			if err != nil {
				return err
			}
			r := statusReport{Configs: []configReport{}, Breakers: []breakerReport{}, Faults: []faultReport{}, Filters: []filterReport{}}
			for i := range configs {
				r.Configs = append(r.Configs, configReport{session.Identify(&configs[i]), configs[i].Status})
			}
			if r.Pods, err = c.DescribePods(ctx, namespace, pods); err != nil {
				return err
			}
			r.markLeaders()
			concerned := func(selector *metav1.LabelSelector) bool {
				return len(args) == 0 || slices.ContainsFunc(pods, func(pod corev1.Pod) bool { return session.Selects(selector, pod.Labels) })
			}
			if err := r.addTraffic(ctx, s, namespace, concerned); err != nil {
				return err
			}
			if len(r.Configs)+len(r.Pods)+len(r.Breakers)+len(r.Faults)+len(r.Filters) == 0 {
				c.Say("%s", session.NothingMeshed(namespace))
			}
			return c.Print(r)
		}),
	}
	cmd.Flags().BoolVarP(&all, "all-namespaces", "A", false, "Look in every namespace")
	return cmd
}

// markLeaders covers operators without an election, whose sidecars hold no lock.
func (r *statusReport) markLeaders() {
	leaders := map[session.Identity]bool{}
	for _, config := range r.Configs {
		for _, shard := range config.Shards {
			leaders[session.Identity{Namespace: config.Namespace, Name: shard.Leader}] = len(shard.Pods) == 1
		}
	}
	for i, pod := range r.Pods {
		if pod.Role == session.RoleStandby && leaders[pod.Identity] {
			r.Pods[i].Role = session.RoleLeader
		}
	}
}

func (r statusReport) Text(p *session.Page) {
	for _, config := range r.Configs {
		config.Text(p)
	}
	if len(r.Pods) > 0 {
		p.Row("NAMESPACE", "POD", "SHARD", "ROLE", "SIDECAR", "PROBLEM")
		for _, pod := range r.Pods {
			p.Row(pod.Namespace, pod.Name, pod.Shard, pod.Role, pod.Sidecar, pod.Problem)
		}
	}
	r.trafficText(p)
}

func (r configReport) Text(p *session.Page) {
	state := "not ready"
	if r.ObservedGeneration == r.Generation && meta.IsStatusConditionTrue(r.Conditions, v1alpha1.ConditionReady) {
		state = "ready"
	}
	if meta.IsStatusConditionFalse(r.Conditions, v1alpha1.ConditionWorking) {
		state += ", not working"
	}
	p.Line("ShardingConfig %s: %s, %s shards served", r.Identity, state, cmp.Or(r.Served, "no"))
	for _, remark := range append(session.Troubles(r.Conditions), session.Remarks(r.Generation, &r.ShardingConfigStatus)...) {
		p.Line("  %s", remark)
	}
	if r.Serving != nil {
		p.Line("  Serving ports %v: %s", r.Serving.Ports, cmp.Or(strings.Join(r.Serving.Ready, ", "), "no pod is ready"))
	}
	if r.Rollout != nil {
		p.Line("  Rollout: %s %s", r.Rollout.Phase, r.Rollout.Message)
	}
	p.Row("SHARD", "SHARE", "LISTED", "PODS", "LEADER", "REVISION")
	for _, s := range r.Shards {
		share := fmt.Sprintf("%.1f%%", 100*float64(s.Slots)/ownership.SlotCount)
		p.Row(s.Name, share, strings.Join(slices.Concat(s.Namespaces, s.Keys), ","), strconv.Itoa(len(s.Pods)), s.Leader, s.Revision)
	}
	session.PrintLoads(p, session.LoadsOf(r.Identity, r.Shards))
	p.Line("")
}

type configReport struct {
	session.Identity
	v1alpha1.ShardingConfigStatus
}

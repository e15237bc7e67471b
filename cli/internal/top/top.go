// Package top is `ctrlmesh top`.
package top

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"
	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"ctrlmesh.dev/ctrlmesh/api/v1alpha1"
	"ctrlmesh.dev/ctrlmesh/cli/internal/session"
	"ctrlmesh.dev/ctrlmesh/internal/podspec"
	"ctrlmesh.dev/ctrlmesh/internal/shardspec"
	"ctrlmesh.dev/ctrlmesh/internal/wakeup"
)

const (
	requestsMetric  = "ctrlmesh_proxy_requests_total"
	lagMetric       = "ctrlmesh_proxy_reconcile_lag_seconds"
	unchangedMetric = "ctrlmesh_proxy_unchanged_writes_total"
	scrapeTimeout   = 10 * time.Second
)

type topReport struct {
	Rates []rate              `json:"rates"`
	Loads []session.ShardLoad `json:"loads"`
}

type rateKey struct {
	// Operator is a ShardingConfig, or a pod that none selects.
	Operator string `json:"operator"`
	Shard    string `json:"shard,omitempty"`
	Resource string `json:"resource"`
}

// rate is in requests a second.
type rate struct {
	rateKey
	Requests float64 `json:"requests"`
	Writes   float64 `json:"writes"`
	// Unchanged are writes that changed nothing. Waste means that most writes did so.
	Unchanged float64 `json:"unchanged"`
	Waste     bool    `json:"waste,omitempty"`
	// Refused are answered with 403 or 429, Failed with 5xx or not at all.
	Refused float64 `json:"refused"`
	Failed  float64 `json:"failed"`
	// Lag is the mean time in seconds from a change to the write that answered it, or 0 if none was answered.
	Lag float64 `json:"lagSeconds,omitempty"`
}

func (r topReport) Text(p *session.Page) {
	p.Row("OPERATOR", "SHARD", "RESOURCE", "REQUESTS/S", "WRITES/S", "UNCHANGED/S", "REFUSED/S", "FAILED/S", "LAG")
	number := func(n float64) string { return strconv.FormatFloat(n, 'f', 1, 64) }
	for _, r := range r.Rates {
		lag := ""
		if r.Lag > 0 {
			lag = time.Duration(r.Lag * float64(time.Second)).Round(time.Millisecond).String()
		}
		p.Row(r.Operator, r.Shard, r.Resource, number(r.Requests), number(r.Writes), number(r.Unchanged), number(r.Refused), number(r.Failed), lag)
	}
	for _, r := range r.Rates {
		if r.Waste {
			p.Line("Waste: %.0f%% of the writes of %s to %s change nothing.", 100*r.Unchanged/r.Writes, strings.TrimSpace(r.Operator+" "+r.Shard), r.Resource)
		}
	}
	session.PrintLoads(p, r.Loads)
}

// sample is one sidecar's counters at one time.
type sample struct {
	operator string
	at       time.Time
	counts   map[series]float64
}

// series is one counter. Its verb may be one of those below instead.
type series struct{ shard, resource, verb, code string }

// The two counters of the lag histogram, and that of unchanged writes.
const lagSum, lagCount, unchanged = "(lag sum)", "(lag count)", "(unchanged)"

type command struct{ *session.Session }

// Command returns the command.
func Command(s *session.Session) *cobra.Command {
	c := &command{s}
	var all, watch bool
	var interval time.Duration
	cmd := &cobra.Command{
		Use: "top [SHARDINGCONFIG]", Short: "Show live request rates by shard and resource",
		Long: "Show request rates, mean reconcile lag and load, for each shard or unsharded pod. It takes get on pods/proxy.\n" +
			"Refused requests got 403 or 429, from the mesh or the apiserver; failed ones got a 5xx or no answer. A watch counts once, when it opens.",
		Args: cobra.MaximumNArgs(1), ValidArgsFunction: c.Complete(session.ConfigKind),
		RunE: c.Connected(func(ctx context.Context, args []string) error {
			if interval < 100*time.Millisecond {
				return errors.New("--interval must be at least 100ms")
			}
			var before map[types.UID]sample
			for {
				now, loads, err := c.sampleAll(ctx, all, args)
				if err != nil && ctx.Err() == nil && (!watch || before == nil) {
					return err
				}
				if before != nil && ctx.Err() == nil {
					if err := c.Print(topReport{rates(before, now), loads}); err != nil || !watch {
						return err
					}
					c.Say("")
				}
				if err == nil {
					before = now
				} else if ctx.Err() == nil {
					c.Say("warning: %v", err)
				}
				if !wakeup.Sleep(ctx, interval) {
					return nil
				}
			}
		}),
	}
	cmd.Flags().BoolVarP(&all, "all-namespaces", "A", false, "Look in every namespace")
	cmd.Flags().BoolVarP(&watch, "watch", "w", false, "Print a new table after each interval")
	cmd.Flags().DurationVar(&interval, "interval", 3*time.Second, "The time that rates are measured over")
	return cmd
}

// sampleAll warns of sidecars that do not answer, and fails if none does.
func (c *command) sampleAll(ctx context.Context, all bool, args []string) (map[types.UID]sample, []session.ShardLoad, error) {
	configs, pods, err := c.Operators(ctx, all, args)
	if err != nil {
		return nil, nil, err
	}
	if len(pods) == 0 {
		return nil, nil, errors.New(strings.TrimSuffix(session.NothingMeshed(c.Scope(all)), "."))
	}
	samples := map[types.UID]sample{}
	for _, answer := range session.AskEach(ctx, pods, scrapeTimeout, c.scrape) {
		if answer.Err == nil {
			samples[answer.Pod.UID] = sample{operatorOf(answer.Pod, configs), answer.At, answer.Value}
		} else if ctx.Err() == nil {
			c.Say("warning: the pod %s is left out: %v", session.Identify(answer.Pod), answer.Err)
		}
	}
	if len(samples) == 0 {
		return nil, nil, errors.New("no sidecar answered: top needs `get` on pods/proxy, and a route from the apiserver to the pods")
	}
	loads := []session.ShardLoad{}
	for i := range configs {
		loads = append(loads, session.LoadsOf(session.Identify(&configs[i]), configs[i].Status.Shards)...)
	}
	described, err := c.DescribePods(ctx, c.Scope(all), pods)
	for _, pod := range described {
		if load := shardspec.Load(pod.Report.Load); load != nil && pod.Role == session.RoleUnsharded {
			loads = append(loads, session.ShardLoad{Operator: pod.String(), ShardLoad: *load})
		}
	}
	return samples, loads, err
}

func operatorOf(pod *corev1.Pod, configs []v1alpha1.ShardingConfig) string {
	for i := range configs {
		if configs[i].Namespace == pod.Namespace && session.Selects(&configs[i].Spec.Selector, pod.Labels) {
			return session.Identify(&configs[i]).String()
		}
	}
	return session.Identify(pod).String()
}

// scrape reads a sidecar's metrics through the apiserver.
func (c *command) scrape(ctx context.Context, pod *corev1.Pod) (map[series]float64, error) {
	for _, container := range pod.Spec.InitContainers {
		for _, port := range container.Ports {
			if port.Name != podspec.AdminPortName {
				continue
			}
			text, err := c.Clientset.CoreV1().Pods(pod.Namespace).
				ProxyGet("http", pod.Name, strconv.Itoa(int(port.ContainerPort)), podspec.MetricsPath, nil).DoRaw(ctx)
			if err != nil {
				return nil, err
			}
			return parseCounts(text)
		}
	}
	return nil, fmt.Errorf("it has no port named %s", podspec.AdminPortName)
}

func parseCounts(text []byte) (map[series]float64, error) {
	parser := expfmt.NewTextParser(model.UTF8Validation)
	families, err := parser.TextToMetricFamilies(bytes.NewReader(text))
	if err != nil {
		return nil, err
	}
	counts := map[series]float64{}
	for _, metric := range slices.Concat(families[requestsMetric].GetMetric(), families[lagMetric].GetMetric(), families[unchangedMetric].GetMetric()) {
		labels := map[string]string{}
		for _, label := range metric.GetLabel() {
			labels[label.GetName()] = label.GetValue()
		}
		resource, sub, _ := strings.Cut(cmp.Or(labels["resource"], "(discovery)"), "/")
		resource = strings.TrimSuffix(strings.TrimSuffix(resource+"."+labels["group"], ".")+"/"+sub, "/")
		if lag := metric.GetHistogram(); lag != nil {
			counts[series{labels["shard"], resource, lagSum, ""}], counts[series{labels["shard"], resource, lagCount, ""}] = lag.GetSampleSum(), float64(lag.GetSampleCount())
		} else {
			counts[series{labels["shard"], resource, cmp.Or(labels["verb"], unchanged), labels["code"]}] += metric.GetCounter().GetValue()
		}
	}
	return counts, nil
}

// rates adds up the pods that are in both samples, busiest first.
func rates(before, after map[types.UID]sample) []rate {
	sums := map[rateKey]rate{}
	for uid, now := range after {
		then, ok := before[uid]
		if !ok {
			continue
		}
		for s, count := range then.counts {
			if now.counts[s] < count { // the sidecar has restarted
				then.counts = nil
			}
		}
		for s, count := range now.counts {
			perSecond := (count - then.counts[s]) / now.at.Sub(then.at).Seconds()
			if perSecond == 0 || s.verb == lagCount {
				continue
			}
			key := rateKey{now.operator, s.shard, s.resource}
			sum := sums[key]
			sum.rateKey = key
			if s.verb == lagSum { // Only a shard's leader has any.
				answers := series{s.shard, s.resource, lagCount, ""}
				sum.Lag = (count - then.counts[s]) / max(1, now.counts[answers]-then.counts[answers])
				sums[key] = sum
				continue
			}
			sum.add(s, perSecond)
			sums[key] = sum
		}
	}
	return append([]rate{}, slices.SortedFunc(maps.Values(sums), func(a, b rate) int {
		return cmp.Or(cmp.Compare(b.Requests, a.Requests), cmp.Compare(a.Operator, b.Operator), cmp.Compare(a.Shard, b.Shard), cmp.Compare(a.Resource, b.Resource))
	})...)
}

func (r *rate) add(s series, perSecond float64) {
	if s.verb == unchanged {
		r.Unchanged += perSecond
	} else {
		r.Requests += perSecond
	}
	if slices.Contains([]string{"create", "update", "patch", "delete", "deletecollection"}, s.verb) {
		r.Writes += perSecond
	}
	if s.code == "403" || s.code == "429" {
		r.Refused += perSecond
	}
	if s.code == "0" || strings.HasPrefix(s.code, "5") {
		r.Failed += perSecond
	}
	r.Waste = r.Writes > 0 && r.Unchanged > r.Writes/2
}

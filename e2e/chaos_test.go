//go:build e2e

package e2e

import (
	"cmp"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"ctrlmesh.dev/ctrlmesh/api/v1alpha1"
	"ctrlmesh.dev/ctrlmesh/e2e/internal/harness"
	"ctrlmesh.dev/ctrlmesh/internal/podspec"
)

const chaosPods = 5

// chaos puts two operators, one for each handover policy, through the same changes and faults.
type chaos struct {
	*harness.Cluster
	t             *testing.T
	random        *rand.Rand
	restart, live *harness.Operator
	// causes are the times of the changes and faults that each operator has met, for the judge.
	causes map[*harness.Operator][]time.Time
	// fault is the one being injected, and hits counts by fault how often it has met a handover.
	fault string
	hits  map[string]int
}

type chaosFault struct {
	name   string
	inject func()
}

func chaosSetting(t *testing.T, name string) uint64 {
	value, err := strconv.ParseUint(cmp.Or(os.Getenv(name), "1"), 10, 64)
	require.NoError(t, err, name)
	t.Logf("%s=%d", name, value)
	return value
}

func newChaos(t *testing.T) *chaos {
	c := &chaos{Cluster: harness.New(t), t: t, random: rand.New(rand.NewPCG(chaosSetting(t, "CHAOS_SEED"), 0))}
	c.causes, c.hits = map[*harness.Operator][]time.Time{}, map[string]int{}
	c.restart, c.live = c.start("chaos-restart", v1alpha1.HandoverRestart), c.start("chaos-live", v1alpha1.HandoverLive)
	c.settle()
	for _, op := range c.operators() {
		op.Churn(100 * time.Millisecond)
	}
	return c
}

// This is not parallel: it takes the manager away.
func TestOperatorsWorkWithoutTheControlPlane(t *testing.T) {
	c := newChaos(t)
	for _, op := range c.operators() {
		op.Shard(harness.Shards(3))
	}
	c.settle()
	c.controlPlaneOutage()
}

func (c *chaos) operators() []*harness.Operator { return []*harness.Operator{c.restart, c.live} }

// noteCause is called once a fault has struck, since until then ownership may move for the change alone.
func (c *chaos) noteCause(operators ...*harness.Operator) {
	for _, op := range operators {
		c.causes[op] = append(c.causes[op], time.Now())
	}
}

func (c *chaos) start(prefix string, policy v1alpha1.HandoverPolicy) *harness.Operator {
	op := c.NewOperator(prefix)
	op.CreateWidgets(c.Tenants(12)...)
	op.Shard(func(spec *v1alpha1.ShardingConfigSpec) { spec.Root.Shards, spec.HandoverPolicy = 1, policy })
	op.Deploy(harness.Workload{Replicas: chaosPods, Sharded: true})
	return op
}

// round pairs each change with a fault, in an order that the seed decides.
func (c *chaos) round() {
	canary := func(namespaces ...v1alpha1.NamespacePattern) func(*v1alpha1.ShardingConfigSpec) {
		return func(spec *v1alpha1.ShardingConfigSpec) { spec.Root.Canary = &v1alpha1.Canary{Namespaces: namespaces} }
	}
	faults := []chaosFault{
		{"a killed leader", func() { c.signalLeaders(harness.OperatorContainer, "KILL") }},
		{"a killed proxy", func() { c.signalLeaders(podspec.ProxyContainer, "KILL") }},
		{"a frozen proxy", c.freezeProxies},
		{"a killed manager", c.killManager},
		{"an apiserver restart", func() { c.noteHandovers(c.operators()...); c.RestartAPIServer(); c.noteCause(c.operators()...) }},
	}
	c.random.Shuffle(len(faults), func(i, j int) { faults[i], faults[j] = faults[j], faults[i] })
	for i, step := range []struct {
		name   string
		change func(*v1alpha1.ShardingConfigSpec)
	}{
		{"3 shards", func(spec *v1alpha1.ShardingConfigSpec) { spec.Root = v1alpha1.Root{Shards: 3} }},
		{"5 shards", harness.Shards(5)},
		{"2 shards", harness.Shards(2)},
		{"tenant-3 into the canary", canary("tenant-3", "tenant-4")},
		{"tenant-3 out of the canary", canary("tenant-4")},
	} {
		c.t.Logf("%s: %s, with %s", time.Now().Format(time.TimeOnly), step.name, faults[i].name)
		c.noteCause(c.operators()...)
		c.fault = faults[i].name
		for _, op := range c.operators() {
			op.Shard(step.change)
		}
		time.Sleep(time.Duration(c.random.IntN(300)) * time.Millisecond) // somewhere in the handover
		faults[i].inject()
		c.settle()
	}
	for _, fault := range faults {
		require.Positive(c.t, c.hits[fault.name], "%s came too late for any handover, so it tested nothing", fault.name)
	}
	c.controlPlaneOutage()
}

// noteHandovers counts a hit for each operator whose latest spec is not in force yet. It is called as the fault strikes.
func (c *chaos) noteHandovers(operators ...*harness.Operator) {
	for _, op := range operators {
		config, err := c.ShardingConfig(op.Namespace, harness.ConfigName)
		require.NoError(c.t, err)
		if config.Status.ObservedGeneration < config.Generation || harness.HasCondition(config, v1alpha1.ConditionReady, metav1.ConditionFalse, "HandingOver") == nil {
			c.hits[c.fault]++
		}
	}
}

// settle waits until all is served again, and judges the run so far.
func (c *chaos) settle() {
	for _, op := range c.operators() {
		op.AwaitSharded(chaosPods)
		op.Converge()
		op.RequireOneWriter(c.causes[op]...)
	}
	require.Empty(c.t, c.restart.SeenDeleted(), "false deletes under Restart")
	c.AwaitManager()
}

// signalLeaders signals a container in one leader of each operator, and returns those pods by namespace.
func (c *chaos) signalLeaders(container, signal string) map[string]string {
	pods := map[string]string{}
	for _, op := range c.operators() {
		choice := c.random.IntN(1 << 20) // drawn once, so that retries do not shift the schedule
		c.Await("a leader to signal", func() error {
			config, err := c.ShardingConfig(op.Namespace, harness.ConfigName)
			if err != nil {
				return err
			}
			led := slices.DeleteFunc(config.Status.Shards, func(shard v1alpha1.ShardStatus) bool { return shard.Leader == "" })
			if len(led) == 0 {
				return errors.New("no shard has a leader")
			}
			pods[op.Namespace] = led[choice%len(led)].Leader
			return c.Signal(op.Namespace, pods[op.Namespace], container, signal)
		})
		c.noteHandovers(op)
		c.noteCause(op)
	}
	return pods
}

// freezeProxies wakes them after their lease has run out, with old rules in memory and requests in their sockets.
func (c *chaos) freezeProxies() {
	frozen := c.signalLeaders(podspec.ProxyContainer, "STOP")
	time.Sleep(20 * time.Second)
	c.noteCause(c.operators()...)
	for namespace, pod := range frozen {
		if err := c.Signal(namespace, pod, podspec.ProxyContainer, "CONT"); err != nil {
			c.t.Logf("%s was removed while frozen", pod)
		}
	}
}

func (c *chaos) killManager() {
	defer c.noteHandovers(c.operators()...)
	for _, pod := range c.ManagerPods() {
		require.NoError(c.t, c.Signal(pod.Namespace, pod.Name, pod.Spec.Containers[0].Name, "KILL"))
	}
}

// controlPlaneOutage checks that, with no manager or webhook, new namespaces are served and a standby takes over.
func (c *chaos) controlPlaneOutage() {
	c.t.Logf("%s: manager and webhook down", time.Now().Format(time.TimeOnly))
	var victims []string
	for _, op := range c.operators() {
		shards := op.AwaitSharded(chaosPods).Shards
		i := slices.IndexFunc(shards, func(shard v1alpha1.ShardStatus) bool { return len(shard.Pods) > 1 })
		require.GreaterOrEqual(c.t, i, 0, "no shard has a standby")
		victims = append(victims, shards[i].Leader)
	}
	start := c.StopManager()
	c.noteCause(c.operators()...)
	fresh := []string{c.Namespace("fresh"), c.Namespace("fresh"), c.Namespace("fresh")}
	for i, op := range c.operators() {
		op.CreateWidgets(fresh...)
		c.DeletePod(op.Namespace, victims[i]) // no pod can replace it until the webhook is back
	}
	for i, op := range c.operators() {
		c.Await("the leader to go", func() error {
			if _, there := c.ShardOfPod(op.Namespace)[victims[i]]; there {
				return fmt.Errorf("%s is still there", victims[i])
			}
			return nil
		})
		require.NotContains(c.t, harness.DistinctValues(op.Owners()), victims[i])
	}
	start()
	c.settle()
}

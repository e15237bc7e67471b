package plan

import (
	"flag"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"ctrlmesh.dev/ctrlmesh/api/v1alpha1"
	"ctrlmesh.dev/ctrlmesh/internal/ownership"
	"ctrlmesh.dev/ctrlmesh/internal/shardspec"
	"ctrlmesh.dev/ctrlmesh/manager/internal/plan/model"
)

var (
	schedules = flag.Uint64("schedules", 2000, "how many schedules the sharding simulation runs; the rollout's runs a quarter")
	firstSeed = flag.Uint64("seed", 0, "the first schedule's seed")
)

// seeds adds those that once found a fault to the ones asked for.
func seeds(count uint64, regressions ...uint64) []uint64 {
	for seed := range count {
		regressions = append(regressions, *firstSeed+seed)
	}
	return regressions
}

func pick[T any](w *world, choices ...T) T { return choices[w.rand.IntN(len(choices))] }

// mishap makes one thing go wrong with a pod or a manager.
func (w *world) mishap() {
	pods := w.live()
	if len(pods) == 0 {
		return
	}
	p, long := pick(w, pods...), time.Duration(w.rand.IntN(150))*time.Second
	switch w.rand.IntN(7) {
	case 0:
		p.terminate(w, "by a person")
	case 1:
		w.note("%s is killed", p.Name)
		p.kill(w)
	case 2:
		w.note("%s pauses for %s", p.Name, long)
		p.pausedUntil = w.now.Add(long)
	case 3:
		if p.sharded() {
			w.note("%s is cut off for %s and deleted by force", p.Name, long)
			p.pausedUntil = w.now.Add(long)
			p.vanish(w)
		}
	case 4:
		w.note("the manager is down for %s", long/5)
		w.downUntil = w.now.Add(long / 5)
	case 5:
		w.note("a manager pauses between planning and applying")
		w.stale = append(w.stale, w.prepare())
	case 6:
		if p.sharded() {
			w.note("the proxy of %s restarts", p.Name)
			p.killProxy(w)
		}
	}
}

func (w *world) reshape() {
	spec := w.config.Spec.DeepCopy()
	namespaces := func() []v1alpha1.NamespacePattern {
		return pick[[]v1alpha1.NamespacePattern](w, []v1alpha1.NamespacePattern{"team-0"}, []v1alpha1.NamespacePattern{"dev-*"},
			[]v1alpha1.NamespacePattern{"*-1*", "prod-3"}, []v1alpha1.NamespacePattern{"team-2", "dev-0"})
	}
	keys := func() []v1alpha1.KeyPattern {
		return pick(w, nil, []v1alpha1.KeyPattern{"widget-3"}, []v1alpha1.KeyPattern{"widget-1*", "widget-7"})
	}
	switch w.rand.IntN(7) {
	case 0, 1:
		spec.Root.Shards, spec.Root.PodsPerShard = w.rand.Int32N(5), 0
		if spec.Root.Shards == 0 {
			spec.Root.PodsPerShard = 2
		}
	case 2:
		spec.Root.Canary = pick(w, nil, &v1alpha1.Canary{Namespaces: namespaces(), Keys: keys(), Percent: pick[int32](w, 0, 5, 50)})
	case 3:
		spec.Limits = pick(w, nil, []v1alpha1.DedicatedShard{{Name: "big", Namespaces: namespaces(), Keys: keys()}})
	case 4:
		spec.Resources[0].ShardBy = pick(w, v1alpha1.ShardByName, v1alpha1.ShardByNamespace)
		spec.Resources[0].Key = pick(w, nil, &v1alpha1.ShardKey{Label: "parent"})
	case 5:
		w.service, w.minReady = pick(w, false, true), pick(w, 0, 1, 2)
	case 6:
		if w.workloads[0].everLive {
			spec.HandoverPolicy = pick(w, v1alpha1.HandoverLive, v1alpha1.HandoverRestart)
		}
	}
	w.edit(fmt.Sprintf("%d shards, canary %v, limits %v, %s, %s", spec.Root.Shards, spec.Root.Canary, spec.Limits, spec.Resources[0].ShardBy, spec.HandoverPolicy),
		func(s *v1alpha1.ShardingConfigSpec) { *s = *spec })
}

// turmoil builds a world and returns the function that disturbs it once.
func turmoil(t testing.TB, seed uint64) (*world, func()) {
	w := newWorld(t, seed)
	w.flaky = pick(w, 0, 0.2, 0.5)
	d := w.deploy("op", "v1", 1+w.rand.IntN(6))
	d.stateful, d.everLive, d.lockless = w.rand.IntN(3) == 0, w.rand.IntN(2) == 0, w.rand.IntN(5) == 0
	configure := func() {
		w.config = newConfig(1 + w.rand.Int32N(3))
		if d.everLive {
			w.config.Spec.HandoverPolicy = v1alpha1.HandoverLive
		}
		if d.lockless {
			w.config.Spec.LeaderElection = v1alpha1.LeaderElection{Type: v1alpha1.LockNone}
		}
		w.note("the config is created")
	}
	w.run(w.rand.IntN(2) * 5)
	configure()
	return w, func() {
		switch roll := w.rand.IntN(20); {
		case w.config == nil:
			configure()
		case roll < 8:
			w.mishap()
		case roll < 15:
			w.reshape()
		case roll < 17:
			d.scale(w, 1+w.rand.IntN(7))
		case roll == 17 && !d.stateful && !d.lockless:
			d.push(w, pick(w, "v1", "v2", "plain"))
		case roll == 18:
			w.config.DeletionTimestamp = &metav1.Time{Time: w.now}
			w.note("the config is deleted")
		case roll == 19 && w.config.DeletionTimestamp == nil && w.rand.IntN(3) == 0:
			w.ledger, w.parsed = "", nil
			w.version++
			w.note("the ledger is lost")
		}
	}
}

// Whatever happens, two shards never hold one object; and once things calm down, every object is served.
func TestSimulatedSharding(t *testing.T) {
	t.Parallel()
	for _, seed := range seeds(*schedules) {
		w, disturb := turmoil(t, seed)
		for range 6 {
			w.run(w.rand.IntN(12))
			disturb()
		}
		// A budget may rightly block for ever, until a person loosens it.
		w.run(w.minReady * 10)
		w.minReady, w.dirty = 0, true
		if w.config != nil && w.config.DeletionTimestamp != nil {
			w.until("the config goes", func() bool { return w.config == nil })
		}
		d := w.workloads[0]
		if w.config == nil {
			w.until("the operator works unsharded", func() bool {
				return slices.ContainsFunc(w.live(), func(p *simPod) bool { return !p.sharded() && p.working(w) })
			})
			continue
		}
		if d.revision == "plain" {
			w.until("the unmeshed operator leads", func() bool {
				return slices.ContainsFunc(w.live(), func(p *simPod) bool { return !p.Meshed && p.working(w) })
			})
			d.push(w, "v1")
		}
		d.scale(w, max(d.replicas, len(shardspec.Layout(w.config, shardspec.Resolved{}, nil).Shards)))
		w.until("every object is served, by evenly spread pods", func() bool {
			sizes := []int{}
			for _, shard := range w.config.Status.Shards {
				sizes = append(sizes, len(shard.Pods))
			}
			return w.served() && slices.Max(sizes)-slices.Min(sizes) <= 1
		})
	}
}

func TestSimulationCatchesAPlannerThatDoesNotWait(t *testing.T) {
	t.Parallel()
	caught := 0
	for seed := range uint64(100) {
		w, disturb := turmoil(t, seed)
		w.sabotage = func(p *model.Plan) {
			for _, entry := range p.Ledger.Pods {
				entry.Held = nil
			}
		}
		for i := range 100 {
			if i%10 == 0 {
				disturb()
			}
			if w.step() != "" {
				caught++
				break
			}
		}
	}
	require.Positive(t, caught)
}

func calm(t *testing.T, shards int32, replicas int, change func(*world)) *world {
	w := newWorld(t, 0)
	w.deploy("op", "v1", replicas)
	w.config = newConfig(shards)
	if change != nil {
		change(w)
	}
	w.until("it is served", w.served)
	w.run(10)
	clear(w.changes)
	return w
}

func goLive(w *world) {
	w.config.Spec.HandoverPolicy, w.workloads[0].everLive = v1alpha1.HandoverLive, true
}

func TestLiveReshardRestartsNothing(t *testing.T) {
	w := calm(t, 3, 6, goLive)
	before := names(w.live())
	w.edit("4 shards", func(s *v1alpha1.ShardingConfigSpec) { s.Root.Shards = 4 })
	w.until("it is served", w.served)
	require.Equal(t, before, names(w.live()))
	require.Equal(t, map[string]int{"3": 1}, w.changes)
}

func TestRestartReplacesOnlyAffectedPods(t *testing.T) {
	w := calm(t, 3, 8, func(w *world) { w.config.Spec.Root.Canary = &v1alpha1.Canary{} })
	layout := w.parsed.Layouts[w.parsed.Configs["op"].Layout]
	owner := layout.Owner(&layout.Resources[0], ownership.Object{Namespace: "team-0"}).Shard
	unaffected := func(p *simPod) bool { return p.shard != owner && p.shard != "canary" }
	before := names(model.Filter(w.live(), unaffected))

	w.edit("a canary namespace", func(s *v1alpha1.ShardingConfigSpec) { s.Root.Canary.Namespaces = []v1alpha1.NamespacePattern{"team-0"} })
	w.until("it is served", w.served)
	w.run(20)
	require.Equal(t, before, names(model.Filter(w.live(), unaffected)))
	require.Equal(t, map[string]int{owner: 1, "canary": 1}, w.changes)
}

func TestReshardWaitsForPods(t *testing.T) {
	w := calm(t, 2, 2, nil)
	before := names(w.live())
	w.edit("3 shards", func(s *v1alpha1.ShardingConfigSpec) { s.Root.Shards = 3 })
	w.run(60)
	require.Equal(t, before, names(w.live()))
	require.Equal(t, "2/2", w.config.Status.Served)
	require.Equal(t, "TooFewPods", w.condition(v1alpha1.ConditionReady).Reason)
	require.Contains(t, w.condition(v1alpha1.ConditionReady).Message, `no pod for shard "2"`)

	w.workloads[0].scale(w, 3)
	w.until("it is served", w.served)
	require.Equal(t, "3/3", w.config.Status.Served)
}

func TestPodSelectorReservesPods(t *testing.T) {
	w := calm(t, 2, 2, func(w *world) {
		w.deploy("next", "v2", 2)
		w.config.Spec.Root.Canary = &v1alpha1.Canary{Percent: 10, PodSelector: &metav1.LabelSelector{MatchLabels: map[string]string{"track": "next"}}}
	})
	require.Equal(t, map[string]string{"0": "v1", "1": "v1", "canary": "v2"}, w.revisions())
}

func TestScaleDownKeepsEveryLeader(t *testing.T) {
	w := calm(t, 3, 9, nil)
	w.workloads[0].scale(w, 3)
	w.run(30)
	require.True(t, w.served())
	require.Empty(t, w.changes)
}

func TestQuietNamespaceWritesNothing(t *testing.T) {
	w := calm(t, 3, 6, nil)
	version := w.version
	w.run(300)
	require.Equal(t, version, w.version)
}

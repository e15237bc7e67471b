package plan

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"ctrlmesh.dev/ctrlmesh/api/v1alpha1"
	"ctrlmesh.dev/ctrlmesh/internal/election"
	"ctrlmesh.dev/ctrlmesh/internal/ledger"
	"ctrlmesh.dev/ctrlmesh/manager/internal/plan/model"
)

func eachPolicy(t *testing.T, test func(t *testing.T, policy func(*world))) {
	t.Run("Restart", func(t *testing.T) { test(t, func(*world) {}) })
	t.Run("Live", func(t *testing.T) { test(t, goLive) })
}

func (w *world) podsIn(shard string) []*simPod {
	return model.Filter(w.live(), func(p *simPod) bool { return p.shard == shard })
}

// seconds runs until something happens, and says how long that took.
func (w *world) seconds(what string, done func() bool) int {
	start := w.now
	w.until(what, done)
	return int(w.now.Sub(start).Seconds())
}

func TestFrozenLeaderIsReported(t *testing.T) {
	w := calm(t, 2, 2, nil)
	frozen := w.podsIn("1")[0]
	frozen.pausedUntil = w.now.Add(time.Hour)
	took := w.seconds("the status tells", func() bool { return w.condition(v1alpha1.ConditionReady).Reason == "NoLeader" })
	require.LessOrEqual(t, took, int(leaseDuration.Seconds())+1)
	require.Contains(t, w.condition(v1alpha1.ConditionReady).Message, frozen.Name+" has stopped renewing")
	require.Empty(t, w.config.Status.Shards[1].Leader)
}

func TestStandbyOfAnotherShardTakesOver(t *testing.T) {
	for name, fail := range map[string]func(*world, *simPod){
		"frozen":        func(w *world, p *simPod) { p.pausedUntil = w.now.Add(time.Hour) },
		"crash-looping": func(_ *world, p *simPod) { p.crashing = true },
	} {
		t.Run(name, func(t *testing.T) {
			eachPolicy(t, func(t *testing.T, policy func(*world)) {
				w := calm(t, 2, 3, policy)
				fail(w, w.podsIn("1")[0])
				require.LessOrEqual(t, w.seconds("shard 1 has a new leader", func() bool { return w.changes["1"] > 0 }), 25)
				w.run(300)
				require.True(t, w.served(), w.story())
				require.Equal(t, map[string]int{"1": 1}, w.changes, "nothing else may move")
			})
		})
	}
}

func TestACrashLoopingPodLeavesTheLockToAHealthyOneUntilItRecovers(t *testing.T) {
	w := calm(t, 1, 2, nil)
	p := w.podsIn("0")[0]
	granted := func() bool { return len(w.parsed.Pods[p.UID].Grant) > 0 }
	p.crashing = true
	w.until("it may not take the lock", func() bool { return !granted() })
	w.until("the other serves", w.served)
	p.crashing = false
	w.until("it is a standby again", granted)
}

func TestAShardThatCrashesEveryPodDoesNotDrawInAllStandbys(t *testing.T) {
	eachPolicy(t, func(t *testing.T, policy func(*world)) {
		w := calm(t, 3, 9, policy)
		for range 600 {
			for _, p := range w.podsIn("1") {
				p.crashing = true
			}
			w.run(1)
		}
		require.LessOrEqual(t, len(w.podsIn("1")), 4)
		require.LessOrEqual(t, w.removed, 1, w.story())
		require.Zero(t, w.changes["0"]+w.changes["2"])
	})
}

func TestReplacementsHonourBudgets(t *testing.T) {
	sharded := func(w *world) bool { return w.served() }
	unsharded := func(w *world) bool { return w.config == nil && !slices.ContainsFunc(w.live(), (*simPod).sharded) }
	for name, change := range map[string]struct {
		make func(*world)
		done func(*world) bool
	}{
		"reshard": {func(w *world) { w.edit("4 shards", func(s *v1alpha1.ShardingConfigSpec) { s.Root.Shards = 4 }) }, sharded},
		"switch off": {func(w *world) {
			w.config.DeletionTimestamp = &metav1.Time{Time: w.now}
			w.note("the config is deleted")
		}, unsharded},
		"switch on": {func(w *world) {
			minReady, service := w.minReady, w.service
			w.config.DeletionTimestamp, w.minReady, w.service, w.dirty = &metav1.Time{Time: w.now}, 0, false, true
			w.until("it runs unsharded", func() bool { return unsharded(w) && w.ready() == 4 })
			w.config, w.minReady, w.service, w.dirty = newConfig(3), minReady, service, true
		}, sharded},
	} {
		for _, minReady := range []int{0, 2, 3} {
			t.Run(fmt.Sprintf("%s/minAvailable=%d", name, minReady), func(t *testing.T) {
				w := calm(t, 3, 4, nil)
				w.minReady, w.service = minReady, minReady == 0
				change.make(w)
				w.until("it is done", func() bool {
					w.check(w.ready() >= max(1, minReady), "only %d pods are ready", w.ready())
					return change.done(w)
				})
			})
		}
		t.Run(name+"/blocked", func(t *testing.T) {
			w := calm(t, 3, 4, nil)
			w.minReady = 4
			change.make(w)
			before := names(w.live())
			w.run(120)
			require.Equal(t, before, names(w.live()))
			require.Contains(t, w.condition(v1alpha1.ConditionReady).Message, "PodDisruptionBudget op needs 4 ready")
			require.Equal(t, allObjects, w.covered(), "the old layout must be served")

			w.workloads[0].scale(w, 5)
			w.until("it is done", func() bool {
				w.check(w.ready() >= 4, "only %d pods are ready", w.ready())
				return change.done(w)
			})
		})
	}
}

func TestRolloutsHonourBudgets(t *testing.T) {
	eachWorkload(t, func(t *testing.T, stateful bool, replicas int) {
		w := calm(t, 2, replicas, paced(stateful, "*"))
		w.minReady = replicas
		w.workloads[0].push(w, "v2")
		if stateful { // it has no surge
			w.run(60)
			require.Equal(t, "DisruptionBlocked", w.condition(v1alpha1.ConditionReady).Reason)
			w.minReady--
		}
		w.until("it is complete", func() bool {
			w.check(w.ready() >= w.minReady, "only %d pods are ready", w.ready())
			return w.config.Status.Rollout.Phase == v1alpha1.RolloutComplete && w.config.Status.Rollout.Revision == "v2"
		})
		require.Equal(t, map[string]int{"canary": 1, "0": 1, "1": 1}, w.changes)
	})
}

func TestAServiceWithOnePodBlocksNothing(t *testing.T) {
	w := calm(t, 1, 1, nil)
	w.service = true
	w.edit("by name", func(s *v1alpha1.ShardingConfigSpec) { s.Resources[0].ShardBy = v1alpha1.ShardByName })
	require.Less(t, w.seconds("it is served", w.served), 15)
}

func TestOneLayoutAgainAfterEtcdIsRestored(t *testing.T) {
	w := calm(t, 2, 4, goLive)
	backup, parsed, config := w.ledger, w.parsed, w.config.DeepCopy()
	w.edit("3 shards", func(s *v1alpha1.ShardingConfigSpec) { s.Root.Shards = 3 })
	w.until("it is served", w.served)
	w.ledger, w.parsed, w.config = backup, parsed, config
	w.version++
	w.note("etcd is restored")
	w.until("the old layout is served", func() bool { return w.served() && len(w.revisions()) == 2 })
}

func TestOnlyTheSpecsLockIsTaken(t *testing.T) {
	w := calm(t, 2, 2, nil)
	snapshot := w.snapshot()
	forged := election.Lock{Kind: election.Lease, Namespace: "kube-system", Name: "kube-scheduler"}
	for _, layout := range snapshot.Ledger.Layouts {
		layout.Lock = forged
	}
	snapshot.Ledger.Configs["op"].Holds = []ledger.Hold{{Lock: forged, Term: 1}}
	plan := Make(snapshot, w.now)
	require.False(t, slices.ContainsFunc(slices.Concat(plan.Take, plan.Release), func(hold model.LockHold) bool { return hold.Lock == forged }))
	w.store(plan.Ledger)
	w.until("it is served again", w.served)
}

func TestOldSidecarsGetNoRuleThatTheyWouldMisread(t *testing.T) {
	w := calm(t, 2, 2, func(w *world) { w.workloads[0].push(w, "released") })
	require.Equal(t, "SidecarTooOld", w.condition(v1alpha1.ConditionWorking).Reason)
	before := w.ledger
	w.edit("by key", func(s *v1alpha1.ShardingConfigSpec) { s.Resources[0].Key = &v1alpha1.ShardKey{Label: "parent"} })
	w.run(60)
	require.Equal(t, before, w.ledger)
	ready := w.condition(v1alpha1.ConditionReady)
	require.Equal(t, "SidecarTooOld", ready.Reason)
	require.Contains(t, ready.Message, w.live()[0].Name)

	w.workloads[0].push(w, "v2")
	w.until("it is served", w.served)
	require.Equal(t, metav1.ConditionTrue, w.condition(v1alpha1.ConditionWorking).Status)
}

func TestShardsFollowReplicasButNotTheirFlapping(t *testing.T) {
	eachPolicy(t, func(t *testing.T, policy func(*world)) {
		w := calm(t, 0, 4, func(w *world) { policy(w); w.config.Spec.Root.PodsPerShard = 2 })
		d := w.workloads[0]
		handovers := func() int {
			return len(model.Filter(w.events, func(e model.Event) bool { return e.Reason == "Resharding" }))
		}
		shards := func(n int) {
			w.until(fmt.Sprint(n, " shards"), func() bool { return w.served() && len(w.config.Status.Shards) == n })
		}
		shards(2)
		before := handovers()
		d.push(w, "v2") // with a surge
		for i := range 40 {
			d.scale(w, []int{12, 4}[i%2])
			w.run(15)
		}
		require.Equal(t, before, handovers())

		d.scale(w, 12)
		shards(6)
		for i := range 10 { // slowly enough to get past the first wait
			d.scale(w, []int{2, 12}[i%2])
			w.run(60)
		}
		require.LessOrEqual(t, handovers()-before, 5)
		d.scale(w, 1)
		shards(1)
	})
}

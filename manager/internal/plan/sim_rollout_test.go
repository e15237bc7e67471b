package plan

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"ctrlmesh.dev/ctrlmesh/api/v1alpha1"
	"ctrlmesh.dev/ctrlmesh/manager/internal/plan/model"
)

func paced(stateful bool, shards ...string) func(*world) {
	return func(w *world) {
		w.workloads[0].stateful = stateful
		w.config.Spec.Root.Canary = &v1alpha1.Canary{Percent: 10}
		w.config.Spec.Rollout = &v1alpha1.Rollout{Shards: shards, Soak: &metav1.Duration{Duration: 10 * time.Second}}
	}
}

func (w *world) reaches(phase v1alpha1.RolloutPhase) {
	w.t.Helper()
	w.until("the rollout is "+string(phase), func() bool {
		status := w.config.Status
		return !w.dirty && status.ObservedGeneration == w.config.Generation && status.Rollout != nil &&
			status.Rollout.Phase == phase && status.Rollout.Revision == w.workloads[0].revision
	})
}

func (w *world) outside(shard string) string {
	return names(model.Filter(w.live(), func(p *simPod) bool { return p.shard != shard && p.shard != "" }))
}

func eachWorkload(t *testing.T, test func(t *testing.T, stateful bool, replicas int)) {
	for _, stateful := range []bool{false, true} {
		for _, replicas := range []int{3, 7, 9} {
			t.Run(fmt.Sprintf("stateful=%t/replicas=%d", stateful, replicas), func(t *testing.T) { test(t, stateful, replicas) })
		}
	}
}

func TestRolloutGoesInOrderWithOneLeaderChangeEach(t *testing.T) {
	eachWorkload(t, func(t *testing.T, stateful bool, replicas int) {
		w := calm(t, 2, replicas, paced(stateful, "canary"))
		held := w.outside("canary")
		w.workloads[0].push(w, "v2")
		w.reaches(v1alpha1.RolloutHeld)
		w.run(60)
		require.Equal(t, map[string]string{"canary": "v2", "0": "v1", "1": "v1"}, w.revisions())
		require.Equal(t, held, w.outside("canary"))

		w.edit("go on, paused", func(s *v1alpha1.ShardingConfigSpec) {
			s.Rollout.Shards, s.Rollout.Paused = []string{"canary", "1", "*"}, true
		})
		w.run(60)
		require.Equal(t, held, w.outside("canary"))

		w.edit("resume", func(s *v1alpha1.ShardingConfigSpec) { s.Rollout.Paused = false })
		w.reaches(v1alpha1.RolloutComplete)
		require.Equal(t, map[string]int{"canary": 1, "0": 1, "1": 1}, w.changes, w.story())
		var order []string
		for _, event := range w.events {
			order = append(order, event.Message)
		}
		require.Equal(t, []string{`Shard "canary" runs revision v2`, `Shard "1" runs revision v2`, `Shard "0" runs revision v2`}, order)
	})
}

func TestBadRevisionHaltsAtTheFirstShard(t *testing.T) {
	for bad, reason := range map[string]string{
		"crash": "restarted", "mute": "no new pod took the lead", "trip": "tripped circuit breaker guard/deletes", "blind": "keeps failing to list or watch widgets",
	} {
		for _, cure := range []string{"v1", "v3"} {
			t.Run(bad+" then "+cure, func(t *testing.T) {
				eachWorkload(t, func(t *testing.T, stateful bool, replicas int) {
					w := calm(t, 2, replicas, paced(stateful, "*"))
					others := w.outside("canary")
					w.workloads[0].push(w, bad)
					w.reaches(v1alpha1.RolloutHalted)
					require.Contains(t, w.config.Status.Rollout.Message, reason)
					w.run(120)
					require.Len(t, model.Filter(w.events, func(e model.Event) bool { return e.Reason == "RolloutHalted" }), 1)
					require.Equal(t, bad, w.workloads[0].revision)
					require.Equal(t, map[string]string{"canary": "v1", "0": "v1", "1": "v1"}, w.leaders(), "the shard is given back\n%s", w.story())
					require.True(t, w.served(), w.story())

					w.workloads[0].push(w, cure)
					w.until("the canary is cured", func() bool { return w.revisions()["canary"] == cure && w.served() })
					require.Equal(t, others, w.outside("canary"), w.story())
					w.reaches(v1alpha1.RolloutComplete)
					w.run(30)
					require.Equal(t, map[string]string{"canary": cure, "0": cure, "1": cure}, w.revisions())
					require.Len(t, w.live(), replicas)
				})
			})
		}
	}
}

func TestAnUndoneRevisionStaysOutWheneverItComesBack(t *testing.T) {
	for _, bad := range []string{"crash", "mute", "trip"} {
		for _, backAfter := range []int{1, 3, 8, 120} {
			t.Run(fmt.Sprint(bad, " back after ", backAfter), func(t *testing.T) {
				eachWorkload(t, func(t *testing.T, stateful bool, replicas int) {
					w := calm(t, 2, replicas, paced(stateful, "*"))
					w.edit("undo failures", func(s *v1alpha1.ShardingConfigSpec) { s.Rollout.OnFailure = v1alpha1.FailureUndo })
					d := w.workloads[0]
					d.push(w, bad)
					w.until("it is undone", func() bool { r := w.config.Status.Rollout; return r.Failure != nil && r.Failure.Undone })
					require.Equal(t, "v1", d.revision)
					w.run(backAfter)
					d.push(w, bad)
					w.reaches(v1alpha1.RolloutHalted)
					w.run(120)
					require.Equal(t, bad, d.revision, "the manager must not fight over the template")
					require.Equal(t, map[string]string{"canary": "v1", "0": "v1", "1": "v1"}, w.revisions(), w.story())
					require.True(t, w.served(), w.story())

					d.push(w, "v3")
					w.reaches(v1alpha1.RolloutComplete)
					require.Nil(t, w.config.Status.Rollout.Failure)
				})
			})
		}
	}
}

// leaders returns the revision that works for each shard.
func (w *world) leaders() map[string]string {
	revisions := map[string]string{}
	for _, p := range model.Filter(w.live(), func(p *simPod) bool { return p.working(w) }) {
		revisions[p.shard] = p.Revision
	}
	return revisions
}

func (w *world) promote(change func(*v1alpha1.Promotion)) {
	promotion := w.config.PromotionOf(w.config.Status.Rollout.Revision, w.config.Status.Rollout.StartedAt.Time)
	change(&promotion)
	encoded, err := json.Marshal(promotion)
	require.NoError(w.t, err)
	metav1.SetMetaDataAnnotation(&w.config.ObjectMeta, v1alpha1.PromotionAnnotation, string(encoded))
	w.note("promoted: %s", encoded)
}

func TestAnIdleShardWaitsForASampleOrAPerson(t *testing.T) {
	for lacking, checks := range map[string]v1alpha1.RolloutChecks{
		"maxFailedPercent needs": {MaxFailedPercent: new(int32(5))},
		"lag needs":              {Lag: &v1alpha1.LagCheck{APIGroups: []string{widgets.Group}, Resources: []string{widgets.Resource}}},
	} {
		w := calm(t, 2, 3, paced(false, "*"))
		w.edit("checks", func(s *v1alpha1.ShardingConfigSpec) { s.Rollout.Checks = &checks })
		w.workloads[0].push(w, "idle")
		w.run(600)
		require.Contains(t, w.config.Status.Rollout.WaitingFor, lacking)
		require.Equal(t, map[string]string{"canary": "idle", "0": "v1", "1": "v1"}, w.revisions())

		w.promote(func(p *v1alpha1.Promotion) { p.WithoutSamples = []string{"canary"} })
		w.run(600)
		require.Equal(t, map[string]string{"canary": "idle", "0": "idle", "1": "v1"}, w.revisions())
		w.workloads[0].push(w, "busy")
		w.reaches(v1alpha1.RolloutComplete)
	}
}

func TestAPromotionIsForOneRollout(t *testing.T) {
	eachWorkload(t, func(t *testing.T, stateful bool, replicas int) {
		w := calm(t, 2, replicas, paced(stateful, "canary"))
		d := w.workloads[0]
		d.push(w, "v2")
		w.reaches(v1alpha1.RolloutHeld)
		w.promote(func(p *v1alpha1.Promotion) { p.Shards = []string{"0"} })
		w.run(200)
		require.Equal(t, map[string]string{"canary": "v2", "0": "v2", "1": "v1"}, w.revisions())
		d.push(w, "v1")
		w.reaches(v1alpha1.RolloutComplete) // An undo reaches the shard that only the promotion had listed.

		d.push(w, "v2")
		w.reaches(v1alpha1.RolloutHeld)
		require.Equal(t, map[string]string{"canary": "v2", "0": "v1", "1": "v1"}, w.revisions())
		w.promote(func(p *v1alpha1.Promotion) { p.Shards = []string{v1alpha1.AllShards} })
		w.reaches(v1alpha1.RolloutComplete)
		d.push(w, "v3")
		w.reaches(v1alpha1.RolloutHeld)
		require.Equal(t, map[string]string{"canary": "v3", "0": "v2", "1": "v2"}, w.revisions())
	})
}

func TestAnOperatorWithCoordinatedElectionIsLeftUnsharded(t *testing.T) {
	w := newWorld(t, 1)
	w.deploy("op", "v1", 3)
	w.until("it works", func() bool { return w.covered() == allObjects })
	pods := names(w.live())
	w.config, w.candidates, w.dirty = newConfig(3), true, true
	w.run(120)
	require.Equal(t, "CoordinatedElection", w.condition(v1alpha1.ConditionReady).Reason)
	require.Equal(t, pods, names(w.live()))
	require.Equal(t, allObjects, w.covered())
	w.candidates = false
	w.until("it is served", w.served)
}

func TestPausingAndResumingRetriesAHaltedRollout(t *testing.T) {
	w := calm(t, 2, 6, paced(false, "*"))
	w.workloads[0].push(w, "v2")
	w.until("a new pod runs", func() bool {
		return slices.ContainsFunc(w.live(), func(p *simPod) bool { return p.Revision == "v2" && p.Running })
	})
	for _, p := range model.Filter(w.live(), func(p *simPod) bool { return p.Revision == "v2" && p.Running }) {
		p.RestartedAt, w.dirty = w.now, true
	}
	w.reaches(v1alpha1.RolloutHalted)
	for _, paused := range []bool{true, false} {
		w.edit("toggle paused", func(s *v1alpha1.ShardingConfigSpec) { s.Rollout.Paused = paused })
		w.run(2)
	}
	w.reaches(v1alpha1.RolloutComplete)
}

// Through lost pods, dying managers, scaling and resharding, the new revision stays in the listed shards, and reaches
// all of them when they are listed.
func TestSimulatedRollouts(t *testing.T) {
	t.Parallel()
	for _, seed := range seeds(*schedules / 4) {
		w := newWorld(t, seed)
		d := w.deploy("op", "v1", 3+w.rand.IntN(5))
		w.config = newConfig(2)
		paced(w.rand.IntN(2) == 0, "canary")(w)
		if w.rand.IntN(2) == 0 {
			goLive(w)
		}
		w.until("it is served", w.served)
		w.flaky = pick(w, 0, 0.2)
		d.push(w, "v2")

		disturb := func(watch func()) {
			for range 4 {
				for range w.rand.IntN(20) {
					w.run(1)
					watch()
				}
				switch roll := w.rand.IntN(6); {
				case roll < 3:
					w.mishap()
				case roll < 5:
					d.scale(w, w.rand.IntN(10))
				default:
					shards := 1 + w.rand.Int32N(3)
					w.edit(fmt.Sprint(shards, " shards"), func(s *v1alpha1.ShardingConfigSpec) { s.Root.Shards = shards })
				}
			}
		}
		disturb(func() {
			for _, p := range w.live() {
				w.check(p.Revision == "v1" || p.shard == "" || p.shard == "canary", "%s runs the new revision in held shard %q", p.Name, p.shard)
			}
		})
		d.scale(w, max(d.replicas, 4))
		w.until("every shard is served, the held ones by the old revision", func() bool {
			w.retryIfHalted()
			revisions := w.revisions()
			canary := revisions["canary"]
			delete(revisions, "canary")
			return w.served() && canary == "v2" && slices.Equal(slices.Compact(slices.Collect(maps.Values(revisions))), []string{"v1"})
		})
		final := pick(w, "v1", "v2")
		d.push(w, final)
		w.edit("all shards", func(s *v1alpha1.ShardingConfigSpec) { s.Rollout.Shards = []string{"*"} })
		disturb(func() {})
		d.scale(w, max(d.replicas, 4))
		w.until("every shard is served by the last revision", func() bool {
			w.retryIfHalted()
			return w.served() && w.config.Status.Rollout.Phase == v1alpha1.RolloutComplete &&
				slices.Equal(slices.Compact(slices.Collect(maps.Values(w.revisions()))), []string{final})
		})
	}
}

// retryIfHalted does what a person would: a new pod that pauses for long enough rightly halts a rollout.
func (w *world) retryIfHalted() {
	status := w.config.Status
	if status.ObservedGeneration == w.config.Generation && (status.Rollout.Phase == v1alpha1.RolloutHalted || w.config.Spec.Rollout.Paused) {
		w.edit("toggle paused", func(s *v1alpha1.ShardingConfigSpec) { s.Rollout.Paused = !s.Rollout.Paused })
	}
}

func TestHeldRolloutSurvivesScaling(t *testing.T) {
	for _, detour := range []int{6, 1, 0} {
		t.Run(fmt.Sprint("by way of ", detour), func(t *testing.T) {
			eachWorkload(t, func(t *testing.T, stateful bool, replicas int) {
				w := calm(t, 2, replicas, paced(stateful, "canary"))
				d := w.workloads[0]
				d.push(w, "v2")
				w.reaches(v1alpha1.RolloutHeld)
				for _, size := range []int{detour, replicas} {
					d.scale(w, size)
					w.run(90)
				}
				require.True(t, w.served(), w.story())
				require.Equal(t, map[string]string{"canary": "v2", "0": "v1", "1": "v1"}, w.revisions(), w.story())
				require.Equal(t, v1alpha1.RolloutHeld, w.config.Status.Rollout.Phase)

				held := w.outside("canary")
				d.push(w, "v1")
				w.reaches(v1alpha1.RolloutComplete)
				require.Equal(t, held, w.outside("canary"), "an undo must leave the held shards' pods alone\n%s", w.story())
				w.run(60)
				require.True(t, w.served())
				require.Len(t, w.live(), replicas)
			})
		})
	}
}

func TestHoldEndsWhenNoOldReplicaSetIsLeft(t *testing.T) {
	w := calm(t, 2, 3, paced(false, "canary"))
	d := w.workloads[0]
	d.push(w, "v2")
	w.reaches(v1alpha1.RolloutHeld)
	d.scale(w, 0)
	w.run(10)
	d.sets = d.sets[1:]
	d.scale(w, 3)
	w.until("it is served", w.served)
	require.True(t, slices.ContainsFunc(w.events, func(e model.Event) bool { return e.Reason == "HoldEnded" && e.Warning }))
}

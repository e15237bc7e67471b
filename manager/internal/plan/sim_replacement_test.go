package plan

import (
	"fmt"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"ctrlmesh.dev/ctrlmesh/api/v1alpha1"
)

// These tests disturb the step in which a Deployment replaces an old pod with a new one.

// untilAdmitted runs until a pod of revision v2 has just been admitted to a shard, and returns it.
func (w *world) untilAdmitted(shard string) *simPod {
	w.t.Helper()
	admitted := func(p *simPod) bool { return p.Revision == "v2" && p.GateOpen }
	w.until("a new pod is admitted", func() bool { return slices.ContainsFunc(w.podsIn(shard), admitted) })
	pods := w.podsIn(shard)
	return pods[slices.IndexFunc(pods, admitted)]
}

func (p *simPod) crashNow(w *world) {
	p.crashing, p.Running, p.ContainersReady, p.Ready = true, false, false, false
	w.note("%s crashes", p.Name)
}

func eachReplacement(t *testing.T, test func(t *testing.T, w *world, shard string)) {
	for _, shard := range []string{"canary", "0"} {
		for _, replicas := range []int{3, 7, 9} {
			for _, budget := range []bool{false, true} {
				t.Run(fmt.Sprintf("%s/replicas=%d/budget=%t", shard, replicas, budget), func(t *testing.T) {
					w := calm(t, 2, replicas, paced(false, "*"))
					if budget {
						w.minReady = replicas
					}
					test(t, w, shard)
				})
			}
		}
	}
}

func TestOldPodIsReadyAgainWhenItsReplacementCrashes(t *testing.T) {
	eachReplacement(t, func(t *testing.T, w *world, shard string) {
		d := w.workloads[0]
		d.push(w, "v2")
		replacement := w.untilAdmitted(shard)
		before := names(w.podsIn(shard))
		replacement.crashNow(w)
		w.reaches(v1alpha1.RolloutHalted)
		w.run(30)
		require.Equal(t, d.replicas, w.ready(), w.story())

		// A pod in a crash loop is ready now and then.
		replacement.crashing = false
		w.run(30)
		require.Equal(t, before, names(w.podsIn(shard)), w.story())
	})
}

func TestRevisionChangesInTheMiddleOfAReplacement(t *testing.T) {
	for _, next := range []string{"v1", "v3"} {
		for _, crashes := range []bool{false, true} {
			t.Run(fmt.Sprintf("%s/crashes=%t", next, crashes), func(t *testing.T) {
				eachReplacement(t, func(t *testing.T, w *world, shard string) {
					d := w.workloads[0]
					held := names(w.podsIn("1"))
					d.push(w, "v2")
					if replacement := w.untilAdmitted(shard); crashes {
						replacement.crashNow(w)
					}
					d.push(w, next)
					w.until("the shard runs the next revision", func() bool { return w.revisions()[shard] == next })
					require.Equal(t, held, names(w.podsIn("1")), w.story())
					w.reaches(v1alpha1.RolloutComplete)
					w.run(30)
					require.Equal(t, map[string]string{"canary": next, "0": next, "1": next}, w.revisions())
					require.Equal(t, d.replicas, w.ready(), w.story())
					require.True(t, w.served(), w.story())
				})
			})
		}
	}
}

func TestCrashLoopsInLaterShardsDoNotBlockTheFix(t *testing.T) {
	for _, broken := range [][]string{{"1"}, {"0", "1"}, {"canary", "0", "1"}} {
		for _, replicas := range []int{3, 7, 9} {
			t.Run(fmt.Sprintf("%v/replicas=%d", broken, replicas), func(t *testing.T) {
				w := calm(t, 2, replicas, paced(false, "*"))
				for _, shard := range broken {
					for _, p := range w.podsIn(shard) {
						p.crashNow(w)
					}
				}
				w.workloads[0].push(w, "v2")
				w.until("the canary is updated", func() bool { return w.revisions()["canary"] == "v2" })
				require.Equal(t, map[string]string{"canary": "v2", "0": "v1", "1": "v1"}, w.revisions(), w.story())
				w.reaches(v1alpha1.RolloutComplete)
				w.until("it is served", w.served)
			})
		}
	}
}

func TestStatusSaysHowToPassACrashLoopThatABudgetCannotSpare(t *testing.T) {
	w := calm(t, 2, 3, paced(false, "*"))
	w.minReady = 2
	w.podsIn("1")[0].crashNow(w)
	w.workloads[0].push(w, "v2")
	w.run(60)
	require.Contains(t, w.config.Status.Rollout.Message, `list only shard "1" in spec.rollout.shards`)

	w.edit("the broken shard first", func(s *v1alpha1.ShardingConfigSpec) { s.Rollout.Shards = []string{"1"} })
	w.reaches(v1alpha1.RolloutHeld)
	require.Equal(t, "v2", w.revisions()["1"], w.story())
	w.edit("all shards", func(s *v1alpha1.ShardingConfigSpec) { s.Rollout.Shards = []string{"*"} })
	w.reaches(v1alpha1.RolloutComplete)
}

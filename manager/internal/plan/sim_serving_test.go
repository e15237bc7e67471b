package plan

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"ctrlmesh.dev/ctrlmesh/api/v1alpha1"
)

const webhookPort = 9443

// passesOnTo returns the serving pod that a pod's sidecar would get through to, or nil.
func (p *simPod) passesOnTo(w *world) *simPod {
	if len(p.ServingPorts) == 0 || p.applied == nil || p.applied.Configs["op"] == nil || p.applied.Configs["op"].Serving == nil {
		return nil
	}
	for _, listed := range p.applied.Configs["op"].Serving.Pods {
		for _, other := range w.live() {
			if other != p && other.RelayAddress == listed.Address && other.UID == listed.UID && other.Running {
				return other
			}
		}
	}
	return nil
}

// misanswered names a pod behind the Service that would refuse a call, or answer it from a partial cache.
func (w *world) misanswered() string {
	for _, p := range w.live() {
		if p.Ready && p.sharded() && !p.serving && (p.passesOnTo(w) == nil || w.blocked) {
			return p.Name
		}
	}
	return ""
}

// answersUntil has every call answered rightly on the way.
func (w *world) answersUntil(what string, done func() bool) {
	w.t.Helper()
	w.until(what, func() bool {
		w.check(w.misanswered() == "" && w.ready() > 0, "pod %q fails a call before %s", w.misanswered(), what)
		return done()
	})
}

func withWebhook(w *world) { w.webhook, w.service = true, true }

func servingPods(n int32) func(*world) {
	return func(w *world) { withWebhook(w); w.config.Spec.Serving = &v1alpha1.Serving{Pods: &n} }
}

func TestCallsAreAnsweredThroughEveryChange(t *testing.T) {
	eachPolicy(t, func(t *testing.T, policy func(*world)) {
		w := calm(t, 3, 7, func(w *world) { policy(w); withWebhook(w) })
		require.Equal(t, "3/3", w.config.Status.Served)
		require.Len(t, w.podsIn("serving"), 1)
		first := w.podsIn("serving")[0]
		w.edit("4 shards, by name", func(s *v1alpha1.ShardingConfigSpec) { s.Root.Shards, s.Resources[0].ShardBy = 4, v1alpha1.ShardByName })
		w.answersUntil("it is resharded", w.served)
		w.podsIn("3")[0].kill(w)
		w.answersUntil("the lost pod is replaced", func() bool { return w.served() && w.ready() == 7 })
		require.Equal(t, []*simPod{first}, w.podsIn("serving"))

		w.workloads[0].push(w, "v2")
		w.answersUntil("it is updated", func() bool {
			return w.served() && !slices.ContainsFunc(w.live(), func(p *simPod) bool { return p.Revision == "v1" })
		})
		w.edit("another port", func(s *v1alpha1.ShardingConfigSpec) { s.Serving = &v1alpha1.Serving{Ports: []int32{9000, webhookPort}} })
		w.answersUntil("it is passed on too", w.served)
		require.Len(t, w.podsIn("0")[0].ServingPorts, 2)
		w.edit("2 serving pods", func(s *v1alpha1.ShardingConfigSpec) { s.Serving = &v1alpha1.Serving{Pods: new(int32(2))} })
		w.answersUntil("there are two", w.served)
		w.podsIn("serving")[0].kill(w)
		w.answersUntil("there are two again", func() bool { return w.served() && len(w.podsIn("serving")) == 2 })

		w.config.DeletionTimestamp, w.dirty = &metav1.Time{Time: w.now}, true
		w.until("it is switched off", func() bool {
			inShards := slices.ContainsFunc(w.live(), func(p *simPod) bool { return p.sharded() && !p.serving })
			w.check(!inShards || len(w.podsIn("serving")) > 0, "the serving pods have gone first")
			return w.config == nil && !slices.ContainsFunc(w.live(), (*simPod).sharded)
		})
		require.False(t, slices.ContainsFunc(w.live(), func(p *simPod) bool { return len(p.ServingPorts) > 0 }))
	})
}

func TestServingPodsHaveTheLastTurn(t *testing.T) {
	for stateful, pods := range map[bool]int32{false: 1, true: 2} {
		w := calm(t, 2, 6, func(w *world) { paced(stateful, "1", "canary", "0")(w); servingPods(pods)(w) })
		w.edit("checks", func(s *v1alpha1.ShardingConfigSpec) {
			s.Rollout.Checks = &v1alpha1.RolloutChecks{MaxFailedPercent: new(int32(5))}
		})
		w.events = nil
		w.workloads[0].push(w, "v2")
		w.answersUntil("it is complete", func() bool {
			r := w.config.Status.Rollout
			return r.Phase == v1alpha1.RolloutComplete && r.Revision == "v2"
		})
		require.Len(t, w.events, 4)
		require.Equal(t, `Shard "serving" runs revision v2`, w.events[3].Message)

		w.edit("serving first", func(s *v1alpha1.ShardingConfigSpec) { s.Rollout.Shards = []string{"serving"} })
		w.workloads[0].push(w, "v3")
		w.reaches(v1alpha1.RolloutHeld)
		require.Equal(t, map[string]string{"canary": "v2", "0": "v2", "1": "v2", "serving": "v3"}, w.revisions())
	}
}

func TestAStoredConfigKeepsItsLayoutUntilItHasAPodToSpare(t *testing.T) {
	for podsPerShard, replicas := range map[int32]int{0: 3, 2: 6} {
		w := calm(t, 3, replicas, func(w *world) {
			if podsPerShard > 0 {
				w.config.Spec.Root = v1alpha1.Root{PodsPerShard: podsPerShard}
			}
		})
		before := w.ledger
		w.webhook, w.dirty = true, true
		w.run(600)
		require.Equal(t, before, w.ledger)
		require.True(t, w.served())
		require.Equal(t, "NoServingPod", w.condition(v1alpha1.ConditionWorking).Reason)
		require.Contains(t, w.condition(v1alpha1.ConditionWorking).Message, "Scale the operator up by 1.")
		require.NotEmpty(t, w.misanswered())

		w.workloads[0].scale(w, replicas+1)
		w.until("every call is answered", func() bool {
			w.check(w.ready() >= replicas, "only %d pods are ready", w.ready())
			return w.served() && w.condition(v1alpha1.ConditionWorking).Status == metav1.ConditionTrue
		})
		require.Empty(t, w.misanswered())
		require.Equal(t, "3/3", w.config.Status.Served)
	}
}

func TestOldSidecarsGetNoServingPod(t *testing.T) {
	w := calm(t, 2, 4, func(w *world) { w.workloads[0].push(w, "released") })
	before := w.ledger
	w.webhook, w.dirty = true, true
	w.run(60)
	require.Equal(t, before, w.ledger)
	require.Contains(t, w.condition(v1alpha1.ConditionWorking).Message, "newer sidecar")
}

func TestPodsThatCannotReachAServingPodStayOutOfTheService(t *testing.T) {
	w := newWorld(t, 0)
	w.deploy("op", "v1", 3)
	w.config, w.webhook, w.blocked = newConfig(2), true, true
	w.run(120)
	require.Equal(t, "ServingUnreachable", w.condition(v1alpha1.ConditionWorking).Reason)
	require.Equal(t, 1, w.ready())
	require.Equal(t, allObjects, w.covered())
}

// Whatever happens, a serving pod sees everything and writes nothing; and once things calm down, every call is answered.
func TestSimulatedServing(t *testing.T) {
	t.Parallel()
	for _, seed := range seeds(*schedules / 4) {
		w, disturb := turmoil(t, seed)
		if w.lockless() {
			continue
		}
		w.webhook = pick(w, true, false)
		for range 6 {
			w.run(w.rand.IntN(12))
			if disturb(); w.config != nil && w.rand.IntN(3) == 0 {
				pods := pick(w, nil, &v1alpha1.Serving{Pods: new(w.rand.Int32N(3))})
				w.edit("serving", func(s *v1alpha1.ShardingConfigSpec) { s.Serving = pods })
			}
		}
		w.webhook, w.minReady, w.dirty = true, 0, true
		if w.config == nil || w.config.DeletionTimestamp != nil {
			w.until("the config goes", func() bool { return w.config == nil && !slices.ContainsFunc(w.live(), (*simPod).sharded) })
			continue
		}
		w.edit("two serving pods", func(s *v1alpha1.ShardingConfigSpec) { s.Serving = &v1alpha1.Serving{Pods: new(int32(2))} })
		w.workloads[0].push(w, "v1")
		w.workloads[0].scale(w, 9)
		w.until("every object is served and every call answered", func() bool {
			return w.served() && len(w.podsIn("serving")) == 2 && w.ready() == 9 && w.misanswered() == ""
		})
	}
}

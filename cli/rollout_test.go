package cli_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"ctrlmesh.dev/ctrlmesh/api/v1alpha1"
)

func (f *fixture) rollingConfig() *v1alpha1.ShardingConfig {
	config := f.config("widget")
	config.Spec.Root.Canary = &v1alpha1.Canary{Percent: 5}
	config.Spec.Limits = []v1alpha1.DedicatedShard{{Name: "big", Namespaces: []v1alpha1.NamespacePattern{"acme"}}}
	config.Spec.Rollout = &v1alpha1.Rollout{Shards: []string{"1"}}
	f.create(config)
	return config
}

func (f *fixture) setPhase(config *v1alpha1.ShardingConfig, phase v1alpha1.RolloutPhase) {
	f.setStatus(config, fmt.Sprintf(`{"observedGeneration":%d,"rollout":{"phase":%q,"revision":"new","message":"because"},
		"shards":[{"name":"1","phase":"Soaking","revision":"new","leader":"a","pods":["a","b"]}]}`, read(f, config).Generation, phase))
}

func TestPromote(t *testing.T) {
	f := newFixture(t)
	config := f.rollingConfig()
	began := time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC)
	report := func(revision, waitingFor, first string) {
		f.setStatus(config, fmt.Sprintf(`{"observedGeneration":1,"rollout":{"phase":"Progressing","revision":%q,"startedAt":%q,"waitingFor":%q},"shards":[
			{"name":"1","phase":%q},{"name":"canary","phase":"Held"},{"name":"0","phase":"Held"}]}`, revision, began.Format(time.RFC3339), waitingFor, first))
	}
	promotion := func(revision string) v1alpha1.Promotion { return read(f, config).PromotionOf(revision, began) }

	report("new", "", "Updated")
	for _, want := range [][]string{{"canary"}, {"canary", "0"}, {"canary", "0"}} {
		f.ok(f.run("rollout", "promote"))
		assert.Equal(t, want, promotion("new").Shards)
	}
	f.ok(f.run("rollout", "promote", "widget", "--all"))
	assert.Equal(t, []string{"canary", "0", "*"}, promotion("new").Shards)
	assert.Empty(t, promotion("next").Shards, "a promotion is for one revision")

	report("next", "a write", "Soaking")
	assert.Contains(t, f.ok(f.run("rollout", "promote")), `past shard "1" without a sample`)
	assert.Equal(t, []string{"canary"}, promotion("next").Shards)
	assert.Equal(t, []string{"1"}, promotion("next").WithoutSamples)
	assert.EqualValues(t, 1, read(f, config).Generation, "a promotion edits no spec")

	f.setPhase(config, v1alpha1.RolloutHalted)
	f.fails(f.run("rollout", "promote"), "halted: because")
}

func TestPauseAndResume(t *testing.T) {
	f := newFixture(t)
	config := f.rollingConfig()
	paused := func() bool { return read(f, config).Spec.Rollout.Paused }
	assert.Contains(t, f.ok(f.run("rollout", "resume")), "neither paused nor halted")
	f.ok(f.run("rollout", "pause"))
	assert.True(t, paused())
	f.ok(f.run("rollout", "resume"))
	assert.False(t, paused())

	f.setPhase(config, v1alpha1.RolloutHalted)
	f.fails(f.run("rollout", "resume", "--timeout=1ms"), "left paused")
	assert.True(t, paused(), "it was unpaused before the manager had seen the pause")
	done := f.background("rollout", "resume")
	f.setPhase(config, v1alpha1.RolloutHalted)
	assert.Contains(t, f.ok(<-done), "tried again")
	assert.False(t, paused())
}

func TestRolloutStatus(t *testing.T) {
	f := newFixture(t)
	config := f.rollingConfig()
	f.fails(f.run("rollout", "status", "--watch", "--timeout=1ms"), "has not seen the latest spec")
	f.setPhase(config, v1alpha1.RolloutProgressing)
	assert.Contains(t, f.ok(f.run("rollout", "status")), "1 Soaking new a 2")
	assert.Equal(t, "Progressing", decode[struct{ Phase string }](f, f.run("rollout", "status", "-o", "json")).Phase)
	f.fails(f.run("rollout", "status", "--watch", "--timeout=1ms"), "is Progressing")

	done := f.background("rollout", "status", "--watch")
	f.setPhase(config, v1alpha1.RolloutHeld)
	assert.Contains(t, f.ok(<-done), "Held: because")
	f.setPhase(config, v1alpha1.RolloutHalted)
	f.fails(f.run("rollout", "status", "--watch"), "halted: because")

	f.setPhase(config, v1alpha1.RolloutComplete)
	deployment := f.deployment("widget")
	f.create(deployment)
	f.setStatus(deployment, `{"observedGeneration":1,"replicas":2,"updatedReplicas":1}`)
	f.fails(f.run("rollout", "status", "--watch", "--timeout=1ms"), "has a change that has not been rolled out")
	f.setStatus(deployment, `{"updatedReplicas":2}`)
	f.ok(f.run("rollout", "status", "--watch"))

	// The revision in the status turns out to be an earlier one of the Deployment's.
	f.create(&appsv1.ReplicaSet{
		ObjectMeta: metav1.ObjectMeta{Namespace: deployment.Namespace, Name: "widget-new", Annotations: map[string]string{"deployment.kubernetes.io/revision": "1"}},
		Spec:       appsv1.ReplicaSetSpec{Selector: deployment.Spec.Selector, Template: deployment.Spec.Template},
	})
	for _, phase := range []v1alpha1.RolloutPhase{v1alpha1.RolloutHeld, v1alpha1.RolloutHalted} {
		f.setPhase(config, phase)
		f.fails(f.run("rollout", "status", "--watch", "--timeout=1ms"), "has a change that the manager has not seen")
	}
}

func TestRolloutNeedsOneConfigWithARollout(t *testing.T) {
	f := newFixture(t)
	f.fails(f.run("rollout", "pause"), "has no ShardingConfig")
	f.create(f.config("a"), f.config("b"))
	f.fails(f.run("rollout", "pause"), "name one of a, b")
	f.fails(f.run("rollout", "pause", "a"), "has no spec.rollout")
	f.fails(f.run("rollout", "pause", "c"), `"c" not found`)
	f.fails(f.run("rollout", "pause", "../b"), "invalid resource name")
}

func TestBreakerReset(t *testing.T) {
	f := newFixture(t)
	breaker := f.breaker("guard")
	f.create(breaker)
	token := func() string { return read(f, breaker).Annotations[v1alpha1.ResetAnnotation] }
	f.fails(f.run("breaker", "reset", "nothing"), "not found")
	f.fails(f.run("breaker", "reset", "guard", "--timeout=1ms"), "the reset is stored")
	first := token()
	require.NotEmpty(t, first)

	done := f.background("breaker", "reset", "guard")
	require.Eventually(t, func() bool { return token() != first }, patience, tick)
	f.setStatus(breaker, fmt.Sprintf(`{"observedReset":%q}`, token()))
	assert.Contains(t, f.ok(<-done), "is reset")
}

package holds

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestWavesEnd(t *testing.T) {
	start, owner := time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC), Owner{Name: "db"}
	for name, test := range map[string]struct {
		pods  map[string]int
		later time.Duration
		ends  bool
	}{
		"nothing held for the timeout":   {map[string]int{"op/2": 0}, 2 * time.Hour, true},
		"nothing held, but not for long": {map[string]int{"op/2": 0}, time.Minute, false},
		"still holding":                  {map[string]int{"op/2": 1}, 2 * time.Hour, false},
		"a new revision":                 {map[string]int{"op/3": 0}, 0, true},
		"a new revision in one shard":    {map[string]int{"op/2": 0, "op/3": 0}, 0, false},
		"the pod is being replaced":      {map[string]int{"other/1": 0}, time.Minute, false},
	} {
		rule, policy := &Rule{}, Policy{Concurrent: 1, Manual: true, Timeout: time.Hour}
		rule.Exempt("op/2", owner)
		for _, now := range []time.Time{start, start.Add(test.later)} {
			rule.Step(Facts{Policy: policy, Now: now, Held: test.pods, Approved: func(string) ([]string, bool) { return nil, false }})
		}
		assert.Equal(t, test.ends, rule.Judge(policy, "op/2", owner) != Go, name)
		assert.Equal(t, NeedsApproval, rule.Judge(policy, "op/3", owner), name)
	}
}

func TestAResetFreesOnlyStuckPlaces(t *testing.T) {
	now := time.Now()
	rule := &Rule{}
	facts := Facts{
		Policy: Policy{Concurrent: 2, Timeout: time.Minute}, Now: now,
		Approved: func(string) ([]string, bool) { return nil, false }, Unfinished: func(*Place) string { return "not ready" },
	}
	rule.Begin("op/2", Owner{Name: "early"}, Operands{})
	rule.Step(facts)
	facts.Now = now.Add(2 * time.Minute)
	rule.Begin("op/2", Owner{Name: "late"}, Operands{})
	rule.Step(facts)
	facts.Round = "reset"
	rule.Step(facts)
	require.Len(t, rule.Places, 1)
	require.Equal(t, "late", rule.Places[0].Owner.Name)
	require.Equal(t, Go, rule.Judge(facts.Policy, "op/2", Owner{Name: "early"}))
}

func TestTheLargestStateFitsInALease(t *testing.T) {
	rule, name := &Rule{}, strings.Repeat("n", 57)
	for i := range 12_000 {
		owner := Owner{"RabbitmqCluster.rabbitmq.com", name, fmt.Sprint(name, i)}
		rule.Begin("rabbitmq-cluster-operator/5d8f7c9b6d", owner, Operands{In: name, Parents: []string{strings.Repeat("u", 36), strings.Repeat("v", 36)}})
		if i < MaxApproved {
			rule.Waves["rabbitmq-cluster-operator/5d8f7c9b6d"].Approved = append(rule.Waves["rabbitmq-cluster-operator/5d8f7c9b6d"].Approved, DigestOf(owner.String()))
		}
	}
	for _, place := range rule.Places {
		place.Since, place.WaitingFor = time.Now(), "StatefulSet "+name+" has 2 of 3 pods updated, and 2 ready"
	}
	require.Less(t, len(State{"restarts": rule}.Encode()), 230<<10)
}

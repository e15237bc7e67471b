package handover

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"ctrlmesh.dev/ctrlmesh/api/v1alpha1"
	"ctrlmesh.dev/ctrlmesh/internal/election"
	"ctrlmesh.dev/ctrlmesh/internal/ledger"
	"ctrlmesh.dev/ctrlmesh/internal/ownership"
	"ctrlmesh.dev/ctrlmesh/internal/shardspec"
	"ctrlmesh.dev/ctrlmesh/manager/internal/plan/model"
)

// bench runs this package's steps alone. The test plays placement, the proxies and the apiserver.
type bench struct {
	model.Snapshot
	config *v1alpha1.ShardingConfig
	now    time.Time
}

func newBench(pods int) *bench {
	b := &bench{now: time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC), config: &v1alpha1.ShardingConfig{
		ObjectMeta: metav1.ObjectMeta{Namespace: "ops", Name: "op"},
		Spec: v1alpha1.ShardingConfigSpec{
			Selector:       metav1.LabelSelector{MatchLabels: map[string]string{"app": "op"}},
			LeaderElection: v1alpha1.LeaderElection{Type: v1alpha1.LockLease, Name: "leader"},
			Resources:      []v1alpha1.ShardedResources{{APIGroups: []string{""}, Resources: []string{"secrets"}}},
			Root:           v1alpha1.Root{Shards: 1}, HandoverPolicy: v1alpha1.HandoverLive,
		},
	}}
	b.Snapshot = model.Snapshot{Namespace: "ops", Configs: []model.Config{{ShardingConfig: b.config}}, Acks: map[string]*ledger.Ack{}, Holders: map[election.Lock]string{}}
	for i := range pods {
		b.Pods = append(b.Pods, model.PodInfo{UID: fmt.Sprint(i), Name: fmt.Sprint(i), Meshed: true, Replaceable: true, Labels: b.config.Spec.Selector.MatchLabels})
	}
	return b
}

func (b *bench) pass(place func(*model.Operator)) {
	b.now = b.now.Add(time.Second)
	n := model.NewNamespace(&b.Snapshot, b.now)
	ExpireGrants(n)
	ChooseConfigs(n)
	if n.Shards(b.Configs[0]) {
		o := model.NewOperator(n, b.Configs[0])
		if place != nil {
			place(o)
		}
		HoldLocks(o)
		Grant(o)
	}
	SwitchOff(n)
	for _, hold := range n.Plan.Take {
		if holder := b.Holders[hold.Lock]; holder == "" || Holds(n, "op", hold.Lock) {
			b.Holders[hold.Lock] = hold.Holder
		}
	}
	for _, hold := range n.Plan.Release {
		delete(b.Holders, hold.Lock)
	}
}

func (b *bench) acknowledge(uid string) {
	b.Acks[uid] = &ledger.Ack{Epoch: b.Ledger.Pods[uid].Epoch, Config: "op"}
}

func (b *bench) granted(uid string) bool { return len(b.Ledger.Pods[uid].Grant) > 0 }

func (b *bench) reshard(o *model.Operator, shards int) {
	b.config.Spec.Root.Shards = int32(shards)
	o.Record.Layout = o.NS.Store(o.Layout(shards, o.Current()))
}

// serving returns a bench in which pod "0" has all of shard "0", and the next pass would give half of that to pod "1".
func serving(t *testing.T) (b *bench, split func(*model.Operator)) {
	b = newBench(2)
	b.pass(func(o *model.Operator) { Assign(o, o.Pods[0], "0") })
	require.False(t, b.granted("0"), "the original lock is not held yet")
	b.pass(nil)
	require.True(t, b.granted("0"))
	b.acknowledge("0")
	return b, func(o *model.Operator) {
		b.reshard(o, 2)
		Assign(o, o.NS.Member("1"), "1")
	}
}

func TestAGrantWaitsUntilTheOldOwnerHasDrained(t *testing.T) {
	b, split := serving(t)
	b.pass(split)
	require.False(t, b.granted("1"))
	b.acknowledge("0")
	b.Acks["0"].Draining = true
	b.pass(nil)
	require.False(t, b.granted("1"))
	b.acknowledge("0")
	b.pass(nil)
	require.True(t, b.granted("1"))
}

func TestAPodThatVanishesCountsAsAWriterUntilItsTokenIsDead(t *testing.T) {
	b, split := serving(t)
	b.Pods = b.Pods[1:]
	b.pass(split)
	vanished := b.now
	for !b.granted("1") && b.now.Sub(vanished) < time.Hour {
		b.pass(nil)
	}
	require.Equal(t, 72*time.Second, b.now.Sub(vanished))
}

func TestAnotherHolderOfTheOriginalLockEndsAllGrants(t *testing.T) {
	b, _ := serving(t)
	b.Holders[shardspec.LockOf(b.config)] = "an unmeshed pod"
	b.pass(nil)
	require.False(t, b.granted("0"))
}

func TestTheOriginalLockIsReleasedOnlyWhenNoShardWrites(t *testing.T) {
	b, _ := serving(t)
	b.config.DeletionTimestamp = &metav1.Time{Time: b.now}
	for range 3 {
		b.pass(nil)
	}
	require.False(t, b.granted("0"))
	require.NotEmpty(t, b.Holders)
	b.acknowledge("0")
	b.pass(nil)
	require.Empty(t, b.Holders)
}

// Placement may change the layout and move pods as it likes, and proxies may be any number of epochs behind.
func TestNoPlacementGivesASlotToTwoShards(t *testing.T) {
	handovers := 0
	for seed := range uint64(200) {
		random, b := rand.New(rand.NewPCG(seed, 0)), newBench(4)
		inForce, writer := map[string]ledger.Pod{}, map[uint8]string{}
		for range 60 {
			b.pass(func(o *model.Operator) {
				switch m := o.Pods[random.IntN(len(o.Pods))]; {
				case random.IntN(6) == 0:
					b.reshard(o, 1+random.IntN(3))
				case m.Shard == "" || m.Is(model.Drained):
					Assign(o, m, fmt.Sprint(random.IntN(3)))
				case random.IntN(4) == 0:
					m.Drain()
				}
			})
			if uid := fmt.Sprint(random.IntN(4)); random.IntN(3) > 0 {
				inForce[uid] = *b.Ledger.Pods[uid]
				b.acknowledge(uid)
			}
			writing := map[uint8]string{}
			for _, entry := range inForce {
				for _, slot := range b.slotsOf(entry) {
					require.Equal(t, cmp.Or(writing[slot], entry.Shard), entry.Shard, "seed %d, slot %d", seed, slot)
					if writing[slot] = entry.Shard; writer[slot] != "" && writer[slot] != entry.Shard {
						handovers++
					}
					writer[slot] = entry.Shard
				}
			}
		}
	}
	require.Greater(t, handovers, 10_000, "too few slots changed hands to prove anything")
}

// slotsOf returns those that the entry's shard has in every layout of its grant.
func (b *bench) slotsOf(entry ledger.Pod) (slots []uint8) {
	for i, id := range entry.Grant {
		has := ptr.Deref(b.Ledger.Layouts[id].Shard(entry.Shard), ownership.Shard{}).Slots
		if i == 0 {
			slots = has
		}
		slots = model.Filter(slots, func(slot uint8) bool { return slices.Contains(has, slot) })
	}
	return slots
}

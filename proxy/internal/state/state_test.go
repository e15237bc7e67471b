package state

import (
	"context"
	"math/rand/v2"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	apirequest "k8s.io/apiserver/pkg/endpoints/request"

	"ctrlmesh.dev/ctrlmesh/internal/rules"
	"ctrlmesh.dev/ctrlmesh/proxy/internal/request"
)

type fixture struct {
	*State
	time  time.Time
	epoch int64
}

func newFixture() *fixture {
	f := &fixture{time: time.Unix(1e9, 0)}
	f.State = New(func() time.Time { return f.time })
	return f
}

// assign applies an entry in which shard "0" owns the given namespaces, and returns it resolved.
func (f *fixture) assign(lock rules.LockKind, granted bool, namespaces ...string) *rules.Access {
	layout := &rules.Layout{Lock: rules.Lock{Kind: lock}, Resources: []rules.Resource{{Resource: "secrets"}}, Shards: []rules.Shard{{Name: "0", Namespaces: namespaces}}}
	f.epoch++
	entry := &rules.Pod{Epoch: f.epoch, Config: "op", Shard: "0", View: "l"}
	if granted {
		entry.Grant = []string{"l"}
	}
	doc := &rules.Rules{Pods: map[string]*rules.Pod{"uid": entry}, Layouts: map[string]*rules.Layout{"l": layout}}
	f.Apply(doc, "uid")
	return doc.Access(entry)
}

func secretIn(namespace string) Target {
	return Target{Resource: "secrets", Namespace: namespace, Name: "a"}
}

// The one-writer promise rests on this: Draining is set exactly while a forbidden write may land.
func TestDrainingIsExact(t *testing.T) {
	type sent struct {
		write     *Write
		namespace string
		quietAt   time.Time
	}
	for seed := range uint64(200) {
		random, f := rand.New(rand.NewPCG(seed, 0)), newFixture()
		namespace := func() string { return strconv.Itoa(random.IntN(3)) }
		access := f.assign(rules.NoLock, true, "0")
		var writes []*sent
		for range 100 {
			switch random.IntN(5) {
			case 0:
				access = f.assign(rules.NoLock, random.IntN(4) > 0, namespace(), namespace())
			case 1:
				target := secretIn(namespace())
				write, verdict := f.BeginWrite(target)
				require.Equal(t, access.MayWrite("", "secrets", target.Namespace, "a"), verdict == Allowed, "seed %d", seed)
				if write != nil {
					writes = append(writes, &sent{write: write, namespace: target.Namespace})
				}
			case 2:
				f.time = f.time.Add(time.Duration(random.IntN(40)) * time.Second)
			default:
				if len(writes) == 0 {
					continue
				}
				if w := writes[random.IntN(len(writes))]; w.quietAt.IsZero() {
					inDoubt := random.IntN(3) == 0
					if w.quietAt = f.time; inDoubt {
						w.quietAt = f.time.Add(rules.WriteTimeout)
					}
					w.write.End(inDoubt)
				}
			}
			want := false
			for _, w := range writes {
				want = want || (w.quietAt.IsZero() || f.time.Before(w.quietAt)) && !access.MayWrite("", "secrets", w.namespace, "a")
			}
			require.Equal(t, want, f.Report().Ack.Draining, "seed %d", seed)
		}
	}
}

func TestRestartAfterACrash(t *testing.T) {
	f := newFixture()
	f.Resume(rules.Ack{Epoch: 1, Config: "op"})
	assert.Equal(t, rules.Ack{Epoch: 1, Config: "op"}, f.Report().Ack, "the manager must not forget who may be writing")
	f.assign(rules.NoLock, true, "a")
	assert.False(t, f.Report().Ack.Draining, "the entry is the one under which the last proxy wrote")

	f.assign(rules.NoLock, false, "a")
	report := f.Report()
	assert.True(t, report.Ack.Draining)
	assert.Equal(t, f.time.Add(rules.WriteTimeout), report.Recheck)
	f.time = report.Recheck
	assert.False(t, f.Report().Ack.Draining)
}

func TestUnshardedPodIsNotQuietSoonAfterACrash(t *testing.T) {
	for _, waiting := range []bool{false, true} {
		f := newFixture()
		f.Resume(rules.Ack{Epoch: 1, Unsharded: !waiting})
		f.Apply(&rules.Rules{Pods: map[string]*rules.Pod{"uid": {Epoch: 1, Wait: waiting}}}, "uid")
		assert.False(t, f.Report().Ack.Draining)
		f.Close()
		assert.Equal(t, !waiting, f.Report().Ack.Draining)
	}
}

func TestRevocationWithoutAViewServesNothing(t *testing.T) {
	f := newFixture()
	f.Apply(&rules.Rules{Pods: map[string]*rules.Pod{"uid": {Epoch: 4, Config: "op"}}}, "uid")
	report := f.Report()
	assert.False(t, report.Servable)
	assert.EqualValues(t, 4, report.Ack.Epoch)
}

func TestShardedPodNeverPassesEverything(t *testing.T) {
	f := newFixture()
	f.assign(rules.NoLock, true, "a")
	f.Apply(&rules.Rules{Pods: map[string]*rules.Pod{"uid": {Epoch: 9}}}, "uid")
	_, verdict := f.BeginWrite(secretIn("a"))
	assert.Equal(t, Ungranted, verdict)
}

func TestLeadershipRunsFromTheSending(t *testing.T) {
	f := newFixture()
	f.assign(rules.LeaseLock, true, "a")
	slowRead, election := f.Election(f.Snapshot()), f.Election(f.Snapshot())
	f.time = f.time.Add(10 * time.Second)
	election.Won("me", 15*time.Second)
	slowRead.Saw("the previous holder")
	assert.True(t, f.Leading())

	f.time = f.time.Add(5 * time.Second)
	_, verdict := f.BeginWrite(secretIn("a"))
	assert.Equal(t, Standby, verdict)

	election = f.Election(f.Snapshot())
	f.assign(rules.ConfigMapLock, true, "a")
	election.Won("me", time.Hour)
	assert.False(t, f.Leading(), "it won a lock that is no longer the pod's")
}

func TestReadsWaitForAFloorFromAfterTheChange(t *testing.T) {
	f := newFixture()
	list := &request.Info{RequestInfo: apirequest.RequestInfo{Resource: "secrets"}}
	f.assign(rules.NoLock, true, "a")
	f.Report().Stored(10)
	old := f.BeginRead(t.Context(), list)
	assert.Zero(t, old.Floor)
	assert.Nil(t, f.Report().Stored)

	f.assign(rules.NoLock, true, "b")
	require.ErrorIs(t, context.Cause(old.Context), request.ErrExpired)
	earlier := f.Report()
	f.assign(rules.NoLock, true, "c")
	earlier.Stored(20)
	floor := make(chan uint64)
	go func() { floor <- f.BeginRead(t.Context(), list).Floor }()
	f.Report().Stored(30)
	assert.EqualValues(t, 30, <-floor)
}

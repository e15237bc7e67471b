package state

import (
	"math/rand/v2"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"ctrlmesh.dev/ctrlmesh/internal/election"
	"ctrlmesh.dev/ctrlmesh/internal/ledger"
	"ctrlmesh.dev/ctrlmesh/internal/ownership"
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
func (f *fixture) assign(lock election.Kind, granted bool, namespaces ...string) *ledger.Access {
	layout := &ownership.Layout{Lock: election.Lock{Kind: lock}, Resources: []ownership.Resource{{Resource: "secrets"}}, Shards: []ownership.Shard{{Name: "0", Namespaces: namespaces}}}
	f.epoch++
	entry := &ledger.Pod{Epoch: f.epoch, Config: "op", Shard: "0", View: "l"}
	if granted {
		entry.Grant = []string{"l"}
	}
	doc := &ledger.Ledger{Pods: map[string]*ledger.Pod{"uid": entry}, Layouts: map[string]*ownership.Layout{"l": layout}}
	f.Apply(doc, "uid")
	return doc.Access(entry)
}

var secrets = schema.GroupResource{Resource: "secrets"}

func secretIn(namespace string) Target {
	return Target{Resource: secrets, Object: ownership.Object{Namespace: namespace, Name: "a"}}
}

// The one-writer promise rests on this: Draining is set exactly while a forbidden write may land.
func TestDrainingIsExact(t *testing.T) {
	type sent struct {
		write     *Write
		namespace string
		endedBy   time.Time
	}
	for seed := range uint64(200) {
		random, f := rand.New(rand.NewPCG(seed, 0)), newFixture()
		namespace := func() string { return strconv.Itoa(random.IntN(3)) }
		access := f.assign(election.None, true, "0")
		var writes []*sent
		for range 100 {
			switch random.IntN(5) {
			case 0:
				access = f.assign(election.None, random.IntN(4) > 0, namespace(), namespace())
			case 1:
				target := secretIn(namespace())
				write, verdict := f.BeginWrite(target)
				require.Equal(t, access.MayWrite(secrets, target.Object), verdict == Allowed, "seed %d", seed)
				if write != nil {
					writes = append(writes, &sent{write: write, namespace: target.Namespace})
				}
			case 2:
				f.time = f.time.Add(time.Duration(random.IntN(40)) * time.Second)
			default:
				if len(writes) == 0 {
					continue
				}
				if w := writes[random.IntN(len(writes))]; w.endedBy.IsZero() {
					inDoubt := random.IntN(3) == 0
					if w.endedBy = f.time; inDoubt {
						w.endedBy = f.time.Add(ledger.WriteTimeout)
					}
					w.write.End(inDoubt)
				}
			}
			want := false
			for _, w := range writes {
				want = want || (w.endedBy.IsZero() || f.time.Before(w.endedBy)) && !access.MayWrite(secrets, secretIn(w.namespace).Object)
			}
			require.Equal(t, want, f.Standing().Ack.Draining, "seed %d", seed)
		}
	}
}

func TestRestartAfterACrash(t *testing.T) {
	f := newFixture()
	f.Resume(ledger.Ack{Epoch: 1, Config: "op"})
	assert.Equal(t, ledger.Ack{Epoch: 1, Config: "op", Protocol: ledger.CurrentProtocol}, f.Standing().Ack, "the manager must not forget who may be writing")
	f.assign(election.None, true, "a")
	assert.False(t, f.Standing().Ack.Draining, "the entry is the one under which the last proxy wrote")

	f.assign(election.None, false, "a")
	report := f.Standing()
	assert.True(t, report.Ack.Draining)
	assert.Equal(t, f.time.Add(ledger.WriteTimeout), report.Recheck)
	f.time = report.Recheck
	assert.False(t, f.Standing().Ack.Draining)
}

func TestUnshardedPodIsNotQuietSoonAfterACrash(t *testing.T) {
	for _, waiting := range []bool{false, true} {
		f := newFixture()
		f.Resume(ledger.Ack{Epoch: 1, Unsharded: !waiting})
		f.Apply(&ledger.Ledger{Pods: map[string]*ledger.Pod{"uid": {Epoch: 1, Wait: waiting}}}, "uid")
		assert.False(t, f.Standing().Ack.Draining)
		f.Close()
		assert.Equal(t, !waiting, f.Standing().Ack.Draining)
	}
}

func TestRevocationWithoutAViewServesNothing(t *testing.T) {
	f := newFixture()
	f.Apply(&ledger.Ledger{Pods: map[string]*ledger.Pod{"uid": {Epoch: 4, Config: "op"}}}, "uid")
	report := f.Standing()
	assert.False(t, report.Servable)
	assert.EqualValues(t, 4, report.Ack.Epoch)
}

func TestShardedPodNeverPassesEverything(t *testing.T) {
	f := newFixture()
	f.assign(election.None, true, "a")
	f.Apply(&ledger.Ledger{Pods: map[string]*ledger.Pod{"uid": {Epoch: 9}}}, "uid")
	_, verdict := f.BeginWrite(secretIn("a"))
	assert.Equal(t, Ungranted, verdict)
}

func TestLeadershipRunsFromTheSending(t *testing.T) {
	f := newFixture()
	f.assign(election.Lease, true, "a")
	slowRead, attempt := f.Election(f.Snapshot()), f.Election(f.Snapshot())
	f.time = f.time.Add(10 * time.Second)
	attempt.Won("me", 15*time.Second)
	slowRead.Saw("the previous holder")
	assert.True(t, f.Leading())

	f.time = f.time.Add(5 * time.Second)
	_, verdict := f.BeginWrite(secretIn("a"))
	assert.Equal(t, Standby, verdict)

	attempt = f.Election(f.Snapshot())
	f.assign(election.ConfigMap, true, "a")
	attempt.Won("me", time.Hour)
	assert.False(t, f.Leading(), "it won a lock that is no longer the pod's")
}

func TestAChangedViewExpiresReads(t *testing.T) {
	f, expired := newFixture(), 0
	begin := func(resource schema.GroupResource) *Read { return f.BeginRead(resource, false, func() { expired++ }) }
	f.assign(election.None, true, "a")
	assert.Zero(t, begin(secrets).ViewChange, "a new operator holds nothing")
	f.assign(election.None, false, "a")
	assert.Zero(t, expired, "only the grant has changed")

	pods := schema.GroupResource{Resource: "pods"}
	begin(pods)
	f.assign(election.None, true, "b")
	assert.Equal(t, 1, expired, "pods are not sharded")
	assert.Positive(t, begin(secrets).ViewChange)
	assert.Zero(t, begin(pods).ViewChange)
}

func TestAPodThatDoesNotLeadWritesOnlyWhatIsShared(t *testing.T) {
	for _, c := range []struct {
		resource ownership.Resource
		allowed  bool
	}{
		{ownership.Resource{}, false},
		{ownership.Resource{Shared: []string{"elsewhere"}}, false},
		{ownership.Resource{ReadAll: true, Write: ownership.WritePrimary}, false},
		{ownership.Resource{Shared: []string{"home"}}, true},
		{ownership.Resource{Write: ownership.WriteAny}, true},
	} {
		c.resource.Resource = secrets.Resource
		layout := &ownership.Layout{Lock: election.Lock{Kind: election.Lease}, Resources: []ownership.Resource{c.resource},
			Shards: []ownership.Shard{{Name: "0", Namespaces: []string{"home"}}}}
		for _, grant := range [][]string{nil, {"l"}} {
			f := newFixture()
			f.Apply(&ledger.Ledger{
				Pods: map[string]*ledger.Pod{"uid": {Config: "op", Shard: "0", View: "l", Grant: grant}}, Layouts: map[string]*ownership.Layout{"l": layout},
			}, "uid")
			assert.Equal(t, c.allowed, f.Judge(secretIn("home")) == Allowed, "%+v with the grant %v", c.resource, grant)
		}
	}
}

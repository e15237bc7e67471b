package plan

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"ctrlmesh.dev/ctrlmesh/api/v1alpha1"
	"ctrlmesh.dev/ctrlmesh/internal/election"
	"ctrlmesh.dev/ctrlmesh/internal/ledger"
)

// world simulates a namespace, a second at a time: managers here, pods in sim_pod_test.go, and Kubernetes' own
// controllers in sim_workload_test.go. All chance comes from one seeded source.
type world struct {
	t    testing.TB
	rand *rand.Rand
	now  time.Time
	// flaky is the chance that an actor sits a turn out.
	flaky float64

	config    *v1alpha1.ShardingConfig
	workloads []*simWorkload
	pods      []*simPod
	serial    int

	// ledger is the stored document, "" if there is none; parsed is what proxies read of it.
	ledger  string
	parsed  *ledger.Ledger
	version int
	// holder has the operator's original lock; leaders has the shards' locks.
	holder      string
	lockVersion int
	leaders     map[string]*simPod

	// The manager runs only when something changed or its timer is due, as the real one does.
	dirty     bool
	due       time.Time
	downUntil time.Time
	stale     []func()
	// sabotage edits each plan, to show that the checks can fail.
	sabotage func(*Plan)

	changes map[string]int
	events  []Event
	log     []string
}

const simNamespace = "operators"

var simLock = election.Lock{Kind: election.Lease, Namespace: simNamespace, Name: "leader"}

func newWorld(t testing.TB, seed uint64) *world {
	return &world{
		t: t, rand: rand.New(rand.NewPCG(seed, 1)), now: time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC),
		leaders: map[string]*simPod{}, changes: map[string]int{}, log: []string{fmt.Sprint("seed ", seed)},
	}
}

func newConfig(shards int32) *v1alpha1.ShardingConfig {
	return &v1alpha1.ShardingConfig{
		ObjectMeta: metav1.ObjectMeta{Namespace: simNamespace, Name: "op", Generation: 1},
		Spec: v1alpha1.ShardingConfigSpec{
			Selector:       metav1.LabelSelector{MatchLabels: map[string]string{"app": "op"}},
			LeaderElection: v1alpha1.LeaderElection{Type: v1alpha1.LockLease, Name: simLock.Name},
			Resources:      []v1alpha1.ShardedResources{{APIGroups: []string{"example.com"}, Resources: []string{"widgets"}}},
			Root:           v1alpha1.Root{Shards: shards},
		},
	}
}

func (w *world) note(format string, args ...any) {
	w.dirty = true
	w.log = append(w.log, w.now.Format("04:05 ")+fmt.Sprintf(format, args...))
}

func (w *world) story() string {
	var status v1alpha1.ShardingConfigStatus
	if w.config != nil {
		status = w.config.Status
	}
	return fmt.Sprintf("%s\n%s\nstatus: %+v %+v\nledger: %s", w.log[0], strings.Join(w.log[1:min(len(w.log), 100)], "\n"), status, status.Rollout, w.ledger)
}

func (w *world) check(ok bool, format string, args ...any) {
	if !ok {
		w.t.Helper()
		w.t.Fatalf("%s\n%s", fmt.Sprintf(format, args...), w.story())
	}
}

func (w *world) acts() bool { return w.rand.Float64() >= w.flaky }

func (w *world) edit(what string, change func(*v1alpha1.ShardingConfigSpec)) {
	change(&w.config.Spec)
	w.config.Generation++
	w.note("edit: %s", what)
}

// step lets a second pass, and returns what the pods may write at once that they should not.
func (w *world) step() string {
	w.now = w.now.Add(time.Second)
	for _, workload := range w.workloads {
		workload.step(w)
	}
	for range 2 {
		w.manage()
		for _, p := range w.pods {
			p.step(w)
			if clash := w.clash(p); clash != "" {
				return clash
			}
		}
	}
	w.pods = slices.DeleteFunc(w.pods, func(p *simPod) bool { return p.forgotten(w) })
	return ""
}

func (w *world) run(seconds int) {
	w.t.Helper()
	for range seconds {
		clash := w.step()
		w.check(clash == "", "%s", clash)
	}
}

func (w *world) until(what string, done func() bool) {
	w.t.Helper()
	for range 900 {
		if w.run(1); done() {
			return
		}
	}
	w.check(false, "never happened: %s", what)
}

func (w *world) condition(kind string) metav1.Condition {
	if w.config != nil && w.config.Status.ObservedGeneration == w.config.Generation {
		return *meta.FindStatusCondition(w.config.Status.Conditions, kind)
	}
	return metav1.Condition{}
}

// served reports whether the status says Ready, and leaders really read and may write every object.
func (w *world) served() bool {
	var covered uint64
	for _, p := range w.pods {
		if p.alive() && p.working(w) {
			covered |= p.writes & p.reads
		}
	}
	return covered == allObjects && !w.dirty && w.condition(v1alpha1.ConditionReady).Status == metav1.ConditionTrue
}

func (w *world) snapshot() *Snapshot {
	s := &Snapshot{Namespace: simNamespace, Acks: map[string]*ledger.Ack{}, Workloads: map[string]*Workload{}, Holders: map[election.Lock]string{simLock: w.holder}}
	if w.ledger != "" {
		var err error
		s.Ledger, err = ledger.Decode(w.ledger)
		require.NoError(w.t, err)
	}
	if w.config != nil {
		s.Configs = []Config{{w.config.DeepCopy(), map[schema.GroupResource]bool{{Group: "example.com", Resource: "widgets"}: true}}}
	}
	for _, p := range w.pods {
		if !p.gone {
			s.Pods = append(s.Pods, p.Pod)
		}
		if p.ack != nil {
			p.ack.Sealed = p.ack.Stopped && !p.alive()
			ack := *p.ack
			s.Acks[p.UID] = &ack
		}
	}
	for _, workload := range w.workloads {
		s.Workloads[workload.key()] = workload.describe()
	}
	return s
}

func (w *world) manage() {
	if len(w.stale) > 0 && w.rand.IntN(10) == 0 {
		w.stale[0]()
		w.stale = w.stale[1:]
	}
	if w.now.Before(w.downUntil) || !w.dirty && w.now.Before(w.due) || !w.acts() {
		return
	}
	w.dirty = false
	w.prepare()()
}

// prepare plans now, and returns the function that applies the plan, which a paused manager calls much later.
func (w *world) prepare() func() {
	version, lockVersion := w.version, w.lockVersion
	plan := Make(w.snapshot(), w.now)
	if w.sabotage != nil {
		w.sabotage(plan)
	}
	w.due = w.now.Add(plan.RecheckAfter)
	return func() {
		if version != w.version {
			return
		}
		w.store(plan.Ledger)
		w.events = append(w.events, plan.Events...)
		if !w.acts() { // it dies, and another takes over
			w.dirty = true
			return
		}
		setHolder := func(holder string) {
			if lockVersion == w.lockVersion && holder != w.holder {
				w.setHolder(holder)
			}
		}
		for _, hold := range plan.Take {
			if w.holder == "" || strings.HasPrefix(w.holder, hold.Prefix) {
				setHolder(hold.Holder)
			}
		}
		for range plan.Release {
			setHolder("")
		}
		for _, p := range w.pods {
			if state, ok := plan.Pods[p.UID]; ok {
				p.obey(w, state)
			}
		}
		if w.config != nil && len(plan.Finalized) > 0 && w.config.DeletionTimestamp != nil {
			w.config = nil
			w.note("the config is gone")
		} else if status, ok := plan.Statuses["op"]; ok && w.config != nil {
			w.config.Status = status
		}
	}
}

func (w *world) setHolder(holder string) {
	w.holder = holder
	w.lockVersion++
	w.note("the original lock goes to %q", holder)
}

func (w *world) store(stored *ledger.Ledger) {
	data, err := stored.Encode()
	require.NoError(w.t, err)
	if data != w.ledger {
		w.ledger, w.parsed, w.dirty = data, stored, true
		w.version++
	}
}

func (w *world) live() []*simPod { return filter(w.pods, (*simPod).alive) }

// revisions returns what each shard's pods run.
func (w *world) revisions() map[string]string {
	sets := map[string]map[string]bool{}
	for _, p := range w.live() {
		if p.entry.Shard != "" {
			sets[p.entry.Shard] = orEmpty(sets[p.entry.Shard])
			sets[p.entry.Shard][p.Revision] = true
		}
	}
	result := map[string]string{}
	for shard, set := range sets {
		result[shard] = strings.Join(slices.Sorted(maps.Keys(set)), "+")
	}
	return result
}

package plan

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"ctrlmesh.dev/ctrlmesh/api/v1alpha1"
	"ctrlmesh.dev/ctrlmesh/internal/election"
	"ctrlmesh.dev/ctrlmesh/internal/ledger"
	"ctrlmesh.dev/ctrlmesh/manager/internal/plan/model"
)

// world simulates a namespace, a second at a time: managers in sim_manager_test.go, pods in sim_pod_test.go, and
// Kubernetes' own controllers in sim_workload_test.go. All chance comes from one seeded source.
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
	// minReady is that of a PodDisruptionBudget, if above 0. service says whether a Service selects the pods.
	minReady int
	service  bool
	// webhook says that the apiserver calls the pods. With blocked, a NetworkPolicy keeps them from each other.
	webhook, blocked bool
	// candidates says that the operator stands in a coordinated election.
	candidates bool

	// ledger is the stored document, "" if there is none; parsed is what proxies read of it.
	ledger  string
	parsed  *ledger.Ledger
	version int
	// holder has the operator's original lock; leases has the shards' locks.
	holder      string
	lockVersion int
	leases      map[string]simLease

	// The manager runs only when something changed or its timer is due, as the real one does.
	dirty        bool
	due, planned time.Time
	downUntil    time.Time
	stale        []func()
	cache        simCache
	// sabotage edits each plan, to show that the checks can fail.
	sabotage func(*model.Plan)

	// changes counts each shard's new leaders, and removed the pods that the manager has deleted.
	changes map[string]int
	removed int
	events  []model.Event
	log     []string
}

const simNamespace = "operators"

var simLock = election.Lock{Kind: election.Lease, Namespace: simNamespace, Name: "leader"}

func newWorld(t testing.TB, seed uint64) *world {
	return &world{
		t: t, rand: rand.New(rand.NewPCG(seed, 1)), now: time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC),
		leases: map[string]simLease{}, changes: map[string]int{}, log: []string{fmt.Sprint("seed ", seed)},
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
	return fmt.Sprintf("%s\n%s\nstatus: %+v %+v\nledger: %s", w.log[0], strings.Join(w.log[1:min(len(w.log), 150)], "\n"), status, status.Rollout, w.ledger)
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

// covered returns the objects that a working pod reads and may write.
func (w *world) covered() (objects uint64) {
	for _, p := range w.live() {
		if p.working(w) && !p.sharded() {
			return allObjects
		} else if p.working(w) {
			objects |= p.writes & p.reads
		}
	}
	return objects
}

// served reports whether the status says Ready, and leaders really read and may write every object.
func (w *world) served() bool {
	return w.covered() == allObjects && (!w.dirty || w.flaky > 0) && w.condition(v1alpha1.ConditionReady).Status == metav1.ConditionTrue
}

// ready counts the pods that a Service would send requests to.
func (w *world) ready() int {
	return len(model.Filter(w.pods, func(p *simPod) bool { return p.Ready && p.alive() }))
}

func (w *world) live() []*simPod { return model.Filter(w.pods, (*simPod).alive) }

// revisions returns what each shard's pods run.
func (w *world) revisions() map[string]string {
	sets := map[string]map[string]bool{}
	for _, p := range w.live() {
		if p.shard != "" {
			sets[p.shard] = model.OrEmpty(sets[p.shard])
			sets[p.shard][p.Revision] = true
		}
	}
	result := map[string]string{}
	for shard, set := range sets {
		result[shard] = strings.Join(slices.Sorted(maps.Keys(set)), "+")
	}
	return result
}

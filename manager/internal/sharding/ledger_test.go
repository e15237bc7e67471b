package sharding

import (
	"os"
	"strconv"
	"testing"

	"github.com/stretchr/testify/require"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"ctrlmesh.dev/ctrlmesh/internal/ledger"
	"ctrlmesh.dev/ctrlmesh/internal/testenv"
	"ctrlmesh.dev/ctrlmesh/manager/internal/plan/model"
)

var env = testenv.New()

func TestMain(m *testing.M) { os.Exit(env.Run(m)) }

// Nothing of a plan is applied unless store succeeds, so it must fail for a stale manager even with nothing to write.
func TestAStaleManagerCannotStore(t *testing.T) {
	c, err := client.New(env.Config(t), client.Options{})
	require.NoError(t, err)
	withPod := func(name string) *ledger.Ledger {
		return &ledger.Ledger{Pods: map[string]*ledger.Pod{"uid": {Name: name}}}
	}
	for name, stale := range map[string]*ledger.Ledger{"no ledger": {}, "an unchanged ledger": withPod("old")} {
		t.Run(name, func(t *testing.T) {
			r, namespace := &reconciler{client: c, api: c}, env.Namespace(t)
			observe := func() *observation {
				seen := &observation{Snapshot: model.Snapshot{Namespace: namespace}}
				require.NoError(t, r.readLedger(t.Context(), seen))
				return seen
			}
			require.NoError(t, r.store(t.Context(), observe(), stale))
			paused := observe()
			require.NoError(t, r.store(t.Context(), paused, stale))
			require.NoError(t, r.store(t.Context(), observe(), withPod("new")))
			require.True(t, apierrors.IsConflict(r.store(t.Context(), paused, stale)))
		})
	}
}

func TestNoPassFollowsTheWriteOfALargeLedgerAtOnce(t *testing.T) {
	c, err := client.New(env.Config(t), client.Options{})
	require.NoError(t, err)
	r, large := &reconciler{client: c, api: c}, &ledger.Ledger{Pods: map[string]*ledger.Pod{}}
	seen := &observation{Snapshot: model.Snapshot{Namespace: env.Namespace(t)}}
	const pods = 5000
	for _, size := range []int{1, pods} {
		for i := range size {
			large.Pods[strconv.Itoa(i)] = &ledger.Pod{}
		}
		require.NoError(t, r.store(t.Context(), seen, large))
	}
	result, err := r.Reconcile(t.Context(), reconcile.Request{NamespacedName: client.ObjectKey{Name: seen.Namespace}})
	require.NoError(t, err, "a pass would fail, since this apiserver has no ShardingConfigs")
	require.Positive(t, result.RequeueAfter)
	require.LessOrEqual(t, result.RequeueAfter, pods*pausePerPod)
}

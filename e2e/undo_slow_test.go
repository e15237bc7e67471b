//go:build e2e && slow

package e2e

import (
	"fmt"
	"net/http"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"ctrlmesh.dev/ctrlmesh/api/v1alpha1"
	"ctrlmesh.dev/ctrlmesh/e2e/internal/audit"
)

// The operator updates Deployments from its cache while their own controller writes them too, which gives real conflicts.
func TestGoodRevisionsAreNeverUndone(t *testing.T) {
	t.Parallel()
	g := newGuarded(t, false, func(rollout *v1alpha1.Rollout) {
		rollout.Soak.Duration, rollout.Checks.MaxFailedPercent = maxLag+time.Second, new(int32(1))
	})
	g.Churn(200 * time.Millisecond)
	g.Churn(200 * time.Millisecond)
	previous := g.await("the first revision", func(v1alpha1.RolloutStatus) bool { return true }).Revision
	for i := range 20 {
		g.SetArgs(fmt.Sprint("--version=", i))
		previous = g.await("the rollout", func(r v1alpha1.RolloutStatus) bool {
			require.Nil(t, r.Failure)
			return r.Phase == v1alpha1.RolloutComplete && r.Revision != previous
		}).Revision
	}
	writes := g.WidgetWrites()
	conflicts := slices.DeleteFunc(slices.Clone(writes), func(w audit.Request) bool { return w.Code != http.StatusConflict })
	t.Logf("%d of %d writes met a conflict", len(conflicts), len(writes))
	require.Greater(t, 100*len(conflicts), len(writes), "as failures, they would have exceeded the check")
}

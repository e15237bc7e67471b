//go:build e2e && slow

package e2e

import (
	"errors"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	widgetv1 "ctrlmesh.dev/ctrlmesh/examples/widget/api/v1"
)

// TestChaos is not parallel: it takes the manager and the apiserver away.
func TestChaos(t *testing.T) {
	c := newChaos(t)
	for range chaosSetting(t, "CHAOS_ROUNDS") {
		c.round()
	}

	// One real deletion shows that a false one would have been seen.
	doomed := &widgetv1.Widget{ObjectMeta: metav1.ObjectMeta{Namespace: "tenant-0", Name: c.restart.Namespace}}
	require.NoError(t, c.restart.Client.Delete(t.Context(), doomed))
	want := doomed.Namespace + "/" + doomed.Name
	c.Await("the real deletion to be seen", func() error {
		if !slices.Contains(c.restart.SeenDeleted(), want) {
			return errors.New("no event")
		}
		return nil
	})
	require.Equal(t, []string{want}, c.restart.SeenDeleted())
	t.Logf("faults that met a handover: %v", c.hits)
	t.Logf("judged %d writes under Restart and %d under Live", len(c.restart.WidgetWrites()), len(c.live.WidgetWrites()))
}

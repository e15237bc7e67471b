package hold

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"ctrlmesh.dev/ctrlmesh/api/v1alpha1"
)

func TestAnOwnerThatWaitsOnlyForTheOperatorIsMarked(t *testing.T) {
	for _, c := range []struct {
		state   v1alpha1.HoldState
		release *v1alpha1.Release
		rolling int32
		free    bool
	}{
		{v1alpha1.HoldForPlace, nil, 0, true},
		{v1alpha1.HoldForPlace, nil, 1, false},
		{v1alpha1.HoldForPlace, &v1alpha1.Release{Concurrent: 2}, 1, true},
		{v1alpha1.HoldForApproval, nil, 0, false},
	} {
		var breaker v1alpha1.CircuitBreaker
		breaker.Spec.Rules = []v1alpha1.BreakerRule{{Name: "restarts", Release: c.release}}
		breaker.Status.Rules = []v1alpha1.BreakerRuleStatus{{Name: "restarts", Release: &v1alpha1.ReleaseStatus{Rolling: c.rolling}}}
		var report listReport
		report.add(&breaker, []v1alpha1.Hold{{Rule: "restarts", State: c.state}})
		assert.Equal(t, c.free, report.Holds[0].PlaceFree, "%+v", c)
	}
}

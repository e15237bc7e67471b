package findings

import (
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"ctrlmesh.dev/ctrlmesh/internal/ledger"
	"ctrlmesh.dev/ctrlmesh/internal/ownership"
	"ctrlmesh.dev/ctrlmesh/proxy/internal/observe/observetest"
)

type fixture struct {
	Findings
	pod *observetest.Pod
}

func newFixture(t *testing.T) *fixture {
	f := &fixture{pod: observetest.New(t)}
	f.State = f.pod.State
	f.pod.Lead(ownership.Resource{Resource: "secrets"})
	return f
}

func (f *fixture) refuse(cause ledger.RefusalCause, exists func() bool, times int, pause time.Duration) []ledger.Refusal {
	for range times {
		f.NoteRefusal(nil, Refusal{Refusal: ledger.Refusal{Resource: "secrets", Cause: cause, Example: "why"}, Exists: exists})
		time.Sleep(pause)
	}
	return f.after(0)
}

func (f *fixture) after(wait time.Duration) []ledger.Refusal {
	time.Sleep(wait)
	synctest.Wait()
	var report ledger.Report
	f.Report(&report)
	return report.Refusals
}

func TestAfterAHandoverOnlyPersistentRefusalsAreReported(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t)
		f.pod.Lead(ownership.Resource{Resource: "secrets", ByName: true})
		refuse := func(times int, pause time.Duration) []ledger.Refusal {
			return f.refuse(ledger.RefusedNotOwner, nil, times, pause)
		}
		assert.Empty(t, refuse(20, 100*time.Millisecond), "a burst")
		assert.Equal(t, []ledger.Refusal{{Resource: "secrets", Cause: ledger.RefusedNotOwner, Count: 25, Example: "why"}}, refuse(5, 3*time.Second))
		assert.Len(t, refuse(1, 1000*time.Second), 1, "the operator is only backing off")
		assert.Empty(t, refuse(1, time.Hour))

		require.Len(t, refuse(1, time.Second), 1, "no handover explains this one")
		f.pod.Lead(ownership.Resource{Resource: "secrets"})
		assert.Empty(t, f.after(0), "the config has been changed")
	})
}

func TestARefusedCreateIsReportedWhileItsObjectIsMissing(t *testing.T) {
	for _, cause := range []ledger.RefusalCause{ledger.RefusedNotOwner, ledger.RefusedNotPrimary} {
		synctest.Test(t, func(t *testing.T) {
			f := newFixture(t)
			var exists atomic.Bool
			assert.Empty(t, f.refuse(cause, exists.Load, 1, time.Second), "its owner may be about to make it")
			assert.Len(t, f.after(lookEvery), 1, cause)
			assert.Len(t, f.after(time.Hour), 1, "it is never tried again")
			exists.Store(true)
			assert.Empty(t, f.after(lookEvery), cause)
		})
	}
}

func TestWhatIsLeftToThePrimaryShardIsNoTrouble(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t)
		assert.Empty(t, f.refuse(ledger.RefusedNotPrimary, nil, 100, time.Second))
		assert.Empty(t, f.refuse(ledger.RefusedNotPrimary, func() bool { return true }, 100, time.Second))
		assert.Empty(t, f.after(lookEvery))
	})
}

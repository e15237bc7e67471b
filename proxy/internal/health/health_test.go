package health

import (
	"fmt"
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/watch"

	"ctrlmesh.dev/ctrlmesh/internal/ledger"
	"ctrlmesh.dev/ctrlmesh/internal/ownership"
	"ctrlmesh.dev/ctrlmesh/proxy/internal/observe/observetest"
	"ctrlmesh.dev/ctrlmesh/proxy/internal/request"
)

const pods = "/api/v1/namespaces/n/pods"

// operator is a leader on trial, with a watch of pods.
type operator struct {
	*observetest.Pod
	*Monitor
	watch   *observetest.Watch
	lags    []time.Duration
	version int
}

func onTrial(t *testing.T, test func(*testing.T, *operator)) {
	synctest.Test(t, func(t *testing.T) {
		o := &operator{Monitor: &Monitor{}}
		o.Pod, o.Answered = observetest.New(t, o.Monitor), func(_ schema.GroupResource, lag time.Duration) { o.lags = append(o.lags, lag) }
		o.Monitor.State = o.Pod.State
		o.Lead(ownership.Resource{Resource: "pods"})
		o.Check(7, "", nil)
		defer o.Check(0, "", nil)
		time.Sleep(time.Second)
		o.watch = o.Watch(pods + "?watch=1")
		o.event(watch.Added, "old", 1, "")
		o.watch.Deliver(watch.Bookmark, "{}")
		test(t, o)
	})
}

func (o *operator) object(name string, generation int, conditions string) string {
	return fmt.Sprintf(`{"metadata":{"generation":%d,"name":%q,"namespace":"n","resourceVersion":"%d"},"spec":{},"status":{"conditions":[%s]}}`,
		generation, name, o.version, conditions)
}

// event delivers a change that somebody else has made.
func (o *operator) event(kind watch.EventType, name string, generation int, conditions string) {
	o.version++
	o.watch.Deliver(kind, o.object(name, generation, conditions))
}

// patch gets an answer that has the latest version.
func (o *operator) patch(path string, code int) {
	o.Do(http.MethodPatch, pods+path, "{}", code, o.object("old", 0, ""))
}

func (o *operator) after(wait time.Duration) (report ledger.Report) {
	time.Sleep(wait)
	synctest.Wait()
	o.Report(&report)
	return report
}

func (o *operator) lagAfter(wait time.Duration) time.Duration {
	return o.after(wait).Health.Lag["pods"]
}

func (o *operator) counts() []int64 {
	h := o.after(reportEvery).Health
	return []int64{h.Writes, h.StoredWrites, h.FailedWrites}
}

func TestLagAndFailures(t *testing.T) {
	onTrial(t, func(t *testing.T, o *operator) {
		o.event(watch.Modified, "old", 1, "")
		o.version++
		o.patch("/old", http.StatusOK)
		o.watch.Deliver(watch.Modified, o.object("old", 2, ""))
		require.Zero(t, o.lagAfter(time.Minute), "neither the first list, a status nor the operator's own edit waits for an answer")
		o.event(watch.Added, "gone", 1, "")
		o.event(watch.Deleted, "gone", 1, "")
		require.Zero(t, o.lagAfter(time.Minute))
		require.Empty(t, o.after(0).Health.Answered)

		o.event(watch.Modified, "old", 3, "")
		o.patch("/old/status", http.StatusForbidden)
		o.Do(http.MethodPatch, "/api/v1/namespaces/n/events/e", "{}", http.StatusForbidden, "")
		o.patch("/old/status", http.StatusConflict)
		require.Equal(t, 10*time.Second, o.lagAfter(10*time.Second).Round(5*time.Second), "a write that is not stored answers nothing")
		o.patch("/old/status", http.StatusOK)
		require.Equal(t, 10*time.Second, o.lagAfter(time.Minute))
		require.Equal(t, []time.Duration{10 * time.Second}, o.lags)
		require.Equal(t, []string{"pods"}, o.after(0).Health.Answered)
		require.Equal(t, []int64{4, 2, 1}, o.counts())

		o.Check(7, "Ready", nil)
		time.Sleep(time.Second)
		o.event(watch.Modified, "old", 4, `{"type":"Other","status":"True"},{"observedGeneration":3,"status":"True","type":"Ready"}`)
		o.patch("/old/status", http.StatusOK)
		require.Equal(t, 9*time.Second, o.lagAfter(9*time.Second), "it was Ready for an earlier generation")
		require.Empty(t, o.after(0).Health.Answered)
		o.event(watch.Modified, "old", 4, `{"observedGeneration":4,"status":"True","type":"Ready"}`)
		require.Equal(t, 9*time.Second, o.lagAfter(time.Minute))
		require.Equal(t, []string{"pods"}, o.after(0).Health.Answered)

		for i := range maxObjects + 10 {
			o.event(watch.Added, fmt.Sprint(i), 1, "")
		}
		timed := o.resources[schema.GroupResource{Resource: "pods"}]
		require.Equal(t, []int{maxObjects, maxWaiting}, []int{timed.objects.Len(), timed.waiting.Len()})
		o.Check(8, "", nil)
		require.Zero(t, o.lagAfter(time.Minute), "a new check starts afresh")
	})
}

func TestAWriteThatChangesNothingHidesNoChange(t *testing.T) {
	onTrial(t, func(t *testing.T, o *operator) {
		o.patch("/old", http.StatusOK)
		o.event(watch.Modified, "old", 2, "")
		require.Greater(t, o.lagAfter(time.Minute), 50*time.Second)
	})
}

func TestAnOwnEditWhoseEventComesBeforeItsAnswerIsNotTimed(t *testing.T) {
	onTrial(t, func(t *testing.T, o *operator) {
		resp := o.Send(http.MethodPatch, pods+"/old", "{}", func(*http.Request) (*http.Response, error) {
			time.Sleep(time.Millisecond)
			o.event(watch.Modified, "old", 2, "")
			return request.Respond(http.StatusOK, "application/json", []byte(o.object("old", 2, ""))), nil
		})
		require.NoError(t, resp.Body.Close())
		require.Zero(t, o.lagAfter(time.Minute))
	})
}

func TestConflictsAndMissingObjectsFailOnceThereIsNothingElse(t *testing.T) {
	for _, code := range []int{http.StatusNotFound, http.StatusConflict} {
		onTrial(t, func(t *testing.T, o *operator) {
			for range 10 {
				for range 4 {
					o.patch("/old/status", code)
					o.Do(http.MethodPost, pods, `{"metadata":{"name":"a"}}`, http.StatusConflict, "")
					o.Do(http.MethodDelete, pods+"/b", "", http.StatusNotFound, "")
					time.Sleep(4 * time.Second)
				}
				o.patch("/old/status", http.StatusOK)
			}
			require.Equal(t, []int64{130, 10, 0}, o.counts())
			for range 10 {
				o.patch("/old/status", code)
				o.patch("/old", http.StatusOK)
				time.Sleep(3 * time.Second)
			}
			require.Equal(t, []int64{150, 20, 6}, o.counts())
		})
	}
}

func TestWhatAnyVersionFailsAtIsNoFailure(t *testing.T) {
	onTrial(t, func(t *testing.T, o *operator) {
		create := func(name, answer string) {
			o.Do(http.MethodPost, "/api/v1/namespaces/n/secrets", fmt.Sprintf(`{"metadata":{"name":%q,"ownerReferences":[{"name":"old"}]}}`, name), 403, answer)
		}
		create("over-quota", "")
		create("cured", "")
		o.Do(http.MethodPost, "/api/v1/namespaces/n/secrets", `{"metadata":{"name":"cured"}}`, http.StatusCreated, "")
		o.Do(http.MethodGet, "/api/v1/nodes", "", http.StatusForbidden, "")
		inherited := o.after(0).Failing
		require.Len(t, inherited, 2)

		o.Check(8, "", inherited)
		time.Sleep(time.Second)
		for generation := 2; generation < 20; generation++ {
			o.event(watch.Modified, "old", generation, "")
			create("over-quota", "")
			create("other", `{"kind":"Status","details":{"causes":[{"reason":"NamespaceTerminating"}]}}`)
			o.Do(http.MethodGet, "/api/v1/nodes", "", http.StatusForbidden, "")
			time.Sleep(time.Second)
		}
		require.Equal(t, []int64{0, 0, 0}, o.counts())
		require.Equal(t, &ledger.Health{Check: 8, Lag: map[string]time.Duration{}, Started: true, Reading: true}, o.after(0).Health)
		create("cured", "")
		require.Equal(t, []int64{1, 0, 1}, o.counts())
	})
}

func TestReadsThatKeepFailing(t *testing.T) {
	onTrial(t, func(t *testing.T, o *operator) {
		fail := func(query string, code, times int) *ledger.FailingRead {
			for range times {
				o.Do(http.MethodGet, "/api/v1/secrets"+query, "", code, `{"kind":"Status","message":"why"}`)
				time.Sleep(4 * time.Second)
			}
			return o.after(0).Health.FailingRead
		}
		require.False(t, o.after(0).Health.Started)
		require.Equal(t, &ledger.FailingRead{Resource: "secrets", Message: "why"}, fail("", http.StatusForbidden, 1))
		require.Nil(t, o.after(20*time.Second).Health.FailingRead, "one look at what it may not have")
		require.Nil(t, fail("?watch=1", http.StatusGone, 5))
		require.False(t, fail("?watch=1", http.StatusTooManyRequests, 5).Persistent)
		require.True(t, fail("?watch=1", http.StatusForbidden, 1).Persistent)
		o.Do(http.MethodGet, "/api/v1/secrets", "", http.StatusOK, `{"items":[]}`)
		require.NotNil(t, o.after(reportEvery).Health.FailingRead, "it may list, and not watch")
		o.Watch("/api/v1/secrets?watch=1")
		require.Nil(t, o.after(reportEvery).Health.FailingRead)
	})
}

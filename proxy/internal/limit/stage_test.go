package limit

import (
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"ctrlmesh.dev/ctrlmesh/internal/rules"
	"ctrlmesh.dev/ctrlmesh/proxy/internal/request"
)

func TestThrottleBoundsItsQueue(t *testing.T) {
	for name, release := range map[string]func(*Limiter){
		"until the longest wait is over": func(*Limiter) { time.Sleep(10 * time.Second) },
		"until the rule is deleted":      func(limiter *Limiter) { limiter.Set(nil) },
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				limiter := New(Options{Screen: func(*http.Request) *http.Response { return nil }, Changed: func() {}})
				limiter.Set([]rules.Breaker{{Rules: []rules.BreakerRule{{
					Name: "pace", Action: rules.Throttle, Rate: rules.Rate{Requests: 1, Interval: 45 * time.Second, Burst: 1},
					Match: rules.Match{Resources: []rules.ResourceMatch{{Resources: []string{"secrets"}}}},
				}}}})
				admit := func(r *http.Request) *http.Response { return (&admission{Limiter: limiter, ctx: r.Context()}).admit(r) }
				get := func(query string) *http.Request {
					r := httptest.NewRequest(http.MethodGet, "/api/v1/secrets"+query, nil)
					info, err := request.Parse(r)
					require.NoError(t, err)
					return r.WithContext(request.With(r.Context(), info))
				}
				require.Nil(t, admit(get("")))
				refusal := admit(get(""))
				require.NotNil(t, refusal, "a turn that is too far off is not waited for")
				assert.Equal(t, "45", refusal.Header.Get("Retry-After"))

				// Watches are held rather than refused, but only so many.
				var admitted atomic.Int32
				for range 260 {
					watch := get("?watch=true")
					go func() {
						assert.Nil(t, admit(watch))
						admitted.Add(1)
					}()
					synctest.Wait()
				}
				assert.Equal(t, 256, limiter.Waiting())
				assert.EqualValues(t, 4, admitted.Load(), "the watches past the bound")

				release(limiter)
				synctest.Wait()
				assert.Zero(t, limiter.Waiting())
				assert.EqualValues(t, 260, admitted.Load())
			})
		})
	}
}

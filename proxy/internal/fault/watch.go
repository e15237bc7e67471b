package fault

import (
	"context"
	"fmt"
	"net/http"
	"sync/atomic"
	"time"

	"ctrlmesh.dev/ctrlmesh/internal/rules"
	"ctrlmesh.dev/ctrlmesh/proxy/internal/request"
)

// watch is an open watch. Each is tracked, since it may live for an hour and a fault must not wait for the next one.
type watch struct {
	info   *request.Info
	expire context.CancelCauseFunc
	lag    atomic.Pointer[lag]

	// The rest is guarded by Injector.mu.
	draws  map[drawKey]draw
	expiry *time.Timer
}

// Whether a fault hits a watch is drawn once, and again only if its percentage changes.
type drawKey struct {
	fault   *counters
	percent int
}

type draw struct {
	hit bool
	at  time.Time
}

// lag is how late a watch's events are, up to some time.
type lag struct {
	by       time.Duration
	until    time.Time
	replaced <-chan struct{}
}

func (s *Injector) serveWatch(r *http.Request, next http.RoundTripper) (*http.Response, error) {
	ctx, cancel := context.WithCancelCause(r.Context())
	open := &watch{info: request.From(ctx), expire: cancel}
	s.mu.Lock()
	s.watches[open] = struct{}{}
	open.review(s, s.current.Load())
	s.mu.Unlock()

	resp, err := next.RoundTrip(r.WithContext(ctx))
	if events := request.EventsOf(resp); events != nil {
		delayEvents(r.Context(), events, &open.lag)
	}
	request.OnClose(resp, func() {
		cancel(nil)
		s.mu.Lock()
		defer s.mu.Unlock()
		delete(s.watches, open)
		open.stopExpiry()
	})
	return resp, err
}

func (w *watch) stopExpiry() {
	if w.expiry != nil {
		w.expiry.Stop()
	}
}

// review brings a watch under a set of faults. Of several that hit it, the longest lag and the first expiry count.
func (w *watch) review(s *Injector, set *faultSet) {
	var (
		late     *lag
		expiring *fault
		expireAt time.Time
		draws    map[drawKey]draw
	)
	for _, hit := range set.matcher.Resource(w.info) {
		f := &set.faults[hit.Rule]
		if f.Effect != rules.WatchLag && f.Effect != rules.WatchExpiry || !f.running() {
			continue
		}
		key := drawKey{f.counters, f.Percent}
		result, drawn := w.draws[key]
		if !drawn {
			result = draw{hit: f.hits(), at: time.Now()}
		}
		if draws == nil {
			draws = map[drawKey]draw{}
		}
		draws[key] = result
		switch at := result.at.Add(f.Duration); {
		case !result.hit:
		case f.Effect == rules.WatchLag && (late == nil || f.Duration > late.by):
			late = &lag{by: f.Duration, until: f.injection.Until, replaced: set.replaced}
		case f.Effect == rules.WatchExpiry && at.Before(f.injection.Until) && (expiring == nil || at.Before(expireAt)):
			expiring, expireAt = f, at
		}
	}
	w.draws = draws
	w.lag.Store(late)
	w.stopExpiry()
	if expiring != nil {
		w.expiry = time.AfterFunc(time.Until(expireAt), func() { w.expire(fmt.Errorf("%w: %s", request.ErrExpired, s.describe(expiring))) })
	}
}

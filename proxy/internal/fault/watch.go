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

	// The rest is guarded by Stage.mu.
	draws  map[drawKey]draw
	expiry *time.Timer
}

// A watch draws its lot once for each fault, and again only if the odds change.
type drawKey struct {
	fault   *tally
	percent int
}

type draw struct {
	struck bool
	at     time.Time
}

// lag is how late a watch's events are, up to some time.
type lag struct {
	by       time.Duration
	until    time.Time
	replaced <-chan struct{}
}

func (s *Stage) serveWatch(next http.Handler, w http.ResponseWriter, r *http.Request, info *request.Info) {
	ctx, cancel := context.WithCancelCause(r.Context())
	defer cancel(nil)
	open := &watch{info: info, expire: cancel}
	s.mu.Lock()
	s.watches[open] = struct{}{}
	open.review(s, s.current.Load())
	s.mu.Unlock()
	defer func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		delete(s.watches, open)
		open.stopExpiry()
	}()

	writer := &lagWriter{ResponseWriter: w, lag: &open.lag, left: r.Context().Done()}
	writer.delivered.L = &writer.mu
	defer writer.drain()
	next.ServeHTTP(writer, r.WithContext(ctx))
}

func (w *watch) stopExpiry() {
	if w.expiry != nil {
		w.expiry.Stop()
	}
}

// review brings a watch under a set of faults. Of several that strike it, the longest lag and the first expiry count.
func (w *watch) review(s *Stage, set *faultSet) {
	var (
		late     *lag
		expiring *fault
		expireAt time.Time
		draws    map[drawKey]draw
	)
	for _, hit := range set.index.Resource(w.info, w.info.Name, nil) {
		f := &set.faults[hit.Rule]
		if f.Effect != rules.WatchLag && f.Effect != rules.WatchExpiry || !f.running() {
			continue
		}
		key := drawKey{f.tally, f.Percent}
		lot, drawn := w.draws[key]
		if !drawn {
			lot = draw{struck: f.strikes(), at: time.Now()}
		}
		if draws == nil {
			draws = map[drawKey]draw{}
		}
		draws[key] = lot
		switch at := lot.at.Add(f.Duration); {
		case !lot.struck:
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
		w.expiry = time.AfterFunc(time.Until(expireAt), func() { w.expire(fmt.Errorf("%w: %s", request.ErrExpired, s.blame(expiring))) })
	}
}

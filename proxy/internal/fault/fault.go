// Package fault is the proxy's stage for injected faults.
package fault

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"ctrlmesh.dev/ctrlmesh/internal/rules"
	"ctrlmesh.dev/ctrlmesh/proxy/internal/match"
	"ctrlmesh.dev/ctrlmesh/proxy/internal/request"
)

// Stage injects the faults that it was last given, each until its time is over.
type Stage struct {
	namespace string
	current   atomic.Pointer[faultSet]

	// mu orders changes of the set with the arrival of watches, so that no watch misses one.
	mu      sync.Mutex
	watches map[*watch]struct{}
}

type faultSet struct {
	faults   []fault
	index    *match.Index
	replaced chan struct{}
}

type fault struct {
	*rules.Fault
	injection *rules.Injection
	// tally also identifies the fault from one set to the next.
	*tally
}

type tally struct{ matched, injected atomic.Int64 }

// New returns a stage with no faults, for a pod in the given namespace.
func New(namespace string) *Stage {
	s := &Stage{namespace: namespace, watches: map[*watch]struct{}{}}
	s.current.Store(&faultSet{index: match.New(nil), replaced: make(chan struct{})})
	return s
}

// Set replaces the faults, also for requests that are being delayed and for open watches.
func (s *Stage) Set(injections []rules.Injection) {
	s.mu.Lock()
	defer s.mu.Unlock()
	old, next := s.current.Load(), &faultSet{replaced: make(chan struct{})}
	tallies := map[[2]string]*tally{}
	for _, f := range old.faults {
		tallies[[2]string{f.injection.UID, f.Name}] = f.tally
	}
	var indexed []match.Rule
	for _, injection := range injections {
		for i := range injection.Faults {
			f := fault{&injection.Faults[i], &injection, tallies[[2]string{injection.UID, injection.Faults[i].Name}]}
			if f.tally == nil {
				f.tally = &tally{}
			}
			next.faults, indexed = append(next.faults, f), append(indexed, match.Rule{Match: &f.Match})
		}
	}
	next.index = match.New(indexed)
	s.current.Store(next)
	for w := range s.watches {
		w.review(s, next)
	}
	close(old.replaced)
}

func (f *fault) running() bool { return time.Now().Before(f.injection.Until) }

// strikes decides whether the fault hits a request that matches it.
func (f *fault) strikes() bool {
	f.matched.Add(1)
	if rand.N(100) >= f.Percent {
		return false
	}
	f.injected.Add(1)
	return true
}

func (s *Stage) blame(f *fault) string {
	return fmt.Sprintf("injected by fault %s of FaultInjection %s/%s", f.Name, s.namespace, f.injection.Name)
}

// Wrap puts the stage before next.
func (s *Stage) Wrap(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		proceed, drop := s.inject(w, r)
		switch info := request.From(r.Context()); {
		case !proceed:
		case drop:
			loseReply(next, r)
		case info != nil && info.IsWatch():
			s.serveWatch(next, w, r, info)
		default:
			next.ServeHTTP(w, r)
		}
	})
}

// inject applies the faults that come before a request is sent. Unless the request is to proceed, it is answered.
func (s *Stage) inject(w http.ResponseWriter, r *http.Request) (proceed, drop bool) {
	set := s.current.Load()
	if len(set.faults) == 0 {
		return true, false
	}
	var buffer [8]match.Hit
	hits, ok := set.index.Match(w, r, buffer[:0])
	for _, hit := range hits {
		switch f := &set.faults[hit.Rule]; {
		case f.Effect == rules.WatchLag || f.Effect == rules.WatchExpiry || !s.inForce(f) || !f.strikes():
		case f.Effect == rules.Abort:
			s.abort(w, f)
			return false, false
		case f.Effect == rules.DropResponse:
			drop = true
		case !s.delay(r.Context(), f):
			panic(http.ErrAbortHandler)
		}
	}
	return ok, drop
}

// inForce reports whether a fault is running, and has neither been deleted nor changed since a request met it.
func (s *Stage) inForce(f *fault) bool {
	return f.running() && slices.ContainsFunc(s.current.Load().faults, func(now fault) bool {
		return now.tally == f.tally && now.Effect == f.Effect && now.Duration == f.Duration && now.Percent == f.Percent && now.running()
	})
}

// delay ends early when the fault does. It returns false if the client left.
func (s *Stage) delay(ctx context.Context, f *fault) bool {
	timer := time.NewTimer(min(f.Duration, time.Until(f.injection.Until)))
	defer timer.Stop()
	for {
		replaced := s.current.Load().replaced
		if !s.inForce(f) {
			return true
		}
		select {
		case <-timer.C:
			return true
		case <-replaced:
		case <-ctx.Done():
			return false
		}
	}
}

// reasons are those that the apiserver gives with each code, since clients go by the reason first.
var reasons = map[int]metav1.StatusReason{
	http.StatusBadRequest:            metav1.StatusReasonBadRequest,
	http.StatusUnauthorized:          metav1.StatusReasonUnauthorized,
	http.StatusForbidden:             metav1.StatusReasonForbidden,
	http.StatusNotFound:              metav1.StatusReasonNotFound,
	http.StatusMethodNotAllowed:      metav1.StatusReasonMethodNotAllowed,
	http.StatusNotAcceptable:         metav1.StatusReasonNotAcceptable,
	http.StatusConflict:              metav1.StatusReasonConflict,
	http.StatusGone:                  metav1.StatusReasonExpired,
	http.StatusRequestEntityTooLarge: metav1.StatusReasonRequestEntityTooLarge,
	http.StatusUnsupportedMediaType:  metav1.StatusReasonUnsupportedMediaType,
	http.StatusUnprocessableEntity:   metav1.StatusReasonInvalid,
	http.StatusInternalServerError:   metav1.StatusReasonInternalError,
	http.StatusServiceUnavailable:    metav1.StatusReasonServiceUnavailable,
	http.StatusGatewayTimeout:        metav1.StatusReasonTimeout,
}

func (s *Stage) abort(w http.ResponseWriter, f *fault) {
	if message := "ctrlmesh: " + s.blame(f); f.Status == http.StatusTooManyRequests {
		request.FailRetry(w, f.Status, metav1.StatusReasonTooManyRequests, message, 1)
	} else {
		request.Fail(w, f.Status, reasons[f.Status], message)
	}
}

// loseReply sends the request, waits until its answer begins, and then breaks the client's connection or stream.
func loseReply(next http.Handler, r *http.Request) {
	ctx, cancel := context.WithCancel(r.Context())
	defer cancel()
	next.ServeHTTP(&void{header: http.Header{}, answered: cancel}, r.WithContext(ctx))
	panic(http.ErrAbortHandler)
}

// void takes an answer and drops it.
type void struct {
	header   http.Header
	answered func()
}

func (v *void) Header() http.Header { return v.header }
func (v *void) Flush()              {}

func (v *void) WriteHeader(code int) {
	if code >= http.StatusOK {
		v.answered()
	}
}

func (v *void) Write(b []byte) (int, error) {
	v.answered()
	return len(b), nil
}

// Status describes one fault.
type Status struct {
	Injection *rules.Injection
	Fault     *rules.Fault
	Counts    rules.RuleAck
}

// Statuses describes every fault.
func (s *Stage) Statuses() []Status {
	var statuses []Status
	for _, f := range s.current.Load().faults {
		statuses = append(statuses, Status{f.injection, f.Fault, rules.RuleAck{Matched: f.matched.Load(), Injected: f.injected.Load()}})
	}
	return statuses
}

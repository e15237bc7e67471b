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

// Injector injects the faults that it was last given, each until its time is over.
type Injector struct {
	namespace string
	current   atomic.Pointer[faultSet]

	// mu orders changes of the set with the arrival of watches, so that no watch misses one.
	mu      sync.Mutex
	watches map[*watch]struct{}
}

type faultSet struct {
	faults   []fault
	matcher  *match.Matcher
	replaced chan struct{}
}

type fault struct {
	*rules.Fault
	injection *rules.Injection
	// counters also identify the fault from one set to the next.
	*counters
}

type counters struct{ matched, injected atomic.Int64 }

// New returns an Injector with no faults, for a pod in the given namespace.
func New(namespace string) *Injector {
	s := &Injector{namespace: namespace, watches: map[*watch]struct{}{}}
	s.current.Store(&faultSet{matcher: match.New(nil), replaced: make(chan struct{})})
	return s
}

// Set replaces the faults, also for requests that are being delayed and for open watches.
func (s *Injector) Set(injections []rules.Injection) {
	s.mu.Lock()
	defer s.mu.Unlock()
	old, next := s.current.Load(), &faultSet{replaced: make(chan struct{})}
	known := map[[2]string]*counters{}
	for _, f := range old.faults {
		known[[2]string{f.injection.UID, f.Name}] = f.counters
	}
	var matched []match.Rule
	for _, injection := range injections {
		for i := range injection.Faults {
			f := fault{&injection.Faults[i], &injection, known[[2]string{injection.UID, injection.Faults[i].Name}]}
			if f.counters == nil {
				f.counters = &counters{}
			}
			next.faults, matched = append(next.faults, f), append(matched, match.Rule{Match: &f.Match})
		}
	}
	next.matcher = match.New(matched)
	s.current.Store(next)
	for w := range s.watches {
		w.review(s, next)
	}
	close(old.replaced)
}

func (f *fault) running() bool { return time.Now().Before(f.injection.Until) }

// hits decides whether the fault hits a request that matches it.
func (f *fault) hits() bool {
	f.matched.Add(1)
	if rand.N(100) >= f.Percent {
		return false
	}
	f.injected.Add(1)
	return true
}

func (s *Injector) describe(f *fault) string {
	return fmt.Sprintf("injected by fault %s of FaultInjection %s/%s", f.Name, s.namespace, f.injection.Name)
}

// Stage is the faults' place in the chain.
func (s *Injector) Stage(r *http.Request, next http.RoundTripper) (*http.Response, error) {
	set, dropResponse := s.current.Load(), false
	for _, hit := range set.matcher.Match(r) {
		switch f := &set.faults[hit.Rule]; {
		case f.Effect == rules.WatchLag || f.Effect == rules.WatchExpiry || !s.inForce(f) || !f.hits():
		case f.Effect == rules.Abort:
			return s.abort(f), nil
		case f.Effect == rules.DropResponse:
			dropResponse = true
		case !s.delay(r.Context(), f):
			return nil, request.ErrAbort
		}
	}
	switch info := request.From(r.Context()); {
	case dropResponse:
		if resp, err := next.RoundTrip(r); err == nil {
			_ = resp.Body.Close()
		}
		return nil, request.ErrAbort
	case info != nil && info.IsWatch():
		return s.serveWatch(r, next)
	}
	return next.RoundTrip(r)
}

// inForce reports whether a fault is running, and has neither been deleted nor changed since a request met it.
func (s *Injector) inForce(f *fault) bool {
	return f.running() && slices.ContainsFunc(s.current.Load().faults, func(now fault) bool {
		return now.counters == f.counters && now.Effect == f.Effect && now.Duration == f.Duration && now.Percent == f.Percent && now.running()
	})
}

// delay ends early when the fault does. It returns false if the client left.
func (s *Injector) delay(ctx context.Context, f *fault) bool {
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

func (s *Injector) abort(f *fault) *http.Response {
	message := "ctrlmesh: " + s.describe(f)
	if f.Status == http.StatusTooManyRequests {
		return request.RefuseForNow(f.Status, metav1.StatusReasonTooManyRequests, message, 1)
	}
	return request.Refuse(f.Status, reasons[f.Status], message)
}

// Status describes one fault.
type Status struct {
	Injection *rules.Injection
	Fault     *rules.Fault
	Counts    rules.RuleAck
}

// Statuses describes every fault.
func (s *Injector) Statuses() []Status {
	var statuses []Status
	for _, f := range s.current.Load().faults {
		statuses = append(statuses, Status{f.injection, f.Fault, rules.RuleAck{Matched: f.matched.Load(), Injected: f.injected.Load()}})
	}
	return statuses
}

// Package wake makes the operator look at an object now, whatever its backoff says: it delivers the object again, unchanged, on
// the operator's own watches.
package wake

import (
	"context"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/watch"

	"ctrlmesh.dev/ctrlmesh/internal/preview"
	"ctrlmesh.dev/ctrlmesh/proxy/internal/observe"
	"ctrlmesh.dev/ctrlmesh/proxy/internal/request"
	"ctrlmesh.dev/ctrlmesh/proxy/internal/wire"
)

const (
	// fetchTimeout is how long the apiserver has to send an object. It sends nothing for one that a watch does not select.
	fetchTimeout = 2 * time.Second
	// maxRepeats is how many repeated events are remembered.
	maxRepeats = 256
)

// Target is an object.
type Target struct {
	Resource        schema.GroupResource
	Namespace, Name string
}

// Watches is an observer that knows the operator's open watches. Its zero value is ready to use.
type Watches struct {
	mu   sync.Mutex
	open map[*follower]struct{}
	// repeats is replaced, and never changed.
	repeats atomic.Pointer[[]repeat]
}

// repeat is an event that was delivered again, when its watch had come as far as position.
type repeat struct {
	scope             request.Scope
	version, position uint64
}

type follower struct {
	*observe.Stream
	watches *Watches
	// fetching is held for one target at a time. wanted is that target, until an event of the watch's own is about it.
	fetching sync.Mutex
	wanted   atomic.Pointer[Target]
}

// Finished implements observe.Observer.
func (*Watches) Finished(*observe.Request) {}

// Opened implements observe.StreamObserver.
func (w *Watches) Opened(stream *observe.Stream) observe.Follower {
	if stream.Events == nil || strings.Contains(stream.Request.Header.Get("Accept"), "as=Table") {
		return nil
	}
	f := &follower{Stream: stream, watches: w}
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.open == nil {
		w.open = map[*follower]struct{}{}
	}
	w.open[f] = struct{}{}
	return f
}

func (f *follower) Delivered(object *observe.Object) {
	if wanted := f.wanted.Load(); wanted != nil && wanted.Name == object.Name && wanted.Namespace == object.Namespace {
		f.wanted.CompareAndSwap(wanted, nil)
	}
}

func (f *follower) Closed() {
	f.watches.mu.Lock()
	defer f.watches.mu.Unlock()
	delete(f.watches.open, f)
}

// Wake returns when it has tried every watch that may have one of the targets. A target with no resource may be of any that is custom.
func (w *Watches) Wake(targets []Target) {
	w.mu.Lock()
	open := slices.Collect(maps.Keys(w.open))
	w.mu.Unlock()
	var all sync.WaitGroup
	for _, f := range open {
		for _, t := range targets {
			fits := t.Resource == f.GroupResource() || t.Resource.Empty() && preview.IsCustom(f.GroupResource().String())
			if fits && (f.Namespace == "" || f.Namespace == t.Namespace) && (f.Name == "" || f.Name == t.Name) {
				all.Go(func() { f.repeat(t) })
			}
		}
	}
	all.Wait()
}

// repeat sends the very version that the watch has last delivered. Any other would put the operator's cache out of order, and is
// not needed either: an event for it is on its way, or has just come.
func (f *follower) repeat(t Target) {
	f.fetching.Lock()
	defer f.fetching.Unlock()
	f.wanted.Store(&t)
	defer f.wanted.Store(nil)
	event, version := f.fetch(t)
	if event == nil {
		return
	}
	f.Events.Insert(event, func() bool {
		position := f.Position.Load() // It moves after wanted does, so it is read first.
		if version > position || f.wanted.Load() == nil {
			return false
		}
		f.watches.remember(repeat{f.Scope(), version, position})
		return true
	})
}

// fetch gets an object by a short watch that is like the operator's, so that it comes in the same form and under the same selectors.
func (f *follower) fetch(t Target) (event []byte, version uint64) {
	ctx, cancel := context.WithTimeout(f.Request.Context(), fetchTimeout)
	defer cancel()
	selector := fields.OneTermEqualSelector("metadata.name", t.Name).String()
	if own := f.Query.Get("fieldSelector"); own != "" {
		selector += "," + own
	}
	query := url.Values{"watch": {"true"}, "fieldSelector": {selector}, "labelSelector": {f.Query.Get("labelSelector")}}
	lookup := request.NewLookup(f.Request.WithContext(ctx), "", query, f.Request.Header.Get("Accept"))
	info := request.From(lookup.Context())
	info.Verb, info.Namespace, lookup.URL.Path = request.Watch, t.Namespace, info.CollectionPath(t.Namespace)
	resp, err := f.Next.RoundTrip(lookup)
	if err != nil {
		return nil, 0
	}
	defer func() { _ = resp.Body.Close() }()
	events := request.EventsOf(resp)
	if events == nil || events.Format != f.Events.Format {
		return nil, 0
	}
	filter := wire.EventFilter{Keep: func(item wire.Item) wire.Verdict {
		if item.Event == watch.Added && (f.Split == nil || f.View.Reads(f.Split, f.Identity(&observe.Object{Item: item}))) {
			version = item.Version()
		}
		return wire.PassAsModified
	}}
	if event, err = events.Next(); err == nil {
		event, err = filter.Filter(events.Format, event)
	}
	if err != nil || version == 0 {
		return nil, 0
	}
	return event, version
}

func (w *Watches) remember(r repeat) {
	w.mu.Lock()
	defer w.mu.Unlock()
	next := []repeat{r}
	if known := w.repeats.Load(); known != nil {
		next = append(next, (*known)[:min(len(*known), maxRepeats-1)]...)
	}
	w.repeats.Store(&next)
}

// Resume is a stage that comes before the observers. A client goes on from the version of its last event, which for a repeated
// one is old, and would get history again. So it is moved on to where its watch really was.
func (w *Watches) Resume(r *http.Request, next http.RoundTripper) (*http.Response, error) {
	repeats := w.repeats.Load()
	if repeats == nil {
		return next.RoundTrip(r)
	}
	info := request.From(r.Context())
	if !info.IsWatch() && !info.IsList() || info.Query.Has("continue") || info.Query.Get("resourceVersionMatch") == "Exact" {
		return next.RoundTrip(r)
	}
	version, _ := info.StartingPoint()
	if i := slices.IndexFunc(*repeats, func(r repeat) bool { return r.version == version && r.scope == info.Scope() }); i >= 0 {
		r = r.Clone(r.Context())
		info.Query.Set("resourceVersion", strconv.FormatUint((*repeats)[i].position, 10))
		r.URL.RawQuery = info.Query.Encode()
	}
	return next.RoundTrip(r)
}

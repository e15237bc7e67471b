package observe

import (
	"io"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"

	"k8s.io/apimachinery/pkg/watch"

	"ctrlmesh.dev/ctrlmesh/internal/ownership"
	"ctrlmesh.dev/ctrlmesh/internal/state"
	"ctrlmesh.dev/ctrlmesh/proxy/internal/request"
	"ctrlmesh.dev/ctrlmesh/proxy/internal/wire"
)

// Stream is a list or a watch.
type Stream struct {
	*request.Info
	// Afresh says that it begins with all existing objects, rather than go on from earlier ones.
	Afresh bool
	// View is nil unless the pod is sharded, and Split unless the resource is too.
	View  *ownership.View
	Split *ownership.Resource
	// Request is the operator's, and Next the rest of the chain. Events is nil for a list.
	Request *http.Request
	Next    http.RoundTripper
	Events  *request.Events
	// Position is the resourceVersion up to which a watch has been delivered.
	Position atomic.Uint64

	// followers are found at the first object, by when the view that the stream is served under is in force.
	followers func() []Follower
	current   Object
	latest    *highest
}

// Object is one object of a stream. It is valid only during the call that it is given to.
type Object struct {
	wire.Item
	// Initial means that the object existed before the stream began, so that its arrival is no news.
	Initial bool

	version uint64
}

// Set makes it another object of the same stream.
func (o *Object) Set(item wire.Item) { o.Item, o.version = item, item.Version() }

// Version is that of the Item, which is read only once.
func (o *Object) Version() uint64 { return o.version }

// Identity returns what ownership depends on in one of the stream's objects.
func (s *Stream) Identity(o *Object) ownership.Object {
	identity := ownership.Object{Namespace: o.Namespace, Name: o.Name}
	if s.Split != nil {
		identity.Key = s.Split.Key.Read(&o.Item)
	}
	return identity
}

func newStream(info *request.Info, pod *state.State, observers []Observer) *Stream {
	start, resumes := info.StartingPoint()
	s := &Stream{Info: info, Afresh: !resumes, current: Object{Initial: !resumes || info.IsList()}}
	if resumes {
		s.Position.Store(start)
	}
	s.followers = sync.OnceValue(func() (followers []Follower) {
		if access := pod.Snapshot().Access; access != nil {
			s.View, s.Split = access.View, access.View.Layout.Resource(info.GroupResource())
		}
		for _, observer := range observers {
			if streams, ok := observer.(StreamObserver); ok {
				followers = append(followers, streams.Opened(s))
			}
		}
		return slices.DeleteFunc(followers, func(f Follower) bool { return f == nil })
	})
	if info.IsList() {
		info.Listed = &request.ListTap{See: s.deliver}
	}
	return s
}

func (s *Stream) deliver(item wire.Item) {
	s.current.Set(item)
	s.latest.raise(s.current.version)
	s.current.Initial = s.current.Initial && (item.Event == "" || item.Event == watch.Added)
	for _, follower := range s.followers() {
		follower.Delivered(&s.current)
	}
}

// follow has a successful response's objects delivered as the operator reads them.
func (s *Stream) follow(resp *http.Response) {
	s.Events = request.EventsOf(resp)
	followers := s.followers()
	if len(followers) == 0 {
		return
	}
	if s.Events != nil {
		advance := func(version uint64) { s.Position.Store(max(s.Position.Load(), version)) }
		filter := wire.EventFilter{
			Keep:     func(item wire.Item) wire.Verdict { s.deliver(item); advance(s.current.version); return wire.Drop },
			Bookmark: func(version uint64) { s.current.Initial = false; advance(version) },
		}
		s.Events.Edit(func(format wire.Format, event []byte) ([]byte, error) {
			_, _ = filter.Filter(format, event) // An event that cannot be read is for the operator to judge.
			return event, nil
		})
	} else if s.IsList() && !s.Listed.Taken {
		scanAside(resp, func(item wire.Item) wire.Verdict { s.deliver(item); return wire.Drop })
	}
	request.OnClose(resp, func() {
		for _, follower := range followers {
			follower.Closed()
		}
	})
}

// scanAside reads a list beside its way to the operator, who gets the same bytes whatever becomes of that.
func scanAside(resp *http.Response, keep wire.Keep) {
	reader, writer := io.Pipe()
	scanned := make(chan struct{})
	aside := &http.Response{Header: resp.Header.Clone(), Body: reader}
	go func() {
		defer close(scanned)
		if format, body, err := request.Open(aside); err == nil {
			_, _ = wire.FilterList(io.Discard, body, format, keep)
		}
		_, _ = io.Copy(io.Discard, reader)
	}()
	resp.Body = request.Body{Reader: io.TeeReader(resp.Body, writer), Closer: resp.Body}
	request.OnClose(resp, func() {
		_ = writer.Close()
		<-scanned
	})
}

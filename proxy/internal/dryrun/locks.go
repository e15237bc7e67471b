package dryrun

import (
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync"

	jsonpatch "github.com/evanphx/json-patch/v5"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"ctrlmesh.dev/ctrlmesh/internal/election"
	"ctrlmesh.dev/ctrlmesh/proxy/internal/lock"
	"ctrlmesh.dev/ctrlmesh/proxy/internal/request"
	"ctrlmesh.dev/ctrlmesh/proxy/internal/wire"
)

const (
	maxLocks     = 32
	maxLockBytes = 64 << 10
)

// locks keeps a copy's leader-election locks in memory. They start out missing, so the copy leads at once.
type locks struct {
	mu           sync.Mutex
	stored       map[election.Lock]storedLock
	wanted, held []election.Lock
	version      int
}

// storedLock stays in the encoding that its elector wrote it in.
type storedLock struct {
	contentType string
	body        []byte
}

func (l *locks) names() (wanted, held []election.Lock) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Clone(l.wanted), slices.Clone(l.held)
}

// Locks is the stage that answers requests for the Lease or ConfigMap of an election.
func (c *Copy) Locks(r *http.Request, next http.RoundTripper) (*http.Response, error) {
	info := request.From(r.Context())
	if info.Subresource != "" || info.Verb != request.Get && (!info.IsWrite() || info.Verb == request.DeleteCollection) {
		return next.RoundTrip(r)
	}
	kind := election.Lease
	if info.GroupResource() == election.ConfigMap.Resource().GroupResource() {
		kind = election.ConfigMap
	} else if info.GroupResource() != kind.Resource().GroupResource() {
		return next.RoundTrip(r)
	}
	named := lockOf(kind, info)
	if wanted, _ := c.locks.names(); slices.Contains(wanted, named) || lock.IsElection(kind, info.ContentType, info.Body) {
		return c.locks.serve(named, info), nil
	}
	if info.Verb == request.Get {
		resp, err := next.RoundTrip(request.NewLookup(r, info.Name, nil, jsonType))
		if err != nil {
			return nil, err
		}
		if stored, _ := request.ReadAll(resp); lock.IsElection(kind, jsonType, stored) {
			return c.locks.serve(named, info), nil
		}
	}
	return next.RoundTrip(r)
}

func lockOf(kind election.Kind, info *request.Info) election.Lock {
	return election.Lock{Kind: kind, Namespace: info.Namespace, Name: objectOf(info).Name}
}

func (l *locks) serve(lock election.Lock, info *request.Info) *http.Response {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.wanted = appendNew(l.wanted, lock, maxLocks)
	stored, exists := l.stored[lock]
	switch {
	case !exists && info.Verb != request.Create && !info.MayCreate():
		return request.NotFound(info.GroupResource(), lock.Name)
	case info.Verb == request.Get:
		return request.Respond(http.StatusOK, stored.contentType, stored.body)
	case info.Verb == request.Delete:
		delete(l.stored, lock)
		return request.Success()
	}
	stored, err := stored.after(info)
	if err == nil {
		l.version++
		stored.body, err = wire.EditMeta(stored.contentType, stored.body, func(meta *metav1.ObjectMeta) {
			meta.Name, meta.Namespace, meta.ResourceVersion = lock.Name, lock.Namespace, strconv.Itoa(l.version)
		})
	}
	if err != nil {
		return request.BadRequest("cannot keep this lock in memory", err)
	}
	if slices.Contains(l.wanted, lock) && len(stored.body) <= maxLockBytes {
		if l.stored == nil {
			l.stored = map[election.Lock]storedLock{}
		}
		l.stored[lock], l.held = stored, appendNew(l.held, lock, maxLocks)
	}
	if !exists {
		return request.Respond(http.StatusCreated, stored.contentType, stored.body)
	}
	return request.Respond(http.StatusOK, stored.contentType, stored.body)
}

// after returns the lock as a write leaves it. A lock has no lists, so every kind of patch but a JSON patch is a merge.
func (s storedLock) after(info *request.Info) (storedLock, error) {
	contentType, body, err := wire.Normalize(info.ContentType, info.Body)
	switch {
	case err != nil || info.Verb != request.Patch:
		return storedLock{contentType, body}, err
	case s.body == nil:
	case strings.HasPrefix(contentType, string(types.JSONPatchType)):
		var patch jsonpatch.Patch
		if patch, err = jsonpatch.DecodePatch(body); err == nil {
			body, err = patch.Apply(s.body)
		}
	default:
		body, err = jsonpatch.MergePatch(s.body, body)
	}
	return storedLock{jsonType, body}, err
}

package view

import (
	"cmp"
	"net/http"
	"slices"
	"strings"
	"sync"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"ctrlmesh.dev/ctrlmesh/internal/ledger"
	"ctrlmesh.dev/ctrlmesh/internal/ownership"
)

// maxSelectorBytes bounds the field selector. Beyond it, matching the terms costs the apiserver more than it saves.
const maxSelectorBytes = 30_000

// exclusions makes the field selectors by which the apiserver leaves out the namespaces of other shards. A namespace that
// is not named passes, and is dropped from the response, so a stale or short list of names is slower but never wrong.
type exclusions struct {
	mu    sync.Mutex
	known *ledger.Namespaces
	// dropped counts, for each known namespace, the objects that were sent in vain. Where not all namespaces fit into the
	// selector, those with the highest counts do.
	dropped map[string]*int64
	// latest keeps a list's later pages on the selector of its first.
	latest   map[schema.GroupResource]viewSelector
	rejected map[schema.GroupResource]bool
}

type viewSelector struct {
	view  *ownership.View
	terms string
}

// selector returns field selector terms, or "".
func (e *exclusions) selector(known *ledger.Namespaces, view *ownership.View, resource *ownership.Resource, laterPage bool) string {
	e.mu.Lock()
	defer e.mu.Unlock()
	name := resource.GroupResource()
	if e.rejected[name] || !slices.Contains(known.Resources, name.String()) {
		return ""
	}
	if latest := e.latest[name]; laterPage && latest.view != nil && latest.view.Equal(view) {
		return latest.terms
	}
	e.follow(known)
	others := slices.DeleteFunc(slices.Clone(known.Names), func(namespace string) bool { return !view.ReadsNothingIn(resource, namespace) })
	slices.SortStableFunc(others, func(a, b string) int { return cmp.Compare(*e.dropped[b], *e.dropped[a]) })
	var terms strings.Builder
	for _, namespace := range others {
		term := ",metadata.namespace!=" + namespace
		if terms.Len()+len(term) > maxSelectorBytes {
			break
		}
		terms.WriteString(term)
	}
	e.latest[name] = viewSelector{view, strings.TrimPrefix(terms.String(), ",")}
	return e.latest[name].terms
}

// follow takes a new list of namespaces, and keeps the counts of those that are still in it.
func (e *exclusions) follow(known *ledger.Namespaces) {
	if known == e.known {
		return
	}
	if e.known == nil {
		e.latest, e.rejected = map[schema.GroupResource]viewSelector{}, map[schema.GroupResource]bool{}
	}
	dropped := make(map[string]*int64, len(known.Names))
	for _, namespace := range known.Names {
		dropped[namespace] = cmp.Or(e.dropped[namespace], new(int64))
	}
	e.known, e.dropped = known, dropped
}

func (e *exclusions) noteDropped(namespace string) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if count := e.dropped[namespace]; count != nil {
		*count++
	}
}

// mayRejectSelector reports whether a status may be the answer of a server that does not support the selector, or of a
// load balancer for which the URL is too long.
func mayRejectSelector(status int) bool {
	return status == http.StatusBadRequest || status == http.StatusRequestURITooLong || status == http.StatusRequestHeaderFieldsTooLarge
}

func (e *exclusions) noteRejected(resource *ownership.Resource) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.rejected[resource.GroupResource()] = true
}

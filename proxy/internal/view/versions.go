package view

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"strconv"
	"sync"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"ctrlmesh.dev/ctrlmesh/internal/state"
	"ctrlmesh.dev/ctrlmesh/proxy/internal/request"
)

// versionGuard keeps a client from carrying its cache from one view into the next. After the view changes, a watch from
// an older resourceVersion gets a 410, so that the client lists again.
//
// Where "older" ends is found for each resource by itself, since resources in different etcds count their versions apart.
type versionGuard struct {
	mu         sync.Mutex
	boundaries map[schema.GroupResource]*boundary
}

// boundary is where one resource's versions under earlier views end.
type boundary struct {
	viewChange int

	mu    sync.Mutex
	known bool
	// version is the resource's at some time after the view changed. It is 0 if the operator may not list the resource.
	version uint64
	// listed says that a client has started afresh since, and so may rightly hold this very version.
	listed bool
}

// check returns the refusal of a read that goes on from an earlier view. It makes a read that starts afresh consistent,
// if that would accept a state from before the boundary: the watch that follows it would be refused, and on a quiet
// resource that would go on for ever.
func (g *versionGuard) check(r *http.Request, query url.Values, read *state.Read, next http.RoundTripper) (*http.Response, error) {
	if read.ViewChange == 0 {
		return nil, nil
	}
	info := request.From(r.Context())
	version, resumes := info.StartingPoint()
	b := g.boundary(info.GroupResource(), read.ViewChange)
	b.mu.Lock()
	defer b.mu.Unlock()
	// A second look finds out whether etcd has been restored to before the boundary.
	if !b.known || resumes && b.listed && version < b.version {
		current, err := currentVersion(r, next)
		if err != nil {
			return nil, err
		}
		if !b.known || current < b.version {
			b.known, b.version = true, current
		}
	}

	const message = "too old resource version: this pod's shard may have changed since, so it must list again"
	switch {
	case !resumes:
		b.listed = true
		if given := query.Get("resourceVersion"); given == "0" || version != 0 && version < b.version {
			query.Del("resourceVersion")
			if info.IsList() {
				query.Del("resourceVersionMatch")
			}
		}
	case b.listed && version >= b.version, b.version != 0 && version > b.version:
	case info.IsWatch():
		return request.Expired(r, message), nil
	default:
		return request.Refuse(http.StatusGone, metav1.StatusReasonExpired, "ctrlmesh: "+message), nil
	}
	return nil, nil
}

func (g *versionGuard) boundary(resource schema.GroupResource, viewChange int) *boundary {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.boundaries == nil {
		g.boundaries = map[schema.GroupResource]*boundary{}
	}
	b := g.boundaries[resource]
	if b == nil || b.viewChange < viewChange {
		b = &boundary{viewChange: viewChange}
		g.boundaries[resource] = b
	}
	if b.viewChange > viewChange {
		return &boundary{} // The read has been cancelled, and must leave no mark on the next view.
	}
	return b
}

// currentVersion makes a consistent list of at most one object. It returns 0 if the apiserver refuses that list.
func currentVersion(r *http.Request, next http.RoundTripper) (uint64, error) {
	query := url.Values{"limit": {"1"}}
	if name := request.From(r.Context()).Name; name != "" { // RBAC may allow no more.
		query.Set("fieldSelector", fields.OneTermEqualSelector(metav1.ObjectNameField, name).String())
	}
	resp, err := next.RoundTrip(request.NewLookup(r, "", query, "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1,application/json"))
	if err != nil {
		return 0, err
	}
	defer func() { _ = resp.Body.Close() }()
	if resp.StatusCode == http.StatusTooManyRequests || resp.StatusCode >= http.StatusInternalServerError {
		return 0, fmt.Errorf("a list to find the current resourceVersion got status %d", resp.StatusCode)
	}
	var list struct {
		Metadata metav1.ListMeta `json:"metadata"`
	}
	if resp.StatusCode == http.StatusOK {
		err = json.NewDecoder(resp.Body).Decode(&list)
	}
	version, _ := strconv.ParseUint(list.Metadata.ResourceVersion, 10, 64)
	return version, err
}

// Package view narrows lists and watches to the pod's shard. The apiserver does most of that, by label; what it
// lets through for want of a label is dropped from the stream.
package view

import (
	"io"
	"maps"
	"net/http"
	"net/url"
	"strconv"
	"strings"

	"github.com/prometheus/client_golang/prometheus"

	"ctrlmesh.dev/ctrlmesh/internal/rules"
	"ctrlmesh.dev/ctrlmesh/proxy/internal/request"
	"ctrlmesh.dev/ctrlmesh/proxy/internal/state"
	"ctrlmesh.dev/ctrlmesh/proxy/internal/upstream"
	"ctrlmesh.dev/ctrlmesh/proxy/internal/wire"
)

// After patientPages pages with nothing for this shard, the search goes on in pages of at least searchLimit.
const (
	patientPages = 32
	searchLimit  = 500
)

// Stage is the view.
type Stage struct {
	State    *state.State
	Upstream *upstream.Client
	// Filtered returns the counter of dropped objects.
	Filtered func(*request.Info) prometheus.Counter
}

// Wrap serves lists and watches of sharded resources, and leaves the rest to next.
func (s *Stage) Wrap(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		info := request.From(r.Context())
		if !info.IsList() && !info.IsWatch() {
			next.ServeHTTP(w, r)
			return
		}
		read := s.begin(r.Context(), info)
		defer read.End()
		if read.View == nil {
			next.ServeHTTP(w, r.WithContext(read.Context))
			return
		}
		r = r.Clone(read.Context)
		query := url.Values{}
		maps.Copy(query, info.Query)
		if !raiseToFloor(query, info.IsWatch(), read.Floor) {
			refuseExpired(w, r, info)
			return
		}
		resource := read.View.Layout.Resource(info.APIGroup, info.Resource)
		if resource == nil || info.Lock {
			r.URL.RawQuery = query.Encode()
			next.ServeHTTP(w, r)
			return
		}
		s.serve(w, r, query, read.View, resource)
	})
}

func (s *Stage) serve(w http.ResponseWriter, r *http.Request, query url.Values, view *rules.View, resource *rules.Resource) {
	info := request.From(r.Context())
	if view.ReadsAll(resource) {
		r.URL.RawQuery = query.Encode()
		r.Header.Del("Accept-Encoding") // As fast as a filtered read; see upstream.AskReadable.
		s.Upstream.ServeHTTP(w, r)
		return
	}
	narrow(query, view.Selector(resource))
	r.URL.RawQuery = query.Encode()
	dropped := s.Filtered(info)
	keep := func(namespace, name string) bool {
		reads := view.Reads(resource, namespace, name)
		if !reads {
			dropped.Inc()
		}
		return reads
	}
	if info.IsWatch() {
		filter := wire.EventFilter{Keep: keep, Table: strings.Contains(r.Header.Get("Accept"), "Table")}
		s.Upstream.Watch(w, r, filter.Filter)
		return
	}
	upstream.AskReadable(r)
	for pages := 1; ; pages++ {
		token := s.servePage(w, r, keep)
		if token == "" {
			return
		}
		query.Set("continue", token)
		query.Del("resourceVersion")
		query.Del("resourceVersionMatch")
		if limit, err := strconv.Atoi(query.Get("limit")); err == nil && pages == patientPages {
			query.Set("limit", strconv.Itoa(max(limit, searchLimit)))
		}
		r.URL.RawQuery = query.Encode()
	}
}

// narrow adds the shard's requirement to the caller's selector. The apiserver reads only the first selector.
func narrow(query url.Values, requirement string) {
	if requirement != "" {
		if own := query.Get("labelSelector"); strings.TrimSpace(own) != "" {
			requirement = own + "," + requirement
		}
		query.Set("labelSelector", requirement)
	}
	// A Table's rows say whose they are only in their objects.
	if query.Get("includeObject") == "None" {
		query.Set("includeObject", "Metadata")
	}
}

// servePage answers the request, unless the page has nothing for this shard: then it returns the next one's token.
func (s *Stage) servePage(w http.ResponseWriter, r *http.Request, keep wire.Keep) (next string) {
	resp, ok := s.Upstream.Send(w, r)
	if !ok {
		return ""
	}
	if resp.StatusCode != http.StatusOK {
		s.Upstream.Relay(w, r, resp)
		return ""
	}
	s.Upstream.Rewrite(w, r, resp, func(dst io.Writer) error {
		format, body, err := upstream.Open(resp)
		if err != nil {
			return err
		}
		page, err := wire.FilterList(dst, body, format, keep)
		if err == nil && page.Skipped() {
			next = page.Continue
		}
		return err
	})
	return next
}

// Package view narrows lists and watches to the pod's shard. The apiserver does most of that, by a selector that is
// added to the request; what it still lets through is dropped from the response.
package view

import (
	"context"
	"errors"
	"maps"
	"net/http"
	"net/url"
	"strings"

	"ctrlmesh.dev/ctrlmesh/internal/ledger"
	"ctrlmesh.dev/ctrlmesh/internal/ownership"
	"ctrlmesh.dev/ctrlmesh/internal/state"
	"ctrlmesh.dev/ctrlmesh/proxy/internal/keys"
	"ctrlmesh.dev/ctrlmesh/proxy/internal/metrics"
	"ctrlmesh.dev/ctrlmesh/proxy/internal/request"
)

// Filter serves the lists and watches of one pod.
type Filter struct {
	State *state.State
	// Namespaces returns the manager's list of the cluster's namespaces, which may be stale or empty.
	Namespaces func(context.Context) *ledger.Namespaces
	// Filtered returns the counter of dropped objects.
	Filtered func(*request.Info) *metrics.Counter
	Keys     *keys.Store

	versions   versionGuard
	exclusions exclusions
}

// Stage is the filter's place in the chain.
func (f *Filter) Stage(r *http.Request, next http.RoundTripper) (*http.Response, error) {
	info := request.From(r.Context())
	if !info.IsList() && !info.IsWatch() || info.Lookup {
		return next.RoundTrip(r)
	}
	read := f.begin(r.Context(), info)
	resp, err := f.serve(r.WithContext(read.ctx), read.Read, next)
	switch cause := context.Cause(read.ctx); {
	case cause == nil:
	case err != nil && info.IsWatch() && errors.Is(cause, request.ErrExpired):
		resp, err = request.Expired(r, cause.Error()), nil
	case err == nil && info.IsList():
		// The view changed on the way, so this list of the old one may be as new as the lists of the new one.
		_ = resp.Body.Close()
		resp, err = nil, cause
	}
	request.OnClose(resp, read.end)
	return resp, err
}

func (f *Filter) serve(r *http.Request, read *state.Read, next http.RoundTripper) (*http.Response, error) {
	if read.View == nil {
		return next.RoundTrip(r)
	}
	info, query := request.From(r.Context()), url.Values{}
	maps.Copy(query, info.Query)
	if refusal, err := f.versions.check(r, query, read, next); refusal != nil || err != nil {
		return refusal, err
	}
	r = r.Clone(r.Context())
	resource := read.View.Layout.Resource(info.GroupResource())
	if resource == nil || info.Lock || read.View.Serving {
		return send(r, query, "", next)
	}

	judge := f.newJudge(info, read.View, resource)
	// A Table's rows say whose they are only in their objects.
	if query.Get("includeObject") == "None" {
		query.Set("includeObject", "Metadata")
	}
	fetch := f.narrowed(r, query, read.View, resource, next)
	if info.IsList() {
		request.AskReadable(r)
		return filterList(query, fetch, judge.keep) // Only a watch has anything to end.
	}
	resp, err := fetch()
	if events := request.EventsOf(resp); events != nil {
		judge.filterEvents(events, r, next)
	}
	request.OnClose(resp, judge.end)
	return resp, err
}

// narrowed returns a function that sends the request, with the query as it is by then, and with a selector that leaves out
// most objects of other shards: by slot label if they have one, and otherwise by namespace.
func (f *Filter) narrowed(r *http.Request, query url.Values, view *ownership.View, resource *ownership.Resource, next http.RoundTripper) func() (*http.Response, error) {
	var excluded string
	if requirement := view.LabelSelector(resource); requirement != "" {
		// The apiserver reads only the first selector.
		if own := query.Get("labelSelector"); strings.TrimSpace(own) != "" {
			requirement = own + "," + requirement
		}
		query.Set("labelSelector", requirement)
	} else if info := request.From(r.Context()); info.Namespace == "" && info.Name == "" && !resource.ReadAll {
		excluded = f.exclusions.selector(f.Namespaces(r.Context()), view, resource, query.Get("continue") != "")
	}
	return func() (*http.Response, error) {
		resp, err := send(r, query, excluded, next)
		if err != nil || excluded == "" || !mayRejectSelector(resp.StatusCode) {
			return resp, err
		}
		_ = resp.Body.Close()
		excluded = ""
		if resp, err = send(r, query, "", next); err == nil && resp.StatusCode == http.StatusOK {
			f.exclusions.noteRejected(resource)
		}
		return resp, err
	}
}

// send adds the terms to the query's field selector. They need no escaping, which would make them a fifth longer.
func send(r *http.Request, query url.Values, fieldTerms string, next http.RoundTripper) (*http.Response, error) {
	out, target := *r, *r.URL
	out.URL, target.RawQuery = &target, query.Encode()
	if fieldTerms != "" {
		if own := query.Get("fieldSelector"); own != "" {
			fieldTerms += "," + url.QueryEscape(own)
		}
		rest := maps.Clone(query)
		rest.Del("fieldSelector")
		target.RawQuery = strings.TrimPrefix(rest.Encode()+"&fieldSelector="+fieldTerms, "&")
	}
	return next.RoundTrip(&out)
}

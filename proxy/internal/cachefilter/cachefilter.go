// Package cachefilter applies a pod's CacheFilters to its lists and watches. The apiserver does the selecting, and the
// proxy strips managed fields.
package cachefilter

import (
	"io"
	"maps"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"ctrlmesh.dev/ctrlmesh/internal/rules"
	"ctrlmesh.dev/ctrlmesh/proxy/internal/metrics"
	"ctrlmesh.dev/ctrlmesh/proxy/internal/request"
	"ctrlmesh.dev/ctrlmesh/proxy/internal/wire"
)

// Filter serves one pod.
type Filter struct {
	Filters rules.Filters
	// Selected counts a read that was given a selector, and whether the apiserver took it.
	Selected func(info *request.Info, accepted bool)
	// Stripped returns the counter of bytes.
	Stripped func(*request.Info) *metrics.Counter
	// Hides is told when a filter hides an object that the operator creates.
	Hides func(filter, object string)

	mu sync.Mutex
	// nextLook has the resources that the operator has read under a selector, and when a create may next be looked into.
	nextLook map[schema.GroupResource]time.Time
}

// Stage is the filters' place in the chain.
func (f *Filter) Stage(r *http.Request, next http.RoundTripper) (*http.Response, error) {
	info := request.From(r.Context())
	if len(f.Filters) > 0 && !info.DryRun && (info.Verb == request.Create && info.Subresource == "" || info.MayCreate()) {
		return f.watchCreate(r, next)
	}
	if len(f.Filters) == 0 || !info.IsList() && !info.IsWatch() || info.Lookup && info.IsList() || info.Lock {
		return next.RoundTrip(r)
	}
	rule := f.ruleFor(info, slices.Sorted(maps.Keys(f.Filters))...)
	if rule.StripManagedFields && info.IsList() {
		r = r.Clone(r.Context())
		request.AskReadable(r)
	}
	resp, err := f.send(r, rule, next)
	if err != nil || !rule.StripManagedFields || resp.StatusCode != http.StatusOK {
		return resp, err
	}
	return strip(resp, f.Stripped(info))
}

// ruleFor merges some filters' rules that name a request's resource.
func (f *Filter) ruleFor(info *request.Info, filters ...string) (merged rules.FilterRule) {
	names := func(list []string, name string) bool {
		return slices.Contains(list, name) || slices.Contains(list, "*")
	}
	for _, filter := range filters {
		for _, rule := range f.Filters[filter] {
			if names(rule.APIGroups, info.APIGroup) && names(rule.Resources, info.Resource) {
				merged.FieldSelector, merged.LabelSelector = both(merged.FieldSelector, rule.FieldSelector), both(merged.LabelSelector, rule.LabelSelector)
				merged.StripManagedFields = merged.StripManagedFields || rule.StripManagedFields
			}
		}
	}
	return merged
}

func both(a, b string) string {
	if strings.TrimSpace(a) == "" || b == "" {
		return strings.TrimSpace(a) + b
	}
	return a + "," + b
}

// send asks again without the selectors if the apiserver rejects them, as it may for a CRD that came after admission.
func (f *Filter) send(r *http.Request, rule rules.FilterRule, next http.RoundTripper) (*http.Response, error) {
	if rule.FieldSelector+rule.LabelSelector == "" {
		return next.RoundTrip(r)
	}
	selected, query := r.Clone(r.Context()), r.URL.Query()
	for name, selector := range map[string]string{"fieldSelector": rule.FieldSelector, "labelSelector": rule.LabelSelector} {
		if selector != "" {
			query.Set(name, both(query.Get(name), selector))
		}
	}
	selected.URL.RawQuery = query.Encode()
	resp, err := next.RoundTrip(selected)
	rejected := err == nil && resp.StatusCode == http.StatusBadRequest
	if rejected {
		_ = resp.Body.Close()
		resp, err = next.RoundTrip(r)
	}
	if err == nil && resp.StatusCode == http.StatusOK {
		f.Selected(request.From(r.Context()), !rejected)
		f.noteSelected(request.From(r.Context()).GroupResource())
	}
	return resp, err
}

func strip(resp *http.Response, stripped *metrics.Counter) (*http.Response, error) {
	if events := request.EventsOf(resp); events != nil {
		events.Edit(func(format wire.Format, event []byte) ([]byte, error) {
			shorter, err := wire.StripEvent(format, event)
			stripped.Add(max(0, len(event)-len(shorter)))
			return shorter, err
		})
		return resp, nil
	}
	source := resp.Body
	format, body, err := request.Open(resp)
	if err != nil {
		_ = source.Close()
		return nil, err
	}
	reader, writer := io.Pipe()
	go func() {
		err := wire.StripList(writer, body, format, stripped.Add)
		_ = source.Close()
		writer.CloseWithError(err)
	}()
	resp.Body = reader
	return resp, nil
}

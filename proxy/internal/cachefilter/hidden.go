package cachefilter

import (
	"cmp"
	"context"
	"net/http"
	"path"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"ctrlmesh.dev/ctrlmesh/internal/rules"
	"ctrlmesh.dev/ctrlmesh/proxy/internal/objects"
	"ctrlmesh.dev/ctrlmesh/proxy/internal/request"
	"ctrlmesh.dev/ctrlmesh/proxy/internal/wire"
)

// An operator that cannot see what it has made takes it for missing, and makes it again without end.

// lookEvery bounds what looking into a resource's creates costs the apiserver.
const lookEvery = time.Second

func (f *Filter) noteSelected(resource schema.GroupResource) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.nextLook == nil {
		f.nextLook = map[schema.GroupResource]time.Time{}
	}
	if f.nextLook[resource].IsZero() {
		f.nextLook[resource] = time.Now()
	}
}

func (f *Filter) mayLook(resource schema.GroupResource) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	next, selected := f.nextLook[resource]
	if !selected || time.Now().Before(next) {
		return false
	}
	f.nextLook[resource] = time.Now().Add(lookEvery)
	return true
}

// watchCreate sends a write. If that makes an object, or finds it there already, it has the object looked for in the background.
func (f *Filter) watchCreate(r *http.Request, next http.RoundTripper) (*http.Response, error) {
	info := request.From(r.Context())
	resp, err := next.RoundTrip(r)
	if err != nil || info.Lock || resp.StatusCode != http.StatusCreated && (resp.StatusCode != http.StatusConflict || info.Verb != request.Create) ||
		!f.mayLook(info.GroupResource()) {
		return resp, err
	}
	body, err := request.ReadAll(resp)
	name := cmp.Or(strings.Clone(wire.Peek(resp.Header.Get("Content-Type"), body).Name), info.TargetName())
	go f.lookFor(name, r.Clone(context.WithoutCancel(r.Context())), next)
	return resp, err
}

// lookFor asks the apiserver, which alone can apply a field selector.
func (f *Filter) lookFor(name string, r *http.Request, next http.RoundTripper) {
	ctx, cancel := context.WithTimeout(r.Context(), time.Minute)
	defer cancel()
	info := request.From(ctx)
	count := func(rule rules.FilterRule) int {
		query := request.ByName(name)
		query.Set("fieldSelector", both(query.Get("fieldSelector"), rule.FieldSelector))
		query.Set("labelSelector", rule.LabelSelector)
		if found, known, _ := objects.List(r.WithContext(ctx), next, query); known {
			return len(found)
		}
		return -1
	}
	for filter := range f.Filters {
		// The second list tells a hidden object from one that has been deleted since.
		if rule := f.ruleFor(info, filter); rule.FieldSelector+rule.LabelSelector != "" && count(rule) == 0 && count(rules.FilterRule{}) == 1 {
			f.Hides(filter, info.GroupResource().String()+" "+path.Join(info.ObjectNamespace(), name))
		}
	}
}

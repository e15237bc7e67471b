// Package labelled makes a write conditional on the version of its object whose labels the rules went by, so that no label
// can change in between.
package labelled

import (
	"fmt"
	"net/http"
	"slices"

	"k8s.io/apimachinery/pkg/labels"

	"ctrlmesh.dev/ctrlmesh/proxy/internal/objects"
	"ctrlmesh.dev/ctrlmesh/proxy/internal/request"
)

const (
	// maxAttempts bounds how often a write is sent while its object keeps changing.
	maxAttempts = 10
	// noVersion is one that no object has, so a write that names it can only create.
	noVersion = "1"
)

// Stage comes after the rules. If the object has changed in a way that none of them minds, it sends the write again.
func Stage(r *http.Request, next http.RoundTripper) (*http.Response, error) {
	info := request.From(r.Context())
	if !info.IsWrite() || info.DryRun || info.IsConnect() || info.Name == "" || info.Verb == request.Create && !info.IsEviction() {
		return next.RoundTrip(r)
	}
	object := objects.Of(info)
	if len(object.Asked) == 0 {
		return next.RoundTrip(r)
	}
	judged := labels.Set(object.Subject().Labels)
	for attempt := 1; ; attempt++ {
		version := versionOf(object.Stored())
		resp, conditional, err := sendAt(version, r, next)
		if err != nil || !conditional || resp.StatusCode != http.StatusConflict || attempt == maxAttempts {
			return resp, err
		}
		if _, err := request.ReadAll(resp); err != nil {
			return nil, fmt.Errorf("read a conflict: %w", err)
		}
		stored, now := object.Reread(), object.Subject()
		if now == nil || versionOf(stored) == version ||
			slices.ContainsFunc(object.Asked, func(s labels.Selector) bool { return s.Matches(labels.Set(now.Labels)) != s.Matches(judged) }) {
			return resp, nil
		}
	}
}

func versionOf(stored objects.Stored) string {
	if stored.Metadata == nil {
		return noVersion
	}
	return stored.Metadata.ResourceVersion
}

// sendAt sends a write that succeeds only at a version. conditional is false if the answer has nothing to do with that.
func sendAt(version string, r *http.Request, next http.RoundTripper) (resp *http.Response, conditional bool, err error) {
	info := request.From(r.Context())
	contentType, body, err := withVersion(info, version)
	if err != nil {
		return request.BadRequest("cannot make the write conditional on its object's labels", err), false, nil
	}
	if body == nil {
		resp, err = next.RoundTrip(r)
		return resp, false, err
	}
	// Custom resources, among others, refuse an update without a version. Adding one would turn that into a blind overwrite.
	if info.Verb == request.Update {
		if resp, err = next.RoundTrip(request.AsDryRun(r)); err != nil || resp.StatusCode >= http.StatusBadRequest {
			return resp, false, err
		}
		_ = resp.Body.Close()
	}
	resp, err = next.RoundTrip(request.WithBody(r, contentType, body))
	return resp, true, err
}

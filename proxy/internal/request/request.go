// Package request describes a proxied request, parsed once for all stages, and answers one with a Status.
package request

import (
	"context"
	"errors"
	"net/http"
	"net/url"

	"k8s.io/apimachinery/pkg/util/sets"
	apirequest "k8s.io/apiserver/pkg/endpoints/request"
)

// The verbs of resource requests, as RBAC names them.
const (
	Get              = "get"
	List             = "list"
	Watch            = "watch"
	Create           = "create"
	Update           = "update"
	Patch            = "patch"
	Delete           = "delete"
	DeleteCollection = "deletecollection"
)

// ErrExpired, as the cause of a watch's cancelled context, makes the proxy end that watch as the apiserver
// would: between two events, with an ERROR event of code 410 in the stream's own encoding.
var ErrExpired = errors.New("the watch has expired")

// Info is what the operator asked for, read as the apiserver will read it. Stages that rewrite the request
// leave it as it is.
type Info struct {
	apirequest.RequestInfo
	// Query holds the URL's parameters; it is nil if there are none.
	Query url.Values
	// DryRun is set for a write that the apiserver will not store; see Receive.
	DryRun bool
	// Lock is set for requests on the operator's leader-election lock.
	Lock bool
	// OtherLock is set for writes to something that looks like a lock, and is not the one that was configured.
	OtherLock bool
	// InDoubt is set once a write has been sent and no answer has come, so that it may still take effect.
	InDoubt bool

	body []byte
}

var factory = apirequest.RequestInfoFactory{
	APIPrefixes:          map[string]sets.Empty{"api": {}, "apis": {}},
	GrouplessAPIPrefixes: map[string]sets.Empty{"api": {}},
}

// Parse reads the method and URL of r.
func Parse(r *http.Request) (*Info, error) {
	parsed, err := factory.NewRequestInfo(r)
	if err != nil {
		return nil, err
	}
	info := &Info{RequestInfo: *parsed}
	if r.URL.RawQuery != "" {
		info.Query = r.URL.Query()
	}
	return info, nil
}

// IsWrite reports whether the request may change an object.
func (i *Info) IsWrite() bool {
	switch i.Verb {
	case Create, Update, Patch, Delete, DeleteCollection:
		return i.IsResourceRequest
	}
	return false
}

// IsWatch reports whether the response is a stream of events.
func (i *Info) IsWatch() bool { return i.IsResourceRequest && i.Verb == Watch }

// IsList reports whether the response is a list of objects.
func (i *Info) IsList() bool { return i.IsResourceRequest && i.Verb == List }

// IsConnect reports whether the request opens a channel to a pod, node or service rather than touching its object.
func (i *Info) IsConnect() bool {
	switch i.Subresource {
	case "exec", "attach", "portforward", "proxy":
		return i.APIGroup == ""
	}
	return false
}

type contextKey struct{}

// With returns a context that carries info.
func With(ctx context.Context, info *Info) context.Context {
	return context.WithValue(ctx, contextKey{}, info)
}

// From returns the Info that With stored, or nil.
func From(ctx context.Context) *Info {
	info, _ := ctx.Value(contextKey{}).(*Info)
	return info
}

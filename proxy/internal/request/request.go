// Package request is what the proxy's stages have in common: a request, parsed once for all of them, the chain that
// they form, and the responses that they make or edit.
package request

import (
	"cmp"
	"context"
	"encoding/base64"
	"encoding/json"
	"net/http"
	"net/url"
	"path"
	"slices"
	"strconv"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"
	apirequest "k8s.io/apiserver/pkg/endpoints/request"
	"k8s.io/utils/ptr"

	"ctrlmesh.dev/ctrlmesh/proxy/internal/wire"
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

// Info is what the operator asked for, read as the apiserver will read it. A stage that rewrites the URL leaves it as it is.
type Info struct {
	apirequest.RequestInfo
	// Query holds the URL's parameters; it is nil if there are none.
	Query url.Values
	// Body and ContentType are those of a write. DryRun says that the apiserver will not store it. See Receive.
	Body        []byte
	ContentType string
	DryRun      bool
	// WebSocket is set for a watch that the client asked for over WebSocket.
	WebSocket bool
	// Lock is set for requests on the operator's leader-election lock.
	Lock bool
	// OtherLock is set for writes to something that looks like a lock, and is not the one that was configured.
	OtherLock bool
	// Lookup is set for a read that a stage makes for itself; see NewLookup.
	Lookup bool
	// Unanswered is set once the apiserver has turned out to give no answer, so that the answer is the proxy's.
	Unanswered bool
	// Object is what the request is for; see package objects. It is nil for a list or a watch.
	Object Object
	// Listed is set for a list whose objects are observed.
	Listed *ListTap
}

// Object is read when a stage first asks about it.
type Object interface {
	// Matches reports whether a selector matches its labels. known is false if they cannot be read.
	Matches(selector labels.Selector) (matches, known bool)
}

// ListTap lets a stage that reads a list anyway save the observers from reading it again.
type ListTap struct {
	// See is to be called with each object that is passed on, by a stage that has set Taken.
	See   func(wire.Item)
	Taken bool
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
	info.WebSocket = info.IsWatch() && strings.EqualFold(r.Header.Get("Upgrade"), "websocket")
	return info, nil
}

// GroupResource names the resource, without any subresource.
func (i *Info) GroupResource() schema.GroupResource {
	return schema.GroupResource{Group: i.APIGroup, Resource: i.Resource}
}

// ObjectNamespace is "" for a cluster-scoped object. That includes a Namespace, which RBAC counts as inside itself.
func (i *Info) ObjectNamespace() string {
	if i.APIGroup == "" && i.Resource == "namespaces" {
		return ""
	}
	return i.Namespace
}

// CollectionPath is the path of the request's resource in a namespace, or with "" in the whole cluster.
func (i *Info) CollectionPath(namespace string) string {
	if namespace != "" {
		namespace = "namespaces/" + namespace
	}
	return path.Join("/", i.APIPrefix, i.APIGroup, i.APIVersion, namespace, i.Resource)
}

// IsWrite reports whether the request may change an object.
func (i *Info) IsWrite() bool {
	switch i.Verb {
	case Create, Update, Patch, Delete, DeleteCollection:
		return i.IsResourceRequest
	}
	return false
}

// MayCreate reports whether a write that names its object would create it, if it did not exist.
func (i *Info) MayCreate() bool {
	return i.Subresource == "" && (i.Verb == Update || i.IsApply())
}

// IsApply reports whether the request is a server-side apply.
func (i *Info) IsApply() bool { return strings.HasPrefix(i.ContentType, "application/apply-patch") }

// IsQuestion is true of reviews and token requests, which are creates that store nothing.
func (i *Info) IsQuestion() bool {
	review := i.APIGroup == "authentication.k8s.io" || i.APIGroup == "authorization.k8s.io"
	return i.IsResourceRequest && i.Verb == Create && (review || i.APIGroup == "" && i.Resource == "serviceaccounts" && i.Subresource == "token")
}

// HonoursDryRun reports whether a write is known to store nothing with dryRun in its URL, given the groups that the apiserver
// itself serves. A delete or an eviction may take its options from its body instead.
func (i *Info) HonoursDryRun(ownGroups []string) bool {
	return slices.Contains(ownGroups, i.APIGroup) && !i.IsDelete() && (i.APIGroup != "" || i.Resource != "bindings") &&
		slices.Contains([]string{"", "status", "scale", "finalize", "approval", "ephemeralcontainers", "resize"}, i.Subresource)
}

// Orphans reports whether a delete leaves its object's dependents.
func (i *Info) Orphans() bool {
	var options metav1.DeleteOptions
	if len(i.Body) == 0 || wire.Decode(i.ContentType, i.Body, &options, options.Unmarshal) != nil {
		return i.Query.Get("propagationPolicy") == string(metav1.DeletePropagationOrphan)
	}
	return ptr.Deref(options.PropagationPolicy, "") == metav1.DeletePropagationOrphan
}

// IsWatch reports whether the response is a stream of events.
func (i *Info) IsWatch() bool { return i.IsResourceRequest && i.Verb == Watch }

// IsList reports whether the response is a list of objects.
func (i *Info) IsList() bool { return i.IsResourceRequest && i.Verb == List }

// IsStreamingList reports whether the request is the watch by which a current informer lists.
func (i *Info) IsStreamingList() bool {
	values := i.Query["sendInitialEvents"]
	return i.IsWatch() && len(values) > 0 && values[0] != "0" && !strings.EqualFold(values[0], "false")
}

// StartingPoint returns the resourceVersion that a read names, or 0, and whether it goes on from exactly there.
// A version that is no number is for the apiserver to judge.
func (i *Info) StartingPoint() (version uint64, resumes bool) {
	if token := i.Query.Get("continue"); token != "" {
		var content struct {
			Version int64 `json:"rv"`
		}
		if text, err := base64.RawURLEncoding.DecodeString(token); err == nil {
			_ = json.Unmarshal(text, &content)
		}
		return uint64(max(content.Version, 0)), content.Version > 0
	}
	version, _ = strconv.ParseUint(i.Query.Get("resourceVersion"), 10, 64)
	if i.IsWatch() {
		return version, version != 0 && !i.IsStreamingList()
	}
	return version, version != 0 && i.Query.Get("resourceVersionMatch") == string(metav1.ResourceVersionMatchExact)
}

// Scope is what a list or watch asks for.
type Scope struct {
	Resource                                      schema.GroupResource
	Namespace, Name, LabelSelector, FieldSelector string
}

// Scope returns that of a list or watch.
func (i *Info) Scope() Scope {
	return Scope{i.GroupResource(), i.Namespace, i.Name, i.Query.Get("labelSelector"), i.Query.Get("fieldSelector")}
}

// TargetName is the name of the request's object. For a create that is the name in its body or, if that is to be generated, its prefix.
func (i *Info) TargetName() string {
	if i.Name != "" || i.Verb != Create {
		return i.Name
	}
	meta, _ := wire.ObjectMeta(i.ContentType, i.Body) // The apiserver refuses a body that has no readable name.
	return cmp.Or(meta.Name, meta.GenerateName)
}

// MetadataInBody returns that of the object which a write sends, or as much of it as a merge patch has.
func (i *Info) MetadataInBody() (*metav1.PartialObjectMetadata, error) {
	object := &metav1.PartialObjectMetadata{}
	return object, wire.Decode(i.ContentType, i.Body, object, object.Unmarshal)
}

// IsDelete reports whether the request deletes objects, in any of the ways to.
func (i *Info) IsDelete() bool {
	return i.IsResourceRequest && (i.Verb == Delete || i.Verb == DeleteCollection || i.IsEviction())
}

// DeletesContents reports whether deleting the request's object deletes others of any number: it is a Namespace or a definition.
func (i *Info) DeletesContents() bool {
	return i.APIGroup == "" && i.Resource == "namespaces" || i.APIGroup == "apiextensions.k8s.io" && i.Resource == "customresourcedefinitions"
}

// IsEvent reports whether the request is for Events, in either of their API groups.
func (i *Info) IsEvent() bool {
	return i.Resource == "events" && (i.APIGroup == "" || i.APIGroup == "events.k8s.io")
}

// IsIncidental reports whether a write is one that any pod makes beside its work: of a lock, an Event, a review or a token.
func (i *Info) IsIncidental() bool {
	switch i.APIGroup {
	case "":
		return i.Lock || i.Resource == "events" || i.Subresource == "token"
	case "events.k8s.io", "coordination.k8s.io", "authentication.k8s.io", "authorization.k8s.io":
		return true
	}
	return false
}

// IsEviction reports whether the request deletes a pod by evicting it.
func (i *Info) IsEviction() bool {
	return i.Verb == Create && i.APIGroup == "" && i.Resource == "pods" && i.Subresource == "eviction"
}

// IsConnect reports whether the request opens a channel to a pod, node or service rather than touching its object.
func (i *Info) IsConnect() bool {
	switch i.Subresource {
	case "exec", "attach", "portforward", "proxy":
		return i.APIGroup == ""
	}
	return false
}

// NewLookup returns a GET of r's resource, with the credentials of r, for a stage to send to the stages after it.
// With no name it is a list.
func NewLookup(r *http.Request, name string, query url.Values, accept string) *http.Request {
	info := *From(r.Context())
	info.Verb, info.Name, info.Subresource, info.Query, info.Lookup = Get, name, "", query, true
	info.Body, info.DryRun, info.Listed = nil, false, nil
	if name == "" {
		info.Verb = List
	}
	lookup := r.Clone(With(r.Context(), &info))
	lookup.Method, lookup.Body, lookup.GetBody, lookup.ContentLength = http.MethodGet, nil, nil, 0
	lookup.URL = &url.URL{Path: path.Join(info.CollectionPath(info.ObjectNamespace()), name), RawQuery: query.Encode()}
	lookup.Header.Set("Accept", accept)
	lookup.Header.Del("Accept-Encoding")
	lookup.Header.Del("Content-Type") // Discovery refuses that of a patch.
	return lookup
}

// ByName is the query of a list of one object.
func ByName(name string) url.Values {
	return url.Values{"fieldSelector": {fields.OneTermEqualSelector(metav1.ObjectNameField, name).String()}}
}

type contextKey struct{}

// With returns a context that carries info.
func With(ctx context.Context, info *Info) context.Context {
	return context.WithValue(ctx, contextKey{}, info)
}

// From returns the Info that With stored. It is nil for an outbound call.
func From(ctx context.Context) *Info {
	info, _ := ctx.Value(contextKey{}).(*Info)
	return info
}

// Package objects is where the proxy's stages get an object's metadata: from the operator's own lists and watches, or by a
// read with the operator's own credentials, which is made at most once for a request.
package objects

import (
	"context"
	"net/http"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"ctrlmesh.dev/ctrlmesh/internal/ownership"
	"ctrlmesh.dev/ctrlmesh/proxy/internal/keys"
	"ctrlmesh.dev/ctrlmesh/proxy/internal/prompt"
	"ctrlmesh.dev/ctrlmesh/proxy/internal/request"
)

// Source serves one pod. Its zero value is ready to use.
type Source struct {
	// Keys are those of the objects that the operator has been given.
	Keys keys.Store
	// Prompts are the edits that the operator has been given.
	Prompts   prompt.Tracker
	discovery discovery
}

// Object is the object of one request, or the objects of a deletecollection.
type Object struct {
	source *Source
	r      *http.Request
	next   http.RoundTripper

	stored *Stored
	chains *chains
	impact *Impact
	// Comparison is nil unless Compare has read the object on both sides of the write.
	Comparison *Comparison
	// Asked are the selectors that its labels have been tried against.
	Asked []labels.Selector
}

// Stored is one reading of an object.
type Stored struct {
	// Metadata is nil if there is no such object, or if it is not Known.
	Metadata *metav1.PartialObjectMetadata
	// Known is false if the operator may neither get nor list the object, or if there is an Err.
	Known bool
	Err   error
}

// Stage comes before those that ask about objects. It reads nothing until one does.
func (s *Source) Stage(r *http.Request, next http.RoundTripper) (*http.Response, error) {
	if info := request.From(r.Context()); !info.IsList() && !info.IsWatch() {
		info.Object = &Object{source: s, r: r, next: next}
	}
	return next.RoundTrip(r)
}

// Of returns the object of a request that is neither a list nor a watch.
func Of(info *request.Info) *Object { return info.Object.(*Object) }

func (o *Object) info() *request.Info { return request.From(o.r.Context()) }

// Stored returns the object as it was when it was first asked for.
func (o *Object) Stored() Stored {
	if o.stored == nil {
		o.Reread()
	}
	return *o.stored
}

// Reread is for a stage that has learnt that the object has changed.
func (o *Object) Reread() Stored {
	o.stored = new(readMetadata(o.r, o.next, o.info().Name))
	return *o.stored
}

// Exists reports whether an object of the request's resource and namespace is known to exist. It may be called after the request.
func (o *Object) Exists(name string) bool {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(o.r.Context()), time.Minute)
	defer cancel()
	return readMetadata(o.r.WithContext(ctx), o.next, name).Metadata != nil
}

// Subject returns the metadata that rules go by: that of the stored object or, for a write that creates it, that in the body.
// It is empty for an object that does not exist and is not being made, and nil if it cannot be known.
func (o *Object) Subject() *metav1.PartialObjectMetadata {
	info := o.info()
	switch {
	case info.Name == "" && info.Verb != request.Create, info.Name != "" && !o.Stored().Known:
		return nil
	case info.Name != "" && o.stored.Metadata != nil:
		return o.stored.Metadata
	case info.Name != "" && !info.MayCreate():
		return &metav1.PartialObjectMetadata{}
	}
	if sent, err := info.MetadataInBody(); err == nil {
		return sent
	}
	return nil
}

// Matches implements request.Object.
func (o *Object) Matches(selector labels.Selector) (matches, known bool) {
	subject := o.Subject()
	if subject == nil {
		return false, false
	}
	o.Asked = append(o.Asked, selector)
	return selector.Matches(labels.Set(subject.Labels)), true
}

// DeliveredKey returns the key with which the operator was given the object, if it was.
func (o *Object) DeliveredKey(resource *ownership.Resource) (ownership.Key, bool) {
	return o.source.Keys.Key(resource, o.info().ObjectNamespace(), o.info().Name)
}

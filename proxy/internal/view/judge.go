package view

import (
	"cmp"
	"errors"
	"io"
	"net/http"
	"strconv"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"ctrlmesh.dev/ctrlmesh/internal/ownership"
	"ctrlmesh.dev/ctrlmesh/proxy/internal/keys"
	"ctrlmesh.dev/ctrlmesh/proxy/internal/request"
	"ctrlmesh.dev/ctrlmesh/proxy/internal/wire"
)

// judge decides on each object of one list or watch.
type judge struct {
	view     *ownership.View
	resource *ownership.Resource
	dropped  func(namespace string)
	// passed is told of a list's objects.
	passed func(wire.Item)
	// keys is nil for a resource without keys.
	keys *keys.Table
	// end is called when a watch closes.
	end func()
	// left is set while the event at hand is of an object that has changed its key, and so left the view.
	left *departure
}

type departure struct {
	namespace, name string
	version         uint64
}

func (f *Filter) newJudge(info *request.Info, view *ownership.View, resource *ownership.Resource) *judge {
	counter := f.Filtered(info)
	j := &judge{view: view, resource: resource, end: func() {}, passed: func(wire.Item) {}}
	j.dropped = func(namespace string) { counter.Inc(); f.exclusions.noteDropped(namespace) }
	if tap := info.Listed; tap != nil {
		tap.Taken, j.passed = true, tap.See
	}
	if resource.HasKeys() {
		j.keys, j.end = f.Keys.Open(resource, info)
	}
	return j
}

func (j *judge) keep(item wire.Item) wire.Verdict {
	object, verdict := ownership.Object{Namespace: item.Namespace, Name: item.Name}, wire.Drop
	if j.keys != nil {
		object.Key = j.resource.Key.Read(item)
		verdict = j.keys.Judge(item, object.Key.Value, j.view.Reads(j.resource, object))
	} else if j.view.Reads(j.resource, object) {
		verdict = wire.Pass
	}
	switch verdict {
	case wire.Drop:
		j.dropped(item.Namespace)
	case wire.PassAsDeleted:
		j.left = &departure{strings.Clone(item.Namespace), strings.Clone(item.Name), item.Version()}
	default:
		j.passed(item)
	}
	return verdict
}

// filterEvents narrows the watch r. The DELETED event of an object that has changed its key carries the object as it was
// before, as the apiserver's does under a label selector: that is how the operator finds the parent which has lost it.
func (j *judge) filterEvents(events *request.Events, r *http.Request, next http.RoundTripper) {
	filter, expired := wire.EventFilter{Keep: j.keep, Table: strings.Contains(r.Header.Get("Accept"), "Table")}, false
	events.Edit(func(format wire.Format, event []byte) ([]byte, error) {
		if expired {
			return nil, io.EOF
		}
		j.left = nil
		event, err := filter.Filter(format, event)
		if err != nil || j.left == nil || filter.Table {
			return event, err
		}
		if event, err = j.left.withPrevious(format, event, r, next); err != nil {
			// After a new list, an informer hands out the last state that it had, which serves as well.
			expired = true
			return request.ExpiredEvent(format, "an object has left this pod's shard, and its previous version cannot be read: "+err.Error())
		}
		return event, nil
	})
}

func (d *departure) withPrevious(format wire.Format, event []byte, watch *http.Request, next http.RoundTripper) ([]byte, error) {
	info, query, accept := *request.From(watch.Context()), request.ByName(d.name), format.ContentType()
	info.Namespace = d.namespace
	query.Set("resourceVersion", strconv.FormatUint(d.version-1, 10))
	query.Set("resourceVersionMatch", string(metav1.ResourceVersionMatchExact))
	if strings.Contains(watch.Header.Get("Accept"), "as=PartialObjectMetadata") {
		accept += ";as=PartialObjectMetadataList;g=meta.k8s.io;v=v1"
	}
	resp, err := next.RoundTrip(request.NewLookup(watch.WithContext(request.With(watch.Context(), &info)), "", query, accept))
	if err != nil {
		return nil, err
	}
	list, err := request.ReadAll(resp)
	if err != nil || resp.StatusCode != http.StatusOK {
		return nil, cmp.Or(err, errors.New(resp.Status))
	}
	return wire.WithFirstItem(format, event, list, strconv.FormatUint(d.version, 10))
}

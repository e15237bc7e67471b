package view

import (
	"k8s.io/apimachinery/pkg/watch"

	"ctrlmesh.dev/ctrlmesh/internal/ownership"
	"ctrlmesh.dev/ctrlmesh/proxy/internal/keys"
	"ctrlmesh.dev/ctrlmesh/proxy/internal/load"
	"ctrlmesh.dev/ctrlmesh/proxy/internal/request"
	"ctrlmesh.dev/ctrlmesh/proxy/internal/wire"
)

// judge returns the function that decides on each object of one list or watch, and the one to call at its end.
func (f *Filter) judge(info *request.Info, view *ownership.View, resource *ownership.Resource) (keep wire.Keep, end func()) {
	_, resumes := startingPoint(info)
	scope := load.Scope{Resource: info.GroupResource(), Namespace: info.Namespace, LabelSelector: info.Query.Get("labelSelector"), FieldSelector: info.Query.Get("fieldSelector")}
	stream, dropped, closed := f.Load.Begin(view, scope, info.IsWatch(), !resumes), f.Filtered(info), func() {}
	var table *keys.Table
	if resource.HasKeys() {
		if table = f.Keys.Table(resource); !resumes {
			table.BeginList(scope == load.Scope{Resource: scope.Resource} && info.Name == "" && info.Query.Get("limit") != "1")
		}
		if info.IsWatch() {
			closed = table.Watching()
		}
	}
	keep = func(item wire.Item) wire.Verdict {
		object, verdict := ownership.Object{Namespace: item.Namespace, Name: item.Name}, wire.Drop
		if table != nil {
			object.Key = resource.Key.Read(item)
			verdict = table.Judge(item, object.Key.Value, view.Reads(resource, object))
		} else if view.Reads(resource, object) {
			verdict = wire.Pass
		}
		switch verdict {
		case wire.Drop:
			dropped.Inc()
			f.exclusions.noteDropped(item.Namespace)
			return verdict
		case wire.PassAsAdded:
			item.Event = watch.Added
		case wire.PassAsDeleted:
			item.Event = watch.Deleted
		}
		stream.Count(item.Event, resource.UnitOf(object))
		return verdict
	}
	return keep, func() { stream.End(); closed() }
}

package view

import (
	"k8s.io/apimachinery/pkg/watch"

	"ctrlmesh.dev/ctrlmesh/internal/ownership"
	"ctrlmesh.dev/ctrlmesh/proxy/internal/health"
	"ctrlmesh.dev/ctrlmesh/proxy/internal/keys"
	"ctrlmesh.dev/ctrlmesh/proxy/internal/load"
	"ctrlmesh.dev/ctrlmesh/proxy/internal/request"
	"ctrlmesh.dev/ctrlmesh/proxy/internal/wire"
)

// judge decides on each object of one list or watch, and tells those who keep track of them.
type judge struct {
	view     *ownership.View
	resource *ownership.Resource
	dropped  func(namespace string)
	lag      *health.Stream
	// keys is nil for a resource without keys, and load for one that every shard reads.
	keys         *keys.Table
	stopWatching func()
	load         *load.Stream
}

func (f *Filter) newJudge(info *request.Info, view *ownership.View, resource *ownership.Resource) *judge {
	_, resumes := startingPoint(info)
	scope := load.Scope{Resource: info.GroupResource(), Namespace: info.Namespace, LabelSelector: info.Query.Get("labelSelector"), FieldSelector: info.Query.Get("fieldSelector")}
	counter := f.Filtered(info)
	j := &judge{
		view: view, resource: resource, lag: f.Health.Begin(view, scope.Resource, info.IsWatch(), !resumes), stopWatching: func() {},
		dropped: func(namespace string) { counter.Inc(); f.exclusions.noteDropped(namespace) },
	}
	if !resource.ReadAll {
		j.load = f.Load.Begin(view, scope, info.IsWatch(), !resumes)
	}
	if resource.HasKeys() {
		if j.keys = f.Keys.Table(resource); !resumes {
			j.keys.BeginList(scope == load.Scope{Resource: scope.Resource} && info.Name == "" && info.Query.Get("limit") != "1")
		}
		if info.IsWatch() {
			j.stopWatching = j.keys.Watching()
		}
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
		return verdict
	case wire.PassAsAdded:
		item.Event = watch.Added
	case wire.PassAsDeleted:
		item.Event = watch.Deleted
	}
	j.load.Count(item.Event, j.resource.UnitOf(object))
	if item.Event == watch.Deleted || j.view.WritesAlone(j.resource, object) {
		j.lag.Note(item)
	}
	return verdict
}

// end is called when a watch closes.
func (j *judge) end() {
	j.load.End()
	j.lag.End()
	j.stopWatching()
}

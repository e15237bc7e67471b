package objects

import (
	"encoding/json"
	"fmt"
	"net/http"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"ctrlmesh.dev/ctrlmesh/internal/rules"
	"ctrlmesh.dev/ctrlmesh/proxy/internal/diff"
	"ctrlmesh.dev/ctrlmesh/proxy/internal/effect"
	"ctrlmesh.dev/ctrlmesh/proxy/internal/request"
)

// Impact is what a write would do.
type Impact struct {
	// Effects are those that it has or, unless they are Known, those that such a write can have.
	Effects []rules.Effect
	Known   bool
	// before and after are a workload's, if the write changes one.
	before, after effect.Object
}

// possibleEffects needs no lookup.
func possibleEffects(info *request.Info) []rules.Effect {
	if !info.IsWrite() || info.DryRun {
		return nil
	}
	switch resource := info.GroupResource().String(); {
	case info.IsDelete() && slices.Contains(effect.Data, resource):
		return []rules.Effect{rules.DeleteData}
	case info.IsDelete() && resource == "pods":
		return []rules.Effect{rules.Restart}
	case !slices.Contains(effect.Workloads, resource) || info.Subresource == "status":
		return nil
	case info.IsDelete() || info.Subresource == "scale":
		return []rules.Effect{rules.ScaleDown}
	case info.Verb == request.Create:
		return []rules.Effect{rules.Restart}
	}
	return []rules.Effect{rules.Restart, rules.ScaleDown}
}

// Has reports whether the request has one of some effects. It looks things up only if it can have one.
func (o *Object) Has(effects []rules.Effect) (has, known bool) {
	anyOf := func(found []rules.Effect) bool {
		return slices.ContainsFunc(found, func(e rules.Effect) bool { return slices.Contains(effects, e) })
	}
	if !anyOf(possibleEffects(o.info())) {
		return false, true
	}
	return anyOf(o.Impact().Effects), o.Impact().Known
}

// Impact is found out once.
func (o *Object) Impact() *Impact {
	if o.impact != nil {
		return o.impact
	}
	possible := possibleEffects(o.info())
	switch {
	case possible == nil:
		o.impact = &Impact{Known: true}
	case o.info().IsDelete():
		o.impact = o.impactOfDelete()
	default:
		o.impact = o.impactOfChange()
	}
	if !o.impact.Known {
		o.impact.Effects = possible
	}
	return o.impact
}

func (o *Object) impactOfDelete() *Impact {
	info, impact := o.info(), &Impact{}
	judge := func(object effect.Object) {
		impact.before = object
		impact.Effects = append(impact.Effects, effect.OfDelete(info.GroupResource().String(), object, info.Orphans()).Effects...)
	}
	if info.Name == "" {
		impact.Known, _ = each(o.r, o.next, o.selectors(), whole, judge)
		return impact
	}
	var object *effect.Object
	if object, impact.Known, _ = read[effect.Object](o.r, o.next, info.Name, whole); object != nil {
		judge(*object)
	}
	return impact
}

// impactOfChange compares the stored workload with what a dry run would store, since defaults make an unchanged template look changed.
func (o *Object) impactOfChange() *Impact {
	const attempts = 3
	info := o.info()
	for range attempts {
		var after effect.Object
		trial := request.AsDryRun(o.r)
		request.From(trial.Context()).Lookup = true
		trial.Header.Set("Accept", whole.accept)
		trial.Header.Del("Accept-Encoding")
		switch code, err := get(trial, o.next, &after); {
		case code == http.StatusConflict || code == http.StatusNotFound || code == http.StatusUnprocessableEntity:
			return &Impact{Known: true} // The write itself will fail in the same way.
		case err != nil || after == nil:
			return &Impact{}
		case code == http.StatusCreated:
			return o.impactOfCreate(after)
		}
		before, known, _ := read[effect.Object](o.r, o.next, info.Name, whole)
		if !known {
			break
		}
		if before == nil || version(*before) != version(after) {
			continue
		}
		if info.Subresource == "scale" {
			replicas, _, _ := unstructured.NestedInt64(after, "spec", "replicas")
			after = (&unstructured.Unstructured{Object: *before}).DeepCopy().Object
			_ = unstructured.SetNestedField(after, replicas, "spec", "replicas") // Every workload has a spec.
		}
		return &Impact{Effects: effect.OfChange(info.GroupResource().String(), *before, after).Effects, Known: true, before: *before, after: after}
	}
	return &Impact{}
}

func version(object effect.Object) string {
	return (&unstructured.Unstructured{Object: object}).GetResourceVersion()
}

// Fields returns the paths of some fields that the write changes.
func (i *Impact) Fields(limit int) (paths []string) {
	if i.before == nil || i.after == nil {
		return nil
	}
	before, _ := json.Marshal(effect.Object{"spec": i.before["spec"]}) // They came from JSON.
	after, _ := json.Marshal(effect.Object{"spec": i.after["spec"]})
	for _, field := range diff.Fields(before, after) {
		if len(paths) < limit {
			paths = append(paths, fmt.Sprintf("%.200s", field.Path))
		}
	}
	return paths
}

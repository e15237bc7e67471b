package previewer

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"ctrlmesh.dev/ctrlmesh/internal/apiresources"
	"ctrlmesh.dev/ctrlmesh/internal/ownership"
	"ctrlmesh.dev/ctrlmesh/internal/preview"
)

// sampleSize is about how many objects take part in the rebuild, where there are more.
const sampleSize = 600

// usersTools are field managers that an operator may share with people, if it runs those programs.
var usersTools = []string{"kubectl", "helm"}

// Evidence is how much of a resource the operator has been seen to work on.
type Evidence struct {
	Resource string `json:"resource"`
	Objects  int    `json:"objects"`
	// Exercised counts those that it wrote, or wrote a child of, when it had to build everything again.
	Exercised int `json:"exercised"`
}

// planRebuild goes by what a copy has come across in the cluster as it is.
func (p *Previewer) planRebuild(control *Copy, layout *ownership.Layout) *preview.Rebuild {
	rebuild := &preview.Rebuild{Managers: slices.Clone(control.Managers), Namespaces: sample(control.Objects, layout)}
	for _, read := range control.Reads {
		if kind := p.kindOf(read.Resource); preview.IsCustom(kind) {
			rebuild.OwnerKinds, rebuild.Managers = append(rebuild.OwnerKinds, kind), append(rebuild.Managers, control.ChildManagers[kind]...)
		}
	}
	rebuild.Managers = slices.DeleteFunc(rebuild.Managers, func(manager string) bool {
		return slices.ContainsFunc(usersTools, func(tool string) bool { return strings.HasPrefix(manager, tool) })
	})
	for _, m := range mounts(&p.Today.Template.Spec) {
		rebuild.Except = append(rebuild.Except, preview.Object{Resource: m.resource, Namespace: p.Namespace, Name: *m.name})
	}
	return rebuild
}

// kindOf writes a resource's kind as preview.KindOf does.
func (p *Previewer) kindOf(resource string) string {
	return apiresources.KindOf(p.Resources[schema.ParseGroupResource(resource)]).GroupKind().String()
}

// sample picks whole namespaces, so that each shard has some of every resource that it has at all. It returns nil for all.
func sample(objects map[string]map[string]int, layout *ownership.Layout) (picked []string) {
	sizes, total := map[string]int{}, 0
	for _, counts := range objects {
		for namespace, count := range counts {
			if namespace != "" {
				sizes[namespace], total = sizes[namespace]+count, total+count
			}
		}
	}
	if total <= sampleSize {
		return nil
	}
	// The smallest of the namespaces that have the most kinds come first, since most have only what Kubernetes puts into each.
	kinds := func(namespace string) (n int) {
		for _, counts := range objects {
			n += min(1, counts[namespace])
		}
		return n
	}
	order := slices.SortedFunc(maps.Keys(sizes), func(a, b string) int { return cmp.Or(kinds(b)-kinds(a), sizes[a]-sizes[b], cmp.Compare(a, b)) })
	covered, total := map[[2]string]bool{}, 0
	for _, namespace := range order {
		needed := false
		for resource, counts := range objects {
			if group := [2]string{resource, shardOf(layout, resource, namespace)}; counts[namespace] > 0 && !covered[group] {
				covered[group], needed = true, true
			}
		}
		if needed || total+sizes[namespace] <= sampleSize {
			picked, total = append(picked, namespace), total+sizes[namespace]
		}
	}
	slices.Sort(picked)
	return picked
}

func shardOf(layout *ownership.Layout, resource, namespace string) string {
	if layout == nil || layout.Resource(schema.ParseGroupResource(resource)) == nil {
		return ""
	}
	return layout.Owner(layout.Resource(schema.ParseGroupResource(resource)), ownership.Object{Namespace: namespace}).Shard
}

// evidence counts, for each resource that a copy reads, the objects that led to a write.
func (p *Previewer) evidence(control *Copy) (all []Evidence) {
	for _, resource := range slices.Sorted(maps.Keys(control.Objects)) {
		e, exercised := Evidence{Resource: resource}, map[string]bool{}
		for _, count := range control.Objects[resource] {
			e.Objects += count
		}
		e.Objects += len(slices.DeleteFunc(slices.Clone(p.samples), func(s preview.Edit) bool { return s.Resource != resource || s.Stored != nil }))
		for _, f := range control.Findings {
			switch {
			case !f.Action.Writes() || p.IsInstallation(f):
			case f.Resource == resource:
				exercised[f.Path()] = true
			case f.Owner != nil && f.Owner.Kind == p.kindOf(resource) && p.Resources[schema.ParseGroupResource(resource)].Namespaced:
				exercised[f.Namespace+"/"+f.Owner.Name] = true
			case f.Owner != nil && f.Owner.Kind == p.kindOf(resource):
				exercised[f.Owner.Name] = true
			}
		}
		e.Exercised = min(e.Objects, len(exercised))
		all = append(all, e)
	}
	return all
}

// IsInstallation reports whether a write is one by which the operator sets itself up, and so no evidence of its work.
func (p *Previewer) IsInstallation(f preview.Finding) bool {
	if preview.IsCustom(f.Resource) || f.Owner != nil && preview.IsCustom(f.Owner.Kind) {
		return false
	}
	return slices.Contains(apiserverGroups, schema.ParseGroupResource(f.Resource).Group) || f.Namespace == p.Namespace && f.Resource == "secrets"
}

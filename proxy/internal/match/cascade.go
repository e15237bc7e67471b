package match

import (
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"ctrlmesh.dev/ctrlmesh/proxy/internal/request"
)

// WithCascades adds, to the hits of a request that deletes a Namespace or a CustomResourceDefinition, the rules on deleting
// what would go with it. It adds none to a group of rules that has a hit which names the request's own resource.
func (m *Matcher) WithCascades(info *request.Info, hits []Hit, sameGroup func(rule, other int) bool) []Hit {
	if info == nil || !info.IsDelete() || info.Lookup || !info.DeletesContents() {
		return hits
	}
	direct := hits
	for _, group := range m.resources {
		for i := range group.entries {
			e := &group.entries[i]
			named := slices.ContainsFunc(direct, func(hit Hit) bool { return hit.Named && sameGroup(hit.Rule, e.rule) })
			if !e.permits && !named && group.verbs.Match(request.Delete) && group.coversContents(e, info) && e.narrowing.coversContents(info) {
				hits = append(slices.Clip(hits), Hit{Rule: e.rule, Unbounded: true})
			}
		}
	}
	return onePerRule(hits)
}

// coversContents reports whether an entry may match one of the objects that go with a Namespace or a definition.
func (g *entryGroup) coversContents(e *resourceEntry, info *request.Info) bool {
	isObject := func(resource string) bool { return !strings.Contains(resource, "/") && resource != info.Resource }
	hasObjects := len(e.spec.Resources) == 0 || slices.ContainsFunc(e.spec.Resources, isObject)
	switch defined := schema.ParseGroupResource(info.Name); {
	case info.Resource == "namespaces":
		return hasObjects && !e.spec.ClusterScoped && e.namespaces.Match(info.Name)
	case info.Name == "": // A deletecollection may take any definition.
		return hasObjects
	default:
		return g.apiGroups.Match(defined.Group) && g.resources.Match(defined.Resource)
	}
}

// Package match finds the rules that a request matches, for breakers and faults alike.
package match

import (
	"cmp"
	"net/http"
	"slices"

	"k8s.io/apimachinery/pkg/labels"

	"ctrlmesh.dev/ctrlmesh/internal/election"
	"ctrlmesh.dev/ctrlmesh/internal/glob"
	"ctrlmesh.dev/ctrlmesh/internal/rules"
	"ctrlmesh.dev/ctrlmesh/proxy/internal/request"
	"ctrlmesh.dev/ctrlmesh/proxy/internal/wire"
)

// Rule is what a Matcher knows of a rule.
type Rule struct {
	Match *rules.Match
	// Permits marks a rule that lets requests through. Where it is open what a request will touch, such a rule matches
	// only if it covers every possibility, and any other rule if it covers one.
	Permits bool
}

// Hit is a rule that matched, by its place in the list given to New.
type Hit struct {
	Rule int
	// Unbounded means that a rule on delete met a deletecollection, which may remove any number of objects.
	Unbounded bool
}

// Matcher tries each rule in turn. It is safe for concurrent use.
type Matcher struct {
	resources []resourceEntry
	calls     []callEntry
	// hasNames says that some rule needs the name of what a create makes.
	hasNames bool
}

// resourceEntry is one of a rule's entries for calls to the apiserver.
type resourceEntry struct {
	spec                                        *rules.ResourceMatch
	groups, resources, verbs, namespaces, names glob.Set
	// objects is nil without an objectSelector.
	objects labels.Selector

	rule    int
	permits bool
}

// namesLock reports whether the entry is meant for a lock, and has not only caught it with a wide pattern.
func (e *resourceEntry) namesLock(name string) bool {
	return slices.Contains(e.spec.Names, name) || slices.Contains(e.spec.Resources, "leases")
}

// selects comes after all other tests, since it may have to read the object.
func (e *resourceEntry) selects(info *request.Info) bool {
	switch {
	case e.objects == nil:
		return true
	case info.IsList() || info.IsWatch():
		return false
	case info.Labels != nil:
		if matches, known := info.Labels.Match(e.objects); known {
			return matches
		}
	}
	return !e.permits
}

// New takes rules that have passed their Check.
func New(list []Rule) *Matcher {
	m := &Matcher{}
	for i, rule := range list {
		for j := range rule.Match.Resources {
			spec := &rule.Match.Resources[j]
			m.resources = append(m.resources, resourceEntry{
				spec: spec, rule: i, permits: rule.Permits, groups: glob.NewSet(spec.Groups...), resources: glob.NewSet(spec.Resources...),
				verbs: glob.NewSet(spec.Verbs...), namespaces: glob.NewSet(spec.Namespaces...), names: glob.NewSet(spec.Names...),
			})
			if spec.ObjectSelector != "" {
				m.resources[len(m.resources)-1].objects, _ = labels.Parse(spec.ObjectSelector) // Check has parsed it.
			}
			m.hasNames = m.hasNames || len(spec.Names) > 0
		}
		for _, spec := range rule.Match.HTTP {
			if pattern, err := rules.ParseURLPattern(spec.URL); err == nil {
				m.calls = append(m.calls, newCallEntry(i, rule.Permits, pattern, spec.Methods))
			}
		}
	}
	return m
}

// Match returns the rules that r matches, in order.
func (m *Matcher) Match(r *http.Request) []Hit {
	if info := request.From(r.Context()); info != nil {
		return m.Resource(info)
	}
	return m.call(CallFrom(r.Context()))
}

// operation is one way to name what a request does.
type operation struct{ resource, verb string }

// operations returns what RBAC calls a request, and what else it amounts to: an eviction and a deletecollection delete,
// and a streaming list lists.
func operations(info *request.Info) []operation {
	named := operation{info.Resource, info.Verb}
	if info.Subresource != "" {
		named.resource += "/" + info.Subresource
	}
	switch {
	case info.IsEviction() || info.Verb == request.DeleteCollection:
		return []operation{named, {info.Resource, request.Delete}}
	case info.IsStreamingList():
		return []operation{named, {info.Resource, request.List}}
	}
	return []operation{named}
}

// Resource is Match for a call to the apiserver. What a stage looks up for itself matches no rule.
func (m *Matcher) Resource(info *request.Info) (hits []Hit) {
	if !info.IsResourceRequest || info.Lookup || len(m.resources) == 0 {
		return nil
	}
	name := info.Name
	if name == "" && info.Verb == request.Create && m.hasNames {
		name = NameInBody(info)
	}
	collection, lock, operations := info.Verb == request.DeleteCollection, mayBeLock(info), operations(info)
	for i := range m.resources {
		e := &m.resources[i]
		for _, op := range operations {
			if e.resources.Match(op.resource) && e.verbs.Match(op.verb) && e.groups.Match(info.APIGroup) && e.namespaces.Match(info.Namespace) &&
				(e.names.Match(name) || collection && !e.permits) && (!lock || e.namesLock(name)) && e.selects(info) {
				hits = add(hits, Hit{Rule: e.rule, Unbounded: collection && op.verb == request.Delete})
			}
		}
	}
	return hits
}

// NameInBody returns the name of what a create makes or, if that is to be generated, its prefix.
func NameInBody(info *request.Info) string {
	meta, _ := wire.ObjectMeta(info.ContentType, info.Body) // The apiserver refuses a body that has no readable name.
	return cmp.Or(meta.Name, meta.GenerateName)
}

// mayBeLock reports whether a request is spared by rules that do not name its object. The proxy knows the lock only of
// a sharded operator, so whatever an election does with a Lease counts too.
func mayBeLock(info *request.Info) bool {
	switch info.Verb {
	case request.Get, request.Create, request.Update, request.Patch:
		if info.GroupResource() == election.Lease.Resource().GroupResource() {
			return true
		}
	}
	return info.Lock
}

// add keeps one hit for each rule.
func add(hits []Hit, hit Hit) []Hit {
	if last := len(hits) - 1; last >= 0 && hits[last].Rule == hit.Rule {
		hits[last].Unbounded = hits[last].Unbounded || hit.Unbounded
		return hits
	}
	return append(hits, hit)
}

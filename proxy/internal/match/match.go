// Package match finds the rules that a request matches, for breakers and faults alike.
package match

import (
	"cmp"
	"fmt"
	"net/http"
	"slices"

	"k8s.io/apimachinery/pkg/labels"

	"ctrlmesh.dev/ctrlmesh/internal/election"
	"ctrlmesh.dev/ctrlmesh/internal/glob"
	"ctrlmesh.dev/ctrlmesh/internal/rules"
	"ctrlmesh.dev/ctrlmesh/proxy/internal/request"
)

// Rule is what a Matcher knows of a rule.
type Rule struct {
	Match *rules.Match
	// Permits marks a rule that lets requests through. Where it is open what a request will touch, such a rule matches
	// only if it covers every possibility, and any other rule if it covers one.
	Permits bool
	// Action is "" for a fault.
	Action rules.Action
}

// Hit is a rule that matched, by its place in the list given to New.
type Hit struct {
	Rule int
	// Unbounded means that a rule on delete met a request that may remove any number of objects.
	Unbounded bool
	// Named means that the rule lists the request's resource, and has not only caught it with a wildcard.
	Named bool
}

// Matcher is safe for concurrent use.
type Matcher struct {
	resources []*entryGroup
	calls     []callEntry
	// hasNames says that some rule needs the name of what a create makes.
	hasNames bool
}

// entryGroup holds the entries that name the same API groups, resources and verbs, so that those are tested only once.
type entryGroup struct {
	apiGroups, resources, verbs glob.Set
	entries                     []resourceEntry
}

// resourceEntry is one of a rule's entries for calls to the apiserver.
type resourceEntry struct {
	spec              *rules.ResourceMatch
	namespaces, names glob.Set
	// objects is nil without an objectSelector.
	objects   labels.Selector
	narrowing *narrowing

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
	case info.Object != nil:
		if matches, known := info.Object.Matches(e.objects); known {
			return matches
		}
	}
	return !e.permits
}

// New takes rules that have passed their Check.
func New(list []Rule) *Matcher {
	m, groups := &Matcher{}, map[string]*entryGroup{}
	for i, rule := range list {
		narrowing := newNarrowing(rule)
		for j := range rule.Match.Resources {
			spec := &rule.Match.Resources[j]
			entry := resourceEntry{spec: spec, rule: i, permits: rule.Permits, namespaces: glob.NewSet(spec.Namespaces...), names: glob.NewSet(spec.Names...)}
			if entry.narrowing = narrowing; spec.ObjectSelector != "" {
				entry.objects, _ = labels.Parse(spec.ObjectSelector) // Check has parsed it.
			}
			key := fmt.Sprintf("%q %q %q", spec.Groups, spec.Resources, spec.Verbs)
			if groups[key] == nil {
				groups[key] = &entryGroup{apiGroups: glob.NewSet(spec.Groups...), resources: glob.NewSet(spec.Resources...), verbs: glob.NewSet(spec.Verbs...)}
				m.resources = append(m.resources, groups[key])
			}
			groups[key].entries = append(groups[key].entries, entry)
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
	if m.hasNames {
		name = info.TargetName()
	}
	collection, lock := info.Verb == request.DeleteCollection, mayBeLock(info)
	for _, op := range operations(info) {
		for _, group := range m.resources {
			if !group.resources.Match(op.resource) || !group.verbs.Match(op.verb) || !group.apiGroups.Match(info.APIGroup) {
				continue
			}
			for i := range group.entries {
				e := &group.entries[i]
				if (e.names.Match(name) || collection && !e.permits) && e.namespaces.Match(info.Namespace) && (!lock || e.namesLock(name)) &&
					e.selects(info) && e.narrowing.fits(info) {
					hits = append(hits, Hit{Rule: e.rule, Unbounded: collection && op.verb == request.Delete, Named: slices.Contains(e.spec.Resources, op.resource)})
				}
			}
		}
	}
	return onePerRule(hits)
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

// onePerRule puts hits in the order of their rules, and merges those of one rule.
func onePerRule(hits []Hit) (merged []Hit) {
	slices.SortFunc(hits, func(a, b Hit) int { return cmp.Compare(a.Rule, b.Rule) })
	for _, hit := range hits {
		if last := len(merged) - 1; last >= 0 && merged[last].Rule == hit.Rule {
			merged[last] = Hit{hit.Rule, merged[last].Unbounded || hit.Unbounded, merged[last].Named || hit.Named}
		} else {
			merged = append(merged, hit)
		}
	}
	return merged
}

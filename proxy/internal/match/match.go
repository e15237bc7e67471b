// Package match finds the rules that a request matches, for breakers and faults alike. It keeps an index for each field
// of a request, so its cost hardly grows with the number of rules.
package match

import (
	"cmp"
	"math/bits"
	"net/http"
	"slices"

	"ctrlmesh.dev/ctrlmesh/internal/rules"
	"ctrlmesh.dev/ctrlmesh/proxy/internal/request"
	"ctrlmesh.dev/ctrlmesh/proxy/internal/wire"
)

// Rule is what an Index knows of a rule.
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

// Index is safe for concurrent use.
type Index struct {
	api, outbound table

	specs                                       []*rules.ResourceMatch
	groups, resources, verbs, namespaces, names column
	hasNames                                    bool

	schemes, hosts, ports, methods, paths column
}

// table lists the entries of all rules, of one kind.
type table struct {
	ruleOf     []int
	restricted sparse
}

func (t *table) add(rule int, permits bool) (entry int) {
	entry, t.ruleOf = len(t.ruleOf), append(t.ruleOf, rule)
	if !permits {
		t.restricted = t.restricted.with(entry)
	}
	return entry
}

// workspace holds the bitsets of one lookup on the stack, for up to 2,048 entries.
type workspace [3 * 32]uint64

// sets returns a full bitset and two empty ones.
func (t *table) sets(space *workspace) (full, a, b bitset) {
	n, all := (len(t.ruleOf)+63)/64, space[:]
	if 3*n > len(all) {
		all = make([]uint64, 3*n)
	}
	for i := range n {
		all[i] = ^uint64(0)
	}
	return all[:n], all[n : 2*n], all[2*n : 3*n]
}

// each calls visit with every entry in the set.
func (s bitset) each(visit func(entry int)) {
	for at, w := range s {
		for ; w != 0; w &= w - 1 {
			visit(at*64 + bits.TrailingZeros64(w))
		}
	}
}

// New indexes rules that have passed their Check.
func New(list []Rule) *Index {
	x := &Index{}
	for i, rule := range list {
		for j := range rule.Match.Resources {
			spec, entry := &rule.Match.Resources[j], x.api.add(i, rule.Permits)
			x.specs = append(x.specs, spec)
			x.groups.add(entry, spec.Groups)
			x.resources.add(entry, spec.Resources)
			x.verbs.add(entry, spec.Verbs)
			x.namespaces.add(entry, spec.Namespaces)
			x.names.add(entry, spec.Names)
			x.hasNames = x.hasNames || len(spec.Names) > 0
		}
		for _, spec := range rule.Match.HTTP {
			x.addHTTP(i, rule.Permits, spec)
		}
	}
	return x
}

// Match appends the rules that r matches to hits, in order. It may have to read the body for the object's name; if that
// fails it answers the request and returns false.
func (x *Index) Match(w http.ResponseWriter, r *http.Request, hits []Hit) ([]Hit, bool) {
	info := request.From(r.Context())
	if info == nil {
		return x.call(CallFrom(r.Context()), hits), true
	}
	name := info.Name
	if name == "" && info.Verb == request.Create && x.hasNames {
		body, ok := request.Body(w, r)
		if !ok {
			return nil, false
		}
		// The apiserver refuses a body that has no readable name. A generated name is matched by its prefix.
		meta, _ := wire.ObjectMeta(r.Header.Get("Content-Type"), body)
		name = cmp.Or(meta.Name, meta.GenerateName)
	}
	return x.Resource(info, name, hits), true
}

// Resource is Match for a call to the apiserver whose object's name is known.
func (x *Index) Resource(info *request.Info, name string, hits []Hit) []Hit {
	if !info.IsResourceRequest || len(x.specs) == 0 {
		return hits
	}
	resource := info.Resource
	if info.Subresource != "" {
		resource += "/" + info.Subresource
	}
	hits = x.lookup(info, resource, info.Verb, name, hits)
	evicts := info.Verb == request.Create && info.APIGroup == "" && resource == "pods/eviction"
	if evicts || info.Verb == request.DeleteCollection {
		hits = x.lookup(info, info.Resource, request.Delete, name, hits)
	}
	return merge(hits)
}

func (x *Index) lookup(info *request.Info, resource, verb, name string, hits []Hit) []Hit {
	var space workspace
	set, scratch, named := x.api.sets(&space)
	if !x.resources.narrow(set, scratch, resource) || !x.verbs.narrow(set, scratch, verb) ||
		!x.groups.narrow(set, scratch, info.APIGroup) || !x.namespaces.narrow(set, scratch, info.Namespace) {
		return hits
	}
	x.names.mark(named, name)
	collection := info.Verb == request.DeleteCollection
	if collection {
		x.api.restricted.addTo(named)
	}
	for i := range set {
		set[i] &= named[i]
	}
	lock := mayBeLock(info)
	set.each(func(entry int) {
		if spec := x.specs[entry]; !lock || slices.Contains(spec.Names, name) || slices.Contains(spec.Resources, "leases") {
			hits = append(hits, Hit{Rule: x.api.ruleOf[entry], Unbounded: collection && verb == request.Delete})
		}
	})
	return hits
}

// mayBeLock reports whether a request is spared by rules that do not name its object. The proxy knows the lock only of
// a sharded operator, so whatever an election does with a Lease counts too.
func mayBeLock(info *request.Info) bool {
	switch info.Verb {
	case request.Get, request.Create, request.Update, request.Patch:
		if info.Resource == "leases" && info.APIGroup == "coordination.k8s.io" {
			return true
		}
	}
	return info.Lock
}

// merge leaves one hit for each rule, in order.
func merge(hits []Hit) []Hit {
	slices.SortFunc(hits, func(a, b Hit) int { return a.Rule - b.Rule })
	merged := hits[:0]
	for _, hit := range hits {
		if last := len(merged) - 1; last >= 0 && merged[last].Rule == hit.Rule {
			merged[last].Unbounded = merged[last].Unbounded || hit.Unbounded
		} else {
			merged = append(merged, hit)
		}
	}
	return merged
}

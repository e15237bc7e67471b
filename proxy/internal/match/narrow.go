package match

import (
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/labels"

	"ctrlmesh.dev/ctrlmesh/internal/glob"
	"ctrlmesh.dev/ctrlmesh/internal/rules"
	"ctrlmesh.dev/ctrlmesh/proxy/internal/objects"
	"ctrlmesh.dev/ctrlmesh/proxy/internal/request"
)

// narrowing is a rule's effects, unprompted and owners.
type narrowing struct {
	Rule
	owners []ownerEntry
}

type ownerEntry struct {
	kinds    []string
	names    glob.Set
	selector labels.Selector
}

// newNarrowing returns nil for a rule that has none of them.
func newNarrowing(rule Rule) *narrowing {
	if !rule.Match.Narrowed() {
		return nil
	}
	n := &narrowing{Rule: rule}
	for _, spec := range rule.Match.Owners {
		selector, _ := labels.Parse(spec.Selector) // Check has parsed it.
		n.owners = append(n.owners, ownerEntry{spec.Kinds, glob.NewSet(spec.Names...), selector})
	}
	return n
}

// fits comes after all other tests, since it may have to read several objects. What cannot be found out fits, unless the rule permits.
func (n *narrowing) fits(info *request.Info) bool {
	if n == nil {
		return true
	}
	spec := n.Match
	if info.Object == nil || (spec.Unprompted || len(spec.Effects) > 0) && (!info.IsWrite() || info.DryRun) || spec.Unprompted && info.IsIncidental() {
		return false
	}
	object := objects.Of(info)
	if len(spec.Effects) > 0 {
		if has, known := object.Has(spec.Effects); !has || !known && n.Permits {
			return false
		}
	}
	unprompted := spec.Unprompted && n.Action != rules.Hold // A Hold asks that itself, since an edit does not free a held owner.
	if len(n.owners) == 0 && !unprompted {
		return true
	}
	tops, known := object.Tops(spec.OwnerLabel)
	if !known {
		return !n.Permits
	}
	fitting := 0
	for _, top := range tops {
		if n.isFor(top) && (!unprompted || !object.Prompted(top)) {
			fitting++
		}
	}
	return fitting > 0 && (!n.Permits || fitting == len(tops))
}

func (n *narrowing) isFor(top objects.Top) bool {
	short, _, _ := strings.Cut(top.Kind, ".")
	set, known := top.Labels()
	return len(n.owners) == 0 || slices.ContainsFunc(n.owners, func(e ownerEntry) bool {
		// A group has no kind, so any will do.
		ofKind := len(e.kinds) == 0 || top.Kind == "" ||
			slices.ContainsFunc(e.kinds, func(kind string) bool { return strings.EqualFold(kind, top.Kind) || strings.EqualFold(kind, short) })
		return ofKind && e.names.Match(top.Name) && (e.selector.Empty() || known && e.selector.Matches(set) || !known && !n.Permits)
	})
}

// coversContents reports whether the rule is also about what goes with a Namespace or a definition. Effects are not: that delete has its own.
func (n *narrowing) coversContents(info *request.Info) bool {
	if n == nil {
		return true
	}
	return len(n.Match.Effects) == 0 && (len(n.owners) > 0 || n.fits(info))
}

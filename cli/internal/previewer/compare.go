package previewer

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"ctrlmesh.dev/ctrlmesh/internal/ownership"
	"ctrlmesh.dev/ctrlmesh/internal/preview"
)

// Actions that only the command can tell, from several copies or from the cluster's objects.
const (
	// Contend is an object that two shards would both write.
	Contend preview.Action = "Contend"
	// Hide is an object that refers to another, which its shard would not see.
	Hide preview.Action = "Hide"
)

var actionOrder = []preview.Action{preview.Delete, preview.Refuse, Contend, Hide, preview.Create, preview.Change, preview.Fail, preview.Untried}

// Finding is one thing that would happen.
type Finding struct {
	preview.Finding
	Shard string `json:"shard,omitempty"`
	// Target is the resource that a Hide refers to.
	Target string `json:"target,omitempty"`
}

// Result is what would happen, and what the preview could not tell.
type Result struct {
	Findings []Finding `json:"findings"`
	Notes    []string  `json:"notes"`
	// Incomplete means that no finding is not the same as no harm.
	Incomplete bool `json:"incomplete"`
	// PeakMemory is that of the largest sidecar, in bytes.
	PeakMemory uint64 `json:"sidecarPeakMemory"`
}

// Compare returns what the candidates did and the control did not. layout is theirs, or nil.
func Compare(control *Copy, candidates []*Copy, layout *ownership.Layout) *Result {
	result := &Result{Findings: []Finding{}, Notes: []string{}}
	anyway := map[preview.Action]map[preview.Object]preview.Finding{}
	for _, f := range control.Findings {
		if anyway[f.Action] == nil {
			anyway[f.Action] = map[preview.Object]preview.Finding{}
		}
		anyway[f.Action][control.stable(f.Object)] = f
	}
	writers := map[preview.Object][]string{}
	for _, c := range candidates {
		for _, f := range c.Findings {
			object := c.stable(f.Object)
			if writes := f.Action == preview.Create || f.Action == preview.Change || f.Action == preview.Delete; writes && !slices.Contains(writers[f.Object], c.Shard) {
				writers[f.Object] = append(writers[f.Object], c.Shard)
			}
			if usual, ok := anyway[f.Action][object]; ok {
				if f.Fields = c.unusualFields(f.Fields, control, usual.Fields); len(f.Fields) == 0 {
					continue
				}
			}
			result.Findings = append(result.Findings, Finding{Finding: f, Shard: c.Shard})
		}
	}
	for object, shards := range writers {
		// Objects with generated names are different objects, and the config may expect several writers.
		if len(shards) > 1 && !strings.HasSuffix(object.Name, "*") && !expectsWriters(layout, object) {
			result.Findings = append(result.Findings, Finding{Finding: preview.Finding{Action: Contend, Object: object, Message: "by shards " + strings.Join(shards, ", ")}})
		}
	}
	if layout != nil && len(control.Held) > 0 && !slices.Contains(control.Held, layout.Lock) {
		lock := control.Held[0]
		result.Findings = append(result.Findings, Finding{Finding: preview.Finding{
			Action: preview.Fail, Object: preview.Object{Resource: lock.Kind.Resource().GroupResource().String(), Namespace: lock.Namespace, Name: lock.Name},
			Message: "the operator elects its leader with this, and spec.leaderElection does not name it, so at most one shard would work",
		}})
	}
	result.noteLimits(control, candidates)
	result.Sort()
	return result
}

func expectsWriters(layout *ownership.Layout, object preview.Object) bool {
	resource := layout.Resource(schema.ParseGroupResource(object.Resource))
	if resource == nil {
		return false
	}
	// The fence has let several shards write it, so an object of a resource with keys has none.
	owner := layout.Owner(resource, ownership.Object{Namespace: object.Namespace, Name: object.Name, Key: ownership.Key{From: resource.Key}})
	return owner.HasManyWriters() || owner.Reason == ownership.WrittenByPrimary
}

func (c *Copy) mask(text string) string { return preview.Mask(text, c.Pod) }

func (c *Copy) stable(object preview.Object) preview.Object {
	object.Name = c.mask(object.Name)
	return object
}

// unusualFields leaves out what the control changes in the same way. In a status, any change of the same field is alike.
func (c *Copy) unusualFields(fields []preview.Field, control *Copy, usual []preview.Field) []preview.Field {
	return slices.DeleteFunc(slices.Clone(fields), func(f preview.Field) bool {
		return slices.ContainsFunc(usual, func(u preview.Field) bool {
			return control.mask(u.Path) == c.mask(f.Path) && (strings.HasPrefix(f.Path, "status.") || u.Digest == f.Digest)
		})
	})
}

func (r *Result) noteLimits(control *Copy, candidates []*Copy) {
	outbound, denied := 0, map[string]bool{}
	for _, c := range append([]*Copy{control}, candidates...) {
		r.PeakMemory = max(r.PeakMemory, c.PeakMemory)
		switch {
		case c.Overflow:
			r.Incomplete, r.Notes = true, append(r.Notes, fmt.Sprintf("Incomplete: %s tried more than its sidecar keeps, which is about 8 MiB of findings.", c))
		case c.Busy:
			r.Incomplete, r.Notes = true, append(r.Notes, fmt.Sprintf("Incomplete: %s was still at work when its time was up. Give a longer --for.", c))
		}
		if c != control {
			outbound += c.Outbound
			for _, message := range c.Denied {
				denied[message] = denied[message] || !slices.Contains(control.Denied, message)
			}
		}
	}
	for _, message := range slices.Sorted(maps.Keys(denied)) {
		if denied[message] {
			r.Findings = append(r.Findings, Finding{Finding: preview.Finding{Action: preview.Fail, Object: preview.Object{Resource: "reads", Name: "*"}, Message: message}})
		}
	}
	if outbound > 0 {
		r.Notes = append(r.Notes, fmt.Sprintf("%d packets to other systems were rejected. What the operator would do there, or with the answers, is not shown.", outbound))
	}
}

// Sort puts the findings in the order of the report, deletes first.
func (r *Result) Sort() {
	slices.SortStableFunc(r.Findings, func(a, b Finding) int {
		return cmp.Or(slices.Index(actionOrder, a.Action)-slices.Index(actionOrder, b.Action),
			cmp.Compare(a.Resource, b.Resource), cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Name, b.Name))
	})
}

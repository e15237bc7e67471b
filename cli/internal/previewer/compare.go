package previewer

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"ctrlmesh.dev/ctrlmesh/internal/election"
	"ctrlmesh.dev/ctrlmesh/internal/ownership"
	"ctrlmesh.dev/ctrlmesh/internal/preview"
)

// Actions that only the command can tell, from several copies or from the cluster's objects.
const (
	// Missing is an object, or some of its fields, that today's operator builds and the changed one does not.
	Missing preview.Action = "Missing"
	// Contend is an object that two shards would both write.
	Contend preview.Action = "Contend"
	// Hide is an object that refers to another, which its shard would not see.
	Hide preview.Action = "Hide"
)

// Finding is one thing that would happen.
type Finding struct {
	preview.Finding
	Shard string `json:"shard,omitempty"`
	// Target is what a Hide refers to.
	Target *preview.Object `json:"target,omitempty"`
	// Contents counts the objects that would be deleted with this one.
	Contents int `json:"contents,omitempty"`
}

// Result is what would happen, and what the preview could not tell.
type Result struct {
	Summary  string     `json:"summary"`
	Findings []Finding  `json:"findings"`
	Evidence []Evidence `json:"evidence"`
	// Sampled are the namespaces that were built again, or nil for all.
	Sampled []string `json:"sampled,omitempty"`
	Notes   []string `json:"notes"`
	// Incomplete means that no finding is not the same as no harm.
	Incomplete  bool     `json:"incomplete"`
	Unrehearsed []string `json:"unrehearsed,omitempty"`
	// PeakMemory is that of the largest sidecar, in bytes.
	PeakMemory uint64 `json:"sidecarPeakMemory"`

	reported map[findingKey]bool
	// cutOff means that a changed copy has tried to call its pods or another system.
	cutOff bool
}

// Doubt says why a result without findings would prove nothing, or is nil.
func (r *Result) Doubt() error {
	switch {
	case len(r.Unrehearsed) > 0:
		return errors.New("cannot rehearse " + strings.Join(r.Unrehearsed, "; nor "))
	case r.Incomplete:
		return errors.New("the preview did not see everything")
	case !slices.ContainsFunc(r.Evidence, func(e Evidence) bool { return e.Exercised > 0 }):
		return errors.New("nothing was exercised: no object led the operator to write. Create a few, or give samples with -f")
	}
	return nil
}

// add takes each action on an object once, whichever shard or round has it. Generated names stand for many objects.
func (r *Result) add(f Finding) {
	if key := (findingKey{f.Action, f.Object}); !r.reported[key] || strings.HasSuffix(f.Name, "*") && f.Action.Writes() {
		if r.reported == nil {
			r.reported = map[findingKey]bool{}
		}
		r.reported[key], r.Findings = true, append(r.Findings, f)
	}
}

func anyAction(preview.Action) bool { return true }

// harmful picks what counts when it is done only while building everything again.
func harmful(action preview.Action) bool {
	return !slices.Contains([]preview.Action{preview.Create, preview.Change, preview.Replace, preview.Transient}, action)
}

// forPrimary reports whether only shard 0 may write an object, and the copy is another.
func forPrimary(layout *ownership.Layout, c *Copy, object preview.Object) bool {
	return layout != nil && c.Shard != "0" && ownerOf(layout, object).Reason == ownership.WrittenByPrimary
}

// ownerOf takes an object of a resource with keys to have none. One that is not listed ought to have one writer, whichever.
func ownerOf(layout *ownership.Layout, object preview.Object) ownership.Decision {
	resource := layout.Resource(schema.ParseGroupResource(object.Resource))
	if resource == nil {
		return ownership.Decision{Reason: ownership.ByNamespacePattern}
	}
	return layout.Owner(resource, ownership.Object{Namespace: object.Namespace, Name: object.Name, Key: ownership.Key{From: resource.Key}})
}

// addDifferences adds what the candidates did and the controls did not. layout is theirs, or nil.
func (r *Result) addDifferences(controls, candidates []*Copy, layout *ownership.Layout, counts func(preview.Action) bool) {
	b, writers := newBaseline(controls), map[preview.Object][]string{}
	for _, c := range candidates {
		for _, f := range c.Findings {
			if f.Action.Writes() && !slices.Contains(writers[f.Object], c.Shard) {
				writers[f.Object] = append(writers[f.Object], c.Shard)
			}
			if f, unusual := b.unusual(c, f); unusual && counts(f.Action) && !forPrimary(layout, c, f.Object) {
				r.add(Finding{Finding: f, Shard: c.Shard})
			}
		}
	}
	if layout == nil {
		return
	}
	for object, shards := range writers {
		switch owner := ownerOf(layout, object); {
		case owner.Reason == ownership.WrittenByPrimary && !slices.Contains(shards, "0"):
			r.add(Finding{Shard: shards[0], Finding: preview.Finding{Action: preview.Refuse, Object: object, Message: `only shard "0" may write it, and that does not`}})
		case owner.Reason == ownership.WrittenByPrimary || owner.HasManyWriters() || strings.HasSuffix(object.Name, "*"):
		case len(shards) > 1:
			r.add(Finding{Finding: preview.Finding{Action: Contend, Object: object, Message: "by shards " + strings.Join(shards, ", ")}})
		}
	}
	r.addLockTrouble(controls[0], candidates[0], layout)
}

// addLockTrouble adds what goes wrong with an election, which in a copy is won at once.
func (r *Result) addLockTrouble(control, candidate *Copy, layout *ownership.Layout) {
	for _, written := range candidate.Written {
		object := preview.Object{Resource: written.Resource, Namespace: written.Namespace, Name: "*"}
		listed, reason := layout.Resource(schema.ParseGroupResource(written.Resource)) != nil, ownerOf(layout, object).Reason
		if written.Early && layout.Lock.Kind != election.None && listed && reason != ownership.InSharedNamespace && reason != ownership.WrittenByAny {
			r.add(Finding{Finding: preview.Finding{Action: preview.Refuse, Object: object, Message: "the operator writes them before it leads"}})
		}
	}
	if held := control.Held; len(held) > 0 && !slices.Contains(held, layout.Lock) {
		r.add(Finding{Finding: preview.Finding{
			Action: preview.Fail, Object: preview.Object{Resource: held[0].Kind.Resource().GroupResource().String(), Namespace: held[0].Namespace, Name: held[0].Name},
			Message: "the operator elects its leader with this, and spec.leaderElection does not name it, so at most one shard would work",
		}})
	}
}

// addMissing adds the objects that the controls built and no candidate did. byField is for candidates of the same
// version, which should also set the same fields.
func (r *Result) addMissing(controls, candidates []*Copy, layout *ownership.Layout, byField bool) {
	b, built := newBaseline(controls), map[findingKey]map[string]string{}
	for _, c := range candidates {
		for _, f := range slices.DeleteFunc(slices.Clone(c.Findings), func(f preview.Finding) bool { return forPrimary(layout, c, f.Object) }) {
			key := c.keyOf(f)
			if u := b.usual[key]; built[key] == nil && (u == nil || len(u.by) < len(controls)) {
				b.drawn[key.class()]--
			}
			if built[key] == nil {
				built[key] = map[string]string{}
			}
			for _, field := range f.Fields {
				built[key][c.mask(field.Path)] = field.Digest
			}
		}
	}
	for key, u := range b.usual {
		missing := Finding{Finding: preview.Finding{Action: Missing, Object: u.Object, Owner: u.Owner}}
		switch {
		case r.reported[findingKey{preview.Delete, u.Object}] || r.reported[findingKey{preview.Refuse, u.Object}]:
		case len(u.by) < len(controls):
			if key.action == preview.Create && b.drawn[key.class()] > 0 && b.isRandom(key, controls) {
				missing.Name = "*"
				r.add(missing)
			}
		case key.action == preview.Create && built[key] == nil:
			r.add(missing)
		case byField && (key.action == preview.Create || key.action == preview.Change):
			if missing.Fields = u.lacking(built[key]); len(missing.Fields) > 0 {
				r.add(missing)
			}
		}
	}
}

// isRandom reports whether each control has made objects of a class that the others have not. If only one has, it was chance.
func (b *baseline) isRandom(key findingKey, controls []*Copy) bool {
	makers := map[*Copy]bool{}
	for other, u := range b.usual {
		if other.class() == key.class() && len(u.by) < len(controls) {
			maps.Copy(makers, u.by)
		}
	}
	return len(makers) == len(controls)
}

func (r *Result) note(format string, args ...any) {
	if text := fmt.Sprintf(format, args...); !slices.Contains(r.Notes, text) {
		r.Notes = append(r.Notes, text)
	}
}

func (r *Result) noteLimits(controls, candidates []*Copy) {
	for _, c := range slices.Concat(controls, candidates) {
		r.PeakMemory, r.Incomplete = max(r.PeakMemory, c.PeakMemory), r.Incomplete || c.Overflow || c.Busy || len(c.Unconverted) > 0
		switch {
		case c.Overflow:
			r.note("Incomplete: %s wrote more than the 48 MiB that its sidecar keeps.", c)
		case c.Busy:
			r.note("Incomplete: %s never became quiet. It is looping, or needs a longer --for.", c)
		case len(c.Unconverted) > 0:
			r.note("Incomplete: the operator reads %s in another API version than it was given or wrote.", strings.Join(c.Unconverted, ", "))
		}
	}
	if i := slices.IndexFunc(controls[0].Findings, func(f preview.Finding) bool { return f.Action == preview.Loop }); i >= 0 {
		r.note("Today's operator is looping on %s.", controls[0].Findings[i].Object)
	}
	for _, c := range candidates {
		for _, message := range c.Denied {
			if !slices.Contains(controls[0].Denied, message) {
				r.add(Finding{Finding: preview.Finding{Action: preview.Fail, Object: preview.Object{Resource: "reads", Name: message}}})
			}
		}
		if c.Outbound > 0 {
			r.cutOff = true
			r.note("Its packets to other systems were rejected. What the operator would do there, or with the answers, is not shown.")
		}
	}
}

// noteUnseen says where the first round ends, and which of the user's objects the operator takes no notice of.
func (r *Result) noteUnseen(change *Change, candidates []*Copy) {
	var awaited, read []string
	for _, f := range r.Findings {
		if f.Pods > 0 && f.Action != preview.Delete || f.Action == preview.Create && slices.Contains(needOthers, f.Resource) {
			awaited = append(awaited, f.String())
		}
	}
	if len(awaited) > 0 {
		r.note("No pod starts in a preview, so what the operator does once these are ready is not shown: %s.", some(awaited))
	}
	for _, object := range candidates[0].LastRead {
		read = append(read, object.String())
	}
	if len(r.Findings) > 0 && len(read) > 0 {
		r.note("It last asked for %s.", some(read))
	}
	for _, edit := range change.Edits {
		mounted := slices.ContainsFunc(mounts(&change.Template.Spec), func(m mount) bool { return m.resource == edit.Resource && *m.name == edit.Name })
		if _, watched := candidates[0].Objects[edit.Resource]; !watched && !mounted {
			r.note("The operator watches no %s, so it notices %s only if it asks for it.", edit.Resource, edit.Path())
		}
	}
}

// needOthers are the resources whose objects become ready by the work of Kubernetes' own controllers.
var needOthers = []string{"pods", "persistentvolumeclaims", "jobs.batch", "deployments.apps", "statefulsets.apps", "daemonsets.apps"}

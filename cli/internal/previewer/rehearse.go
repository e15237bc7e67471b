package previewer

import (
	"context"
	"fmt"
	"slices"
	"sync"

	"k8s.io/apimachinery/pkg/api/equality"

	"ctrlmesh.dev/ctrlmesh/internal/ownership"
	"ctrlmesh.dev/ctrlmesh/internal/preview"
)

// round is the copies that are compared with each other.
type round struct {
	// rebuild is nil for the cluster as it is.
	rebuild              *preview.Rebuild
	controls, candidates []*Copy
}

// addControl adds a copy of today's operator. What differs between two of them is noise, so a second can only take findings away.
func (r *round) addControl(today Operator) *Copy {
	role := fmt.Sprint(controlRole, len(r.controls))
	if r.rebuild != nil {
		role += "-rebuild"
	}
	r.controls = append(r.controls, &Copy{role: role, operator: today, rebuild: r.rebuild})
	return r.controls[len(r.controls)-1]
}

// compare adds a round's findings to a result.
func (r *round) compare(result *Result, change *Change, sameOperator bool) *Result {
	if r.rebuild == nil {
		result.addDifferences(r.controls, r.candidates, change.Layout, anyAction)
	} else {
		result.addDifferences(r.controls, r.candidates, change.Layout, harmful)
		result.addMissing(r.controls, r.candidates, change.Layout, sameOperator && (change.Layout != nil || len(change.Filters) > 0))
	}
	result.noteLimits(r.controls, r.candidates)
	return result
}

// Rehearse runs both rounds. In the first, the copies meet the cluster as it is. In the second they have to build it again.
// In a large cluster a control is much work for the apiserver, so a round's second one runs only if there is a finding.
func (p *Previewer) Rehearse(ctx context.Context, change *Change) (*Result, error) {
	sameOperator := equality.Semantic.DeepEqual(change.Template, p.Today.Template) && len(change.Edits) == 0
	inDoubt := func(r *round) bool {
		return len(r.controls) == 1 && len(r.compare(&Result{}, change, sameOperator).Findings) > 0
	}
	hidden := sync.OnceValue(func() *Result { return p.findHidden(ctx, change.Layout) })
	go hidden() // It reads the cluster while the copies start.
	first := &round{candidates: candidatesOf(change, nil)}
	if err := p.run(ctx, "Round 1 of 2, the cluster as it is", append([]*Copy{first.addControl(p.Today)}, first.candidates...)...); err != nil {
		return nil, err
	}

	rebuild := p.planRebuild(first.controls[0], change.Layout)
	second := &round{rebuild: rebuild, candidates: candidatesOf(change, rebuild)}
	copies := append([]*Copy{second.addControl(p.Today)}, second.candidates...)
	if rebuild.Namespaces == nil {
		copies = append(copies, second.addControl(p.Today))
	}
	if inDoubt(first) {
		copies = append(copies, first.addControl(p.Today))
	}
	err := p.run(ctx, "Round 2 of 2, with the operator's work hidden", copies...)
	if err == nil && inDoubt(second) {
		err = p.run(ctx, "Round 2 again, to tell findings from noise", second.addControl(p.Today))
	}
	if err != nil {
		return nil, err
	}

	result := first.compare(&Result{Findings: []Finding{}, Notes: []string{}, Unrehearsed: change.unrehearsed}, change, sameOperator)
	result.noteUnseen(change, first.candidates)
	second.compare(result, change, sameOperator)
	result.Evidence, result.Sampled = p.evidence(second.controls[0]), rebuild.Namespaces
	result.Findings, result.Notes = append(result.Findings, hidden().Findings...), append(result.Notes, hidden().Notes...)
	result.Incomplete = result.Incomplete || hidden().Incomplete
	// An operator may restart its pods only once it has talked to them. A config or a filter changes nothing about that.
	result.Incomplete = result.Incomplete || result.cutOff && (!sameOperator || change.Layout == nil && len(change.Filters) == 0)
	p.addContents(ctx, change, second.controls[0], result)
	result.finish(p.Resources)
	return result, nil
}

// Study has a copy of today's operator build everything again. It returns that copy, and what it has been seen to work on.
func (p *Previewer) Study(ctx context.Context) (*Copy, *Result, error) {
	atRest := new(round).addControl(p.Today)
	if err := p.run(ctx, "Watching the operator", atRest); err != nil {
		return nil, nil, err
	}
	building := (&round{rebuild: p.planRebuild(atRest, nil)}).addControl(p.Today)
	if err := p.run(ctx, "Watching it with its work hidden", building); err != nil {
		return nil, nil, err
	}
	return building, &Result{Evidence: p.evidence(building)}, nil
}

// candidatesOf returns a copy for each shard, or with no layout just one.
func candidatesOf(change *Change, rebuild *preview.Rebuild) (copies []*Copy) {
	if change.Layout == nil {
		return []*Copy{{role: "changed", operator: change.Operator, rebuild: rebuild}}
	}
	// The fence would refuse all but shard 0 a write: Primary resource. Each copy has only its own writes, so the others
	// would never see what shard 0 makes, and would get no further. They may therefore write too; see forPrimary.
	open := *change.Layout
	open.Resources = slices.Clone(open.Resources)
	for i := range open.Resources {
		if open.Resources[i].Write == ownership.WritePrimary {
			open.Resources[i].Write = ownership.WriteAny
		}
	}
	for i, shard := range open.Shards {
		copies = append(copies, &Copy{Shard: shard.Name, role: fmt.Sprint("shard-", i), operator: change.Operator, layout: &open, rebuild: rebuild})
	}
	return copies
}

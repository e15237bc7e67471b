package previewer

import (
	"context"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/api/equality"

	"ctrlmesh.dev/ctrlmesh/internal/ownership"
)

// Rehearse runs both rounds. In the first, the copies meet the cluster as it is. In the second they have to build it again.
func (p *Previewer) Rehearse(ctx context.Context, change *Change) (*Result, error) {
	controls, candidates := p.controls(2), candidatesOf(change)
	if err := p.run(ctx, "Round 1 of 2, the cluster as it is", nil, slices.Concat(controls, candidates)); err != nil {
		return nil, err
	}
	result := &Result{Findings: []Finding{}, Notes: []string{}, Unrehearsed: change.unrehearsed}
	result.addDifferences(controls, candidates, change.Layout, anyAction)
	result.noteLimits(controls, candidates)
	result.noteUnseen(change, candidates)

	rebuild := p.planRebuild(controls[0], change.Layout)
	sameOperator := equality.Semantic.DeepEqual(change.Template, p.Today.Template) && len(change.Edits) == 0
	controls, candidates = p.controls(2), candidatesOf(change)
	if err := p.run(ctx, "Round 2 of 2, with the operator's work hidden", rebuild, slices.Concat(controls, candidates)); err != nil {
		return nil, err
	}
	result.addDifferences(controls, candidates, change.Layout, harmful)
	result.addMissing(controls, candidates, change.Layout, sameOperator && (change.Layout != nil || len(change.Filters) > 0))
	result.noteLimits(controls, candidates)
	result.Evidence, result.Sampled = p.evidence(controls[0]), rebuild.Namespaces
	if change.Layout != nil {
		p.addHidden(ctx, change.Layout, result)
	}
	// An operator may restart its pods only once it has talked to them. A config or a filter changes nothing about that.
	result.Incomplete = result.Incomplete || result.cutOff && (!sameOperator || change.Layout == nil && len(change.Filters) == 0)
	p.addContents(ctx, change, controls[0], result)
	result.finish(p.Resources)
	return result, nil
}

// Study has a copy of today's operator build everything again. It returns that copy, and what it has been seen to work on.
func (p *Previewer) Study(ctx context.Context) (*Copy, *Result, error) {
	atRest, building := p.controls(1), p.controls(1)
	if err := p.run(ctx, "Watching the operator", nil, atRest); err != nil {
		return nil, nil, err
	}
	if err := p.run(ctx, "Watching it with its work hidden", p.planRebuild(atRest[0], nil), building); err != nil {
		return nil, nil, err
	}
	return building[0], &Result{Evidence: p.evidence(building[0])}, nil
}

// controls are copies of today's operator. What differs between two of them is noise.
func (p *Previewer) controls(n int) (copies []*Copy) {
	for i := range n {
		copies = append(copies, &Copy{role: fmt.Sprint(controlRole, i), operator: p.Today})
	}
	return copies
}

// candidatesOf returns a copy for each shard, or with no layout just one.
func candidatesOf(change *Change) (copies []*Copy) {
	if change.Layout == nil {
		return []*Copy{{role: "changed", operator: change.Operator}}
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
		copies = append(copies, &Copy{Shard: shard.Name, role: fmt.Sprint("shard-", i), operator: change.Operator, layout: &open})
	}
	return copies
}

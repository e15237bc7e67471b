package suggest

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"ctrlmesh.dev/ctrlmesh/api/v1alpha1"
	"ctrlmesh.dev/ctrlmesh/cli/internal/previewer"
	"ctrlmesh.dev/ctrlmesh/internal/preview"
	"ctrlmesh.dev/ctrlmesh/internal/shardspec"
)

const (
	// maxRounds bounds the previews of ever wider drafts.
	maxRounds = 4
	// maxShared is how many namespaces may be shared before they look like the rule rather than an exception.
	maxShared = 3
)

func unshardable(reason string) error {
	return errors.New("no config is safe for this operator: " + reason)
}

// Suggest returns a draft whose preview is clean.
func Suggest(ctx context.Context, p *previewer.Previewer, request Request) (*Draft, error) {
	p.Progress("Watching a copy of the operator")
	control := previewer.Control(request.Operator)
	if err := p.Run(ctx, control); err != nil {
		return nil, err
	}
	d, err := newDraft(ctx, p, request, control)
	if err == nil {
		err = d.proposeFilter(ctx, p, control.Reads)
	}
	if err != nil {
		return nil, err
	}
	for round := 1; ; round++ {
		p.Progress("Previewing draft %d", round)
		// A control of its own, since the cluster has moved on since the last.
		layout, control := shardspec.Layout(d.Config(), shardspec.Resolved{Catalog: p.Catalog}, nil), previewer.Control(request.Operator)
		copies := previewer.Candidates(d.Operator, layout)
		if err := p.Run(ctx, append(copies, control)...); err != nil {
			return nil, err
		}
		result := previewer.Compare(control, copies, layout)
		p.AddHidden(ctx, layout, result)
		switch {
		case len(result.Findings) == 0 && result.Incomplete:
			return nil, fmt.Errorf("the preview of the draft did not see everything: %s", strings.Join(result.Notes, " "))
		case len(result.Findings) == 0:
			d.notes = append(d.notes, result.Notes...)
			return d, nil
		case round == maxRounds || !d.widen(result.Findings) || !d.splitsAnything():
			return nil, unshardable("its work on some objects depends on others, which their shard would not have. With the last draft:\n\n" +
				strings.TrimSpace(strings.Join(result.Lines(p.Catalog), "\n")))
		}
	}
}

// widen lets the shards see or write more, where the findings point to it. It reports whether it changed anything.
func (d *Draft) widen(findings []previewer.Finding) (changed bool) {
	refusedIn, suspects := map[string]map[string]bool{}, map[string]bool{}
	for _, f := range findings {
		switch f.Action {
		case preview.Refuse:
			if refusedIn[f.Resource] == nil {
				refusedIn[f.Resource] = map[string]bool{}
			}
			refusedIn[f.Resource][f.Namespace] = true
		case previewer.Hide:
			changed = d.readAll(f.Target, "Objects of other shards refer to them.") || changed
		case previewer.Contend:
			changed = d.writePrimary(f.Resource) || changed
		default:
			suspects[f.Resource] = true
		}
	}
	for resource, namespaces := range refusedIn {
		if e := d.entry(resource); e != nil && len(e.SharedNamespaces)+len(namespaces) <= maxShared+1 && !namespaces[""] {
			for _, namespace := range slices.Sorted(maps.Keys(namespaces)) {
				e.SharedNamespaces = append(e.SharedNamespaces, v1alpha1.NamespacePattern(namespace))
			}
			e.why, changed = "Every shard writes them in these namespaces.", true
		}
	}
	if changed {
		return true
	}
	// An operator that deletes or makes again what is there has lost sight of something, most likely of the same kind.
	for resource := range suspects {
		changed = d.readAll(resource, "With only its own in sight, a shard would have changed, made or deleted some.") || changed
	}
	return changed
}

func (d *Draft) readAll(resource, why string) bool {
	e := d.entry(resource)
	if e == nil || e.Read == v1alpha1.ReadAll {
		return false
	}
	e.Read, e.why = v1alpha1.ReadAll, why
	return true
}

// writePrimary lists a resource that the operator writes without watching it.
func (d *Draft) writePrimary(resource string) bool {
	if d.entry(resource) != nil {
		return false
	}
	name := schema.ParseGroupResource(resource)
	d.entries = append(d.entries, &entry{name: name, why: "Every shard would write the same ones, so only shard 0 may.", ShardedResources: v1alpha1.ShardedResources{
		APIGroups: []string{name.Group}, Resources: []string{name.Resource}, Read: v1alpha1.ReadAll, Write: v1alpha1.WritePrimary,
	}})
	return true
}

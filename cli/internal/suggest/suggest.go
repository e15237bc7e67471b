package suggest

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/sets"

	"ctrlmesh.dev/ctrlmesh/api/v1alpha1"
	"ctrlmesh.dev/ctrlmesh/cli/internal/previewer"
	"ctrlmesh.dev/ctrlmesh/internal/election"
	"ctrlmesh.dev/ctrlmesh/internal/ownership"
	"ctrlmesh.dev/ctrlmesh/internal/preview"
	"ctrlmesh.dev/ctrlmesh/internal/shardspec"
)

const (
	// maxDrafts bounds the previews of ever wider drafts.
	maxDrafts = 3
	// maxApart is how many shards a trial spreads the tenants over.
	maxApart = 3
)

func unshardable(reason string) error {
	return errors.New("no config is safe for this operator: " + reason + "\n\nWith --shards 1 it gets protection without sharding.")
}

// suggest returns a draft whose preview is clean.
func suggest(ctx context.Context, p *previewer.Previewer, request Request) (*Draft, error) {
	control, study, err := p.Study(ctx)
	if err != nil {
		return nil, err
	}
	if !request.sharded() {
		return protect(ctx, p, request, control, study)
	}
	if err := study.Doubt(); err != nil {
		return nil, err
	}
	d, err := newDraft(ctx, p, request, control)
	if err == nil {
		err = d.proposeFilter(ctx, p, control.Reads)
	}
	if err != nil {
		return nil, err
	}
	for draft := 1; ; draft++ {
		p.Say("Previewing draft %d", draft)
		result, err := p.Rehearse(ctx, &previewer.Change{Operator: d.Operator, Layout: d.trialLayout(p, control)})
		switch {
		case err != nil:
			return nil, err
		case len(result.Findings) == 0 && result.Doubt() != nil:
			return nil, fmt.Errorf("%w. %s", result.Doubt(), strings.Join(result.Notes, " "))
		case len(result.Findings) == 0:
			d.addEvidence(result)
			return d, nil
		case draft == maxDrafts || !d.widen(result.Findings) || !d.splitsAnything():
			return nil, unshardable("its work crosses from what one shard would have to what another would. " +
				"Sharing today's namespaces would break tomorrow's. With the last draft:\n\n" + strings.TrimSpace(strings.Join(result.Lines(p.Resources), "\n")))
		}
	}
}

// protect returns a draft of a breaker alone. In Audit mode that changes nothing, so there is nothing to preview.
func protect(ctx context.Context, p *previewer.Previewer, request Request, control *previewer.Copy, study *previewer.Result) (*Draft, error) {
	d := &Draft{Request: request, lock: election.Lock{Kind: election.None}}
	if doubt := study.Doubt(); doubt != nil {
		d.notes = append(d.notes, "The budgets are guesses, since "+doubt.Error())
	}
	return d, d.addEntries(ctx, p, control, control.Reads)
}

// trialLayout is the draft's, but keeps the tenants that the operator has worked for apart from each other, from all other
// namespaces and from shard 0. By their hashes, two that depend on each other could share a shard today.
func (d *Draft) trialLayout(p *previewer.Previewer, control *previewer.Copy) *ownership.Layout {
	config, tenants := d.Config(), sets.Set[string]{}
	for _, f := range control.Findings {
		if f.Namespace != "" && f.Namespace != d.Namespace {
			tenants.Insert(f.Namespace)
		}
	}
	if len(tenants) > 0 && !d.SplitNamespaces {
		config.Spec.Root.Shards, config.Spec.Limits = 1, make([]v1alpha1.DedicatedShard, min(maxApart, len(tenants)))
		for i, tenant := range sets.List(tenants) {
			shard := &config.Spec.Limits[i%maxApart]
			shard.Name, shard.Namespaces = fmt.Sprint("trial-", i%maxApart), append(shard.Namespaces, v1alpha1.NamespacePattern(tenant))
		}
		config.Spec.Limits = append(config.Spec.Limits, v1alpha1.DedicatedShard{Name: "trial-rest", Namespaces: []v1alpha1.NamespacePattern{"*"}})
	}
	return shardspec.Layout(config, shardspec.Resolved{Catalog: p.Resources}, nil)
}

func (d *Draft) addEvidence(result *previewer.Result) {
	var seen, unseen []string
	for _, e := range result.Evidence {
		if e.Exercised > 0 {
			seen = append(seen, fmt.Sprintf("%d of %d %s", e.Exercised, e.Objects, e.Resource))
		} else if d.entry(e.Resource) != nil {
			unseen = append(unseen, e.Resource)
		}
	}
	d.notes = slices.Concat([]string{"It was seen to work on " + strings.Join(seen, ", ") + "."}, d.notes, result.Notes)
	if len(unseen) > 0 {
		d.notes = append(d.notes, "It wrote no "+strings.Join(unseen, ", ")+". If it works on those, give samples with -f.")
	}
}

// widen lets the shards see or write more, where the findings point to it and that holds for any tenant to come. It reports
// whether it changed anything.
func (d *Draft) widen(findings []previewer.Finding) (changed bool) {
	for _, f := range findings {
		switch e := d.entry(f.Resource); {
		case f.Action == previewer.Hide && f.Target.Namespace == d.Namespace && !d.SplitNamespaces:
			changed = d.shareOwnNamespace(d.entry(f.Target.Resource)) || changed
		case f.Action == previewer.Hide && d.entry(f.Target.Resource).Read != v1alpha1.ReadAll:
			target := d.entry(f.Target.Resource)
			target.Read, target.why, changed = v1alpha1.ReadAll, "Objects of other shards refer to them.", true
		case f.Action != preview.Refuse || e == nil:
		case f.Namespace == d.Namespace && (!d.SplitNamespaces || f.Name == "*"):
			changed = d.shareOwnNamespace(e) || changed
		case e.Write == v1alpha1.WritePrimary && !e.namespaced && f.Resource != "namespaces": // To make namespaces is to make tenants.
			e.Write, e.why, changed = v1alpha1.WriteAny, "Cluster-scoped, and each shard writes some for its own namespaces.", true
		}
	}
	return changed
}

func (d *Draft) shareOwnNamespace(e *entry) (changed bool) {
	if changed = len(e.SharedNamespaces) == 0; changed {
		e.SharedNamespaces, e.why = []v1alpha1.NamespacePattern{v1alpha1.NamespacePattern(d.Namespace)}, "Every shard needs those in the operator's own namespace."
	}
	return changed
}

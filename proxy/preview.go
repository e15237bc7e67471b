package proxy

import (
	"context"

	"ctrlmesh.dev/ctrlmesh/internal/election"
	"ctrlmesh.dev/ctrlmesh/internal/ledger"
	"ctrlmesh.dev/ctrlmesh/internal/ownership"
	"ctrlmesh.dev/ctrlmesh/proxy/internal/dryrun"
	"ctrlmesh.dev/ctrlmesh/proxy/internal/front"
	"ctrlmesh.dev/ctrlmesh/proxy/internal/request"
	"ctrlmesh.dev/ctrlmesh/proxy/internal/server"
)

// runPreview serves a preview's copy. It has no part in the ledger, and gives itself its shard.
func (p *Proxy) runPreview(ctx context.Context) error {
	spec := p.opts.Preview
	if spec.Layout != nil {
		const id = "preview"
		layout := *spec.Layout
		layout.Lock = election.Lock{Kind: election.None}
		p.state.Apply(&ledger.Ledger{
			Layouts: map[string]*ownership.Layout{id: &layout},
			Pods:    map[string]*ledger.Pod{id: {Config: id, Shard: spec.Shard, View: id, Grant: []string{id}}},
		}, id)
	}
	copied, none := dryrun.New(spec, p.opts.Pod.PodNamespace, p.opts.Pod.PodName), &ledger.Namespaces{}
	p.fence.Refused = copied.NoteRefusal
	// The guard comes last, so that no stage can get around it.
	return p.serve(ctx, request.Chain(p.upstream,
		front.AnswerFailures(p.opts.Log),
		server.CheckCredentials(p.findings.NoteProblem),
		copied.Notice,
		copied.Locks,
		p.objects.Stage,
		p.fence.Stage,
		p.view(func(context.Context) *ledger.Namespaces { return none }),
		p.cacheFilter(spec.Filters),
		copied.Overlay.Stage,
		copied.Guard,
	), copied, copied.Ready)
}

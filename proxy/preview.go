package proxy

import (
	"context"
	"net/http"

	"ctrlmesh.dev/ctrlmesh/internal/election"
	"ctrlmesh.dev/ctrlmesh/internal/ledger"
	"ctrlmesh.dev/ctrlmesh/internal/ownership"
	"ctrlmesh.dev/ctrlmesh/proxy/internal/cachefilter"
	"ctrlmesh.dev/ctrlmesh/proxy/internal/fence"
	"ctrlmesh.dev/ctrlmesh/proxy/internal/front"
	"ctrlmesh.dev/ctrlmesh/proxy/internal/request"
	"ctrlmesh.dev/ctrlmesh/proxy/internal/view"
)

// previewChain is the way of every request of a preview copy. Its guard comes last, so that no stage can get around it.
func (p *Proxy) previewChain() http.RoundTripper {
	none := &ledger.Namespaces{}
	noNamespaces := func(context.Context) *ledger.Namespaces { return none }
	return request.Chain(p.upstream,
		front.AnswerFailures(p.opts.Log),
		p.checkCredentials,
		p.copy.Pace,
		p.copy.Locks,
		(&fence.Fence{State: p.state, Keys: &p.keys, Load: &p.load, Refused: p.copy.NoteRefusal}).Stage,
		(&view.Filter{State: p.state, Keys: &p.keys, Load: &p.load, Health: p.health, Namespaces: noNamespaces, Filtered: p.metrics.Filtered}).Stage,
		(&cachefilter.Filter{Filters: p.opts.Preview.Filters, Selected: p.metrics.Selected, Stripped: p.metrics.Stripped}).Stage,
		p.copy.Guard,
	)
}

// runPreview takes the control loop's place. A copy has no part in the ledger, and gives itself its shard.
func (p *Proxy) runPreview(ctx context.Context) {
	if spec := p.opts.Preview; spec.Layout != nil {
		const id = "preview"
		layout := *spec.Layout
		layout.Lock = election.Lock{Kind: election.None}
		p.state.Apply(&ledger.Ledger{
			Layouts: map[string]*ownership.Layout{id: &layout},
			Pods:    map[string]*ledger.Pod{id: {Config: id, Shard: spec.Shard, View: id, Grant: []string{id}}},
		}, id)
	}
	p.control.Open()
	<-ctx.Done()
}

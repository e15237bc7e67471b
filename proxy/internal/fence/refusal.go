package fence

import (
	"fmt"
	"net/http"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"ctrlmesh.dev/ctrlmesh/internal/ledger"
	"ctrlmesh.dev/ctrlmesh/internal/ownership"
	"ctrlmesh.dev/ctrlmesh/internal/state"
	"ctrlmesh.dev/ctrlmesh/proxy/internal/findings"
	"ctrlmesh.dev/ctrlmesh/proxy/internal/objects"
	"ctrlmesh.dev/ctrlmesh/proxy/internal/request"
	"ctrlmesh.dev/ctrlmesh/proxy/internal/wire"
)

// refuse answers a write that may not pass.
func (f *Fence) refuse(w write, verdict state.Verdict) *http.Response {
	if verdict == state.Closed {
		const message = "ctrlmesh: this pod is shutting down and writes no more"
		return request.Sign(request.Refuse(http.StatusServiceUnavailable, metav1.StatusReasonServiceUnavailable, message), request.ByFence)
	}
	cause, why := explain(f.State.Snapshot().Access, w.target, verdict)
	return f.forbid(w, cause, why)
}

func (f *Fence) forbid(w write, cause ledger.RefusalCause, why string) *http.Response {
	info := request.From(w.r.Context())
	creates := info.Verb == request.Create && info.Subresource == ""
	if creates && w.target.Name == "" {
		meta, _ := wire.ObjectMeta(info.ContentType, info.Body) // The name is only for the message.
		w.target.Name = meta.Name
	}
	refusal := findings.Refusal{Why: why, Refusal: ledger.Refusal{
		Resource: w.target.Resource.String(), Cause: cause, Namespace: w.target.Namespace,
		Example: fmt.Sprintf("cannot %s %s: %s", info.Verb, describe(w.target), why),
	}}
	if w.target.Name != "" && (creates || cause == ledger.RefusedNotPrimary && info.MayCreate()) {
		refusal.Exists = func() bool { return objects.Of(info).Exists(w.target.Name) }
	}
	f.Refused(info, refusal)
	return request.Sign(request.Refuse(http.StatusForbidden, metav1.StatusReasonForbidden, "ctrlmesh: "+refusal.Example), request.ByFence)
}

func describe(t state.Target) string {
	text := t.Resource.String()
	if t.Name != "" {
		text += fmt.Sprintf(" %q", t.Name)
	}
	if t.Namespace != "" {
		text += fmt.Sprintf(" in namespace %q", t.Namespace)
	}
	return text
}

// explain gives no cause for a refusal that a handover explains.
func explain(access *ledger.Access, t state.Target, verdict state.Verdict) (cause ledger.RefusalCause, why string) {
	if access.View.Serving {
		return ledger.RefusedStandby, "this is a serving pod, which never leads and writes no sharded object"
	}
	shard := access.View.Shard
	var owner ownership.Decision
	if r := access.Current.Resource(t.Resource); r != nil {
		owner = access.Current.Owner(r, t.Object)
	}
	switch {
	case verdict == state.Ungranted:
	case owner.Reason == ownership.WrittenByPrimary:
		cause = ledger.RefusedNotPrimary
	case verdict == state.Standby:
		cause = ledger.RefusedStandby
	default:
		cause = ledger.RefusedNotOwner
	}
	switch unnamed := verdict == state.NotOwner && owner.Reason == ownership.NameNeeded; {
	case verdict == state.Standby:
		return cause, fmt.Sprintf("this pod is a standby of shard %q, and only the holder of the %s may write", shard, access.View.Layout.Lock)
	case unnamed && t.Name != "":
		return cause, "its key decides who owns it, and the operator may neither get nor list it"
	case unnamed:
		return cause, fmt.Sprintf("that could touch objects of other shards than this pod's, %q; name each object", shard)
	case owner.Shard != shard && owner.Shard != "":
		return cause, fmt.Sprintf("it belongs to shard %q, and this pod serves shard %q", owner.Shard, shard)
	}
	return "", fmt.Sprintf("a handover is under way, and this pod of shard %q may not write it now", shard)
}

package fence

import (
	"fmt"
	"net/http"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"ctrlmesh.dev/ctrlmesh/internal/ledger"
	"ctrlmesh.dev/ctrlmesh/internal/ownership"
	"ctrlmesh.dev/ctrlmesh/internal/state"
	"ctrlmesh.dev/ctrlmesh/proxy/internal/request"
)

// refuse answers a write that may not pass. A refusal that a change of the config could end is reported to the manager.
func (f *Fence) refuse(info *request.Info, target state.Target, verdict state.Verdict) *http.Response {
	if verdict == state.Closed {
		return request.Refuse(http.StatusServiceUnavailable, metav1.StatusReasonServiceUnavailable, "ctrlmesh: this pod is shutting down and writes no more")
	}
	cause, why := explain(f.State.Snapshot().Access, target, verdict)
	f.Refused(info, why)
	message := fmt.Sprintf("cannot %s %s: %s", info.Verb, describe(target), why)
	if cause != "" {
		f.State.NoteRefusal(ledger.Refusal{Resource: target.Resource.String(), Cause: cause, Namespace: target.Namespace, Example: message})
	}
	return request.Refuse(http.StatusForbidden, metav1.StatusReasonForbidden, "ctrlmesh: "+message)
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

// explain gives no cause for a refusal that is to be expected: one in a handover, or under write: Primary.
func explain(access *ledger.Access, t state.Target, verdict state.Verdict) (cause ledger.RefusalCause, why string) {
	shard := access.View.Shard
	if verdict == state.Standby {
		return ledger.RefusedStandby, fmt.Sprintf("this pod is a standby of shard %q, and only the holder of the %s may write", shard, access.View.Layout.Lock)
	}
	if r := access.Current.Resource(t.Resource); r != nil {
		owner := access.Current.Owner(r, t.Object)
		if verdict == state.NotOwner && owner.Reason != ownership.WrittenByPrimary {
			cause = ledger.RefusedNotOwner
		}
		if verdict == state.NotOwner && owner.Reason == ownership.NameNeeded && t.Name != "" {
			return cause, "its key decides who owns it, and the operator may neither get nor list it"
		}
		if verdict == state.NotOwner && owner.Reason == ownership.NameNeeded {
			return cause, fmt.Sprintf("that could touch objects of other shards than this pod's, %q; name each object", shard)
		}
		if owner.Shard != shard && owner.Shard != "" {
			return cause, fmt.Sprintf("it belongs to shard %q, and this pod serves shard %q", owner.Shard, shard)
		}
	}
	return "", fmt.Sprintf("a handover is under way, and this pod of shard %q may not write it now", shard)
}

package rollout

import (
	"fmt"
	"slices"

	"ctrlmesh.dev/ctrlmesh/api/v1alpha1"
	"ctrlmesh.dev/ctrlmesh/internal/ledger"
	"ctrlmesh.dev/ctrlmesh/manager/internal/plan/model"
)

func (r Rollout) halt(failure *ledger.Failure) {
	failure.Revision, failure.Shard = r.Revision, r.Shard
	r.Halted = fmt.Sprintf("Revision %s halted at shard %q: %s.", r.Revision, r.Shard, failure.Message)
	if !r.undoing() {
		r.Failure = failure
	}
	r.o.NS.Warn(r.o.Name, "RolloutHalted", r.Halted)
}

func (r Rollout) undoesFailures() bool { return r.o.Spec.Rollout.OnFailure == v1alpha1.FailureUndo }

// undoing reports whether the workload is back at its stable revision, after another was undone.
func (r Rollout) undoing() bool { return r.Failure != nil && r.Failure.Undone && r.returning() }

// Rejected reports whether the newest revision is one that was undone, and has come back.
func (r Rollout) Rejected() bool {
	return r.Failure != nil && r.Failure.Undone && r.Failure.Revision == r.Revision && !r.returning()
}

// changeRevision starts afresh for the workload's newest revision. It remembers a failure across an undo.
func (r Rollout) changeRevision() {
	failure := r.Failure
	*r.Rollout = ledger.Rollout{Revision: r.workload.Revision, Stable: r.Stable, Accepts: r.Accepts, Pins: r.Pins}
	switch {
	case failure == nil || !r.undoesFailures():
	case r.returning():
		if r.Failure = failure; !failure.Undone {
			r.o.NS.Warn(r.o.Name, "RolloutUndone", fmt.Sprintf("%s is back at revision %s. Revision %s failed: %s.", r.Name, r.Stable, failure.Revision, failure.Message))
		}
		failure.Undone = true
	case failure.Revision == r.Revision:
		r.Failure = failure
		r.Halted = fmt.Sprintf("Revision %s has come back, and is held because it was undone: %s.", r.Revision, failure.Message)
		r.o.NS.Warn(r.o.Name, "RolloutHalted", r.Halted)
		for shard, revisions := range r.Accepts {
			r.Accepts[shard] = slices.DeleteFunc(revisions, func(revision string) bool { return revision == r.Revision })
		}
	}
}

// undo acts on a halted rollout. The template is put back only once, so as not to fight whoever applies it again. If that
// happens before the revision has left the shards, its pods are removed all the same.
func (r Rollout) undo() {
	switch {
	case !r.undoesFailures() || r.Failure == nil || r.returning() || r.o.Spec.Rollout.Paused:
	case r.Rejected():
		for _, m := range r.pods() {
			if m.Is(model.Assigned) && r.o.UpToDate(m) && r.o.NS.MayRemove(r.o.Name, m) {
				m.Remove()
				delete(r.Pins, m.Name)
			}
		}
	case r.workload.Paused:
		r.stall("It cannot be undone while the Deployment is paused.")
	case !r.workload.Stateful && !r.hasOldSet(r.Stable):
		r.stall("It cannot be undone, since the ReplicaSet of revision " + r.Stable + " is gone.")
	default:
		r.o.NS.Plan.Undo = append(r.o.NS.Plan.Undo, model.Undo{Workload: r.Name, From: r.Revision, To: r.Stable})
	}
}

func (r Rollout) hasOldSet(revision string) bool {
	_, exists := r.workload.OldSets[revision]
	return exists
}

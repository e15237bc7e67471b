package rollout

import (
	"fmt"
	"slices"
	"time"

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
	if r.Shard != "" && !r.returning() {
		r.Unproven = r.Revision
	}
	*r.Rollout = ledger.Rollout{
		Revision: r.workload.Revision, Began: r.o.NS.Now.Truncate(time.Second),
		Stable: r.Stable, Accepts: r.Accepts, Pins: r.Pins, Excused: r.Excused, Unproven: r.Unproven,
	}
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
		for shard := range r.Accepts {
			r.bar(shard)
		}
	}
}

// bar keeps the newest revision out of a shard.
func (r Rollout) bar(shard string) {
	r.Accepts[shard] = slices.DeleteFunc(r.Accepts[shard], func(revision string) bool { return revision == r.Revision })
}

// noWayBack says why the stable revision cannot be brought back, or is "".
func (r Rollout) noWayBack() string {
	switch _, hasSet := r.workload.OldSets[r.Stable]; {
	case r.workload.Paused:
		return "The old revision cannot come back while the Deployment is paused."
	case !r.workload.Stateful && !hasSet:
		return "The old revision cannot come back, since the ReplicaSet of revision " + r.Stable + " is gone."
	}
	return ""
}

// unwanted reports whether a pod runs a revision that has failed in its shard, or that was undone.
func (r Rollout) unwanted(m *model.Member) bool {
	failedHere := r.Halted != "" && m.Shard == r.Shard && !r.returning() && r.noWayBack() == ""
	return r.o.UpToDate(m) && (failedHere || r.Rejected())
}

// giveBack returns the shard of a halted rollout to the old revision, whatever becomes of the template. A Deployment's pod
// that is still on trial takes no old pod's place, so it stays, without a grant, for a person to look at.
func (r Rollout) giveBack() {
	if r.returning() || r.o.Spec.Rollout.Paused {
		return
	}
	if obstacle := r.noWayBack(); obstacle != "" && !r.Rejected() {
		r.stall(obstacle)
		return
	}
	if r.Shard != "" {
		r.bar(r.Shard)
	}
	for _, m := range r.pods() {
		if m.Is(model.Assigned) && r.unwanted(m) && (m.IsAdmitted() || r.Rejected()) && r.o.NS.RemoveWithinBudget(r.o.Name, m) {
			delete(r.Pins, m.Name)
		}
	}
}

// undo puts the template back. It does so only once, so as not to fight whoever applies it again.
func (r Rollout) undo() {
	if r.undoesFailures() && r.Failure != nil && !r.returning() && !r.o.Spec.Rollout.Paused && !r.Rejected() && r.noWayBack() == "" {
		r.o.NS.Plan.Undo = append(r.o.NS.Plan.Undo, model.Undo{Workload: r.Name, From: r.Revision, To: r.Stable})
	}
}

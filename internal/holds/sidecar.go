package holds

import (
	"slices"
	"time"
)

// Verdict is what a matching write of an owner meets.
type Verdict int

// The verdicts.
const (
	// Go means that the owner has been released.
	Go Verdict = iota
	// Free means that it may ask for a place, and Asked that it has.
	Free
	Asked
	NeedsApproval
	NeedsWindow
	NeedsPlace
)

// Judge changes nothing. A rule that the manager has not set up yet is nil, and has no place.
func (r *Rule) Judge(policy Policy, revision string, owner Owner) Verdict {
	if r == nil {
		return NeedsPlace
	}
	switch place, wave := r.PlaceOf(owner), r.Waves[revision]; {
	case place != nil && place.Granted, wave.released(owner):
		return Go
	case place != nil:
		return Asked
	case policy.Manual && !wave.approves(owner):
		return NeedsApproval
	case !r.OpensAt.IsZero():
		return NeedsWindow
	case r.Room(policy) == 0:
		return NeedsPlace
	}
	return Free
}

// UnderWay reports whether a write of the owner has been let through in the revision's wave.
func (r *Rule) UnderWay(revision string, owner Owner) bool {
	return r != nil && r.Waves[revision].released(owner)
}

// Room is how many places are free.
func (r *Rule) Room(policy Policy) int { return max(0, policy.Concurrent-len(r.Places)) }

func (w *Wave) released(owner Owner) bool {
	return w != nil && slices.Contains(w.Released, DigestOf(owner.String()))
}

func (w *Wave) approves(owner Owner) bool {
	return w != nil && (w.AllApproved || slices.Contains(w.Approved, DigestOf(owner.String())))
}

// Ask follows the verdict Free.
func (r *Rule) Ask(revision string, owner Owner) {
	r.Places = append(r.Places, &Place{Owner: owner, Revision: revision})
}

// Begin follows the verdict Go, and is stored before the write is sent. An owner that had given its place up takes one again,
// whether or not one is free: it is not stopped halfway, and no other begins meanwhile.
func (r *Rule) Begin(revision string, owner Owner, operands Operands) {
	r.Exempt(revision, owner)
	if r.PlaceOf(owner) == nil && len(r.Places) < MaxPlaces {
		r.Ask(revision, owner)
	}
	place := r.PlaceOf(owner)
	if place == nil {
		return
	}
	place.Granted, place.Revision, place.ReadySince = true, revision, time.Time{}
	place.Begun++
	place.In, place.Pods, place.Lost = operands.In, max(place.Pods, operands.Pods), false
	for _, uid := range operands.Parents {
		if !slices.Contains(place.Parents, uid) && len(place.Parents) < maxParents {
			place.Parents = append(place.Parents, uid)
		}
	}
}

// End follows the answer to a write that had begun.
func (r *Rule) End(owner Owner) {
	if place := r.PlaceOf(owner); place != nil && place.Ended < place.Begun {
		place.Ended++
		place.ReadySince = time.Time{}
	}
}

// Exempt releases an owner without a place. It is for one that was broken before, which must block no other.
func (r *Rule) Exempt(revision string, owner Owner) {
	wave := r.wave(revision)
	if wave.IdleSince = (time.Time{}); !wave.released(owner) {
		wave.Released = append(wave.Released, DigestOf(owner.String()))
	}
}

// Leave frees the place of an owner that has been deleted.
func (r *Rule) Leave(owner Owner) {
	r.Places = slices.DeleteFunc(r.Places, func(p *Place) bool { return p.Owner == owner })
}

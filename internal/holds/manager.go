package holds

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"time"
)

const (
	// unusedFor is how long a granted place waits for its first write.
	unusedFor = 10 * time.Second
	// writeTimeout is the longest that a write can take to land, counting a Throttle that comes after the Hold.
	writeTimeout = 75 * time.Second
)

// Facts are what the manager knows beside a rule's state.
type Facts struct {
	Policy
	Now time.Time
	// OpensAt is the zero time while a window is open.
	OpensAt time.Time
	// Held has an entry for each revision of the operator that has a pod. It counts the owners that those pods hold.
	Held map[string]int
	// Approved returns a wave's approved owners, or true for all.
	Approved func(waveID string) (owners []string, all bool)
	// Round changes with each reset of the breaker.
	Round string
	// Unfinished says why an owner has not finished rolling, or "". It must read the cluster after the state was read.
	Unfinished func(*Place) string
}

// Step is the manager's turn.
func (r *Rule) Step(f Facts) {
	r.OpensAt = f.OpensAt
	if r.Round != f.Round {
		r.Round, r.Places = f.Round, slices.DeleteFunc(r.Places, func(p *Place) bool { return p.Stuck || p.Lost })
	}
	r.Places = slices.DeleteFunc(r.Places, func(p *Place) bool { return p.Granted && p.finished(f) })
	r.stepWaves(f)
	granted := 0
	for _, place := range r.Places {
		if place.Granted {
			granted++
		}
	}
	// The sidecar that asked may have had an earlier version of the rule.
	for _, place := range r.Places {
		if !place.Granted && granted < f.Concurrent && f.OpensAt.IsZero() && (!f.Manual || r.Waves[place.Revision].approves(place.Owner)) {
			place.Granted, place.Since = true, f.Now
			granted++
		}
	}
	r.Places = slices.DeleteFunc(r.Places, func(p *Place) bool { return !p.Granted })
}

// finished brings a granted place up to date, and reports whether it is free again.
func (p *Place) finished(f Facts) bool {
	if p.Since.IsZero() {
		p.Since = f.Now
	}
	if p.Begun == 0 {
		return f.Now.Sub(p.Since) > unusedFor
	}
	if p.WaitingFor = f.Unfinished(p); p.WaitingFor != "" {
		p.ReadySince = time.Time{}
	} else if p.ReadySince.IsZero() {
		p.ReadySince = f.Now
	}
	quiet := f.Settle
	if p.Ended < p.Begun { // The write is under way, or its sidecar has died.
		quiet += writeTimeout
	}
	if p.WaitingFor == "" && f.Now.Sub(p.ReadySince) >= quiet {
		return true
	}
	p.Stuck = f.Now.Sub(p.Since) > f.Timeout
	return false
}

func (r *Rule) stepWaves(f Facts) {
	for revision, held := range f.Held {
		if held > 0 {
			r.wave(revision)
		}
	}
	maps.DeleteFunc(r.Waves, func(revision string, wave *Wave) bool {
		if f.Held[revision] > 0 || slices.ContainsFunc(r.Places, func(p *Place) bool { return p.Revision == revision }) {
			wave.IdleSince = time.Time{}
		} else {
			wave.IdleSince = cmp.Or(wave.IdleSince, f.Now)
		}
		return superseded(revision, f.Held) || !wave.IdleSince.IsZero() && f.Now.Sub(wave.IdleSince) > f.Timeout
	})
	for _, wave := range r.Waves {
		owners, all := f.Approved(wave.ID)
		wave.Approved, wave.AllApproved = nil, all
		for _, owner := range owners[:min(len(owners), MaxApproved)] {
			wave.Approved = append(wave.Approved, DigestOf(owner))
		}
	}
}

// Revision names a pod template of a workload.
func Revision(workload, hash string) string { return workload + "/" + hash }

// superseded reports whether a revision's workload has pods, and none of that revision. One that has none at all may only be restarting.
func superseded(revision string, running map[string]int) bool {
	if _, runs := running[revision]; runs {
		return false
	}
	workload, _, _ := strings.Cut(revision, "/")
	return slices.ContainsFunc(slices.Collect(maps.Keys(running)), func(other string) bool { return strings.HasPrefix(other, workload+"/") })
}

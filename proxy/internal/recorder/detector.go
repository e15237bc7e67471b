package recorder

import (
	"cmp"
	"hash/maphash"
	"math/bits"
	"slices"
	"time"

	"ctrlmesh.dev/ctrlmesh/internal/journal"
	"ctrlmesh.dev/ctrlmesh/internal/rules"
)

// An object that changes often becomes a suspect, and some of its writes are then sampled for their fields.
const (
	slotCount   = 2048
	maxSuspects = 64
	// An object is suspected when it has changed in oftenSeconds of the last 64. That is more than a heartbeat every 5 s gives.
	oftenSeconds = 15
	// A fight can be slower: an autoscaler acts every 15 s. So slowSeconds will do outside the status, if they span slowSpan seconds.
	slowSeconds, slowSpan = 3, 10
	// trial is how long a suspect keeps its place with no finding.
	trial = 3 * time.Minute
	// Each suspect has a run of consecutive samples in each sampleWindow, and those that change often have samplesPerSecond together.
	sampleRun, sampleWindow, samplesPerSecond = 4, 5 * time.Second, 10
)

// seconds has a bit for each of the last 64 seconds in which something happened.
type seconds struct {
	bits uint64
	at   int64
}

func (s *seconds) asOf(now time.Time) uint64 { return s.bits << max(0, now.Unix()-s.at) }

func (s *seconds) mark(now time.Time) { s.bits, s.at = s.asOf(now)|1, max(s.at, now.Unix()) }

func (s *seconds) count(now time.Time) int { return bits.OnesCount64(s.asOf(now)) }

// slot follows one object's changes, and those outside its status.
type slot struct {
	key          key
	all, outside seconds
}

// detector finds loops and fights.
type detector struct {
	slots    [slotCount]slot
	suspects map[key]*suspect
	samples  rules.Budget
}

func (d *detector) slot(k key) *slot { return &d.slots[maphash.Comparable(seed, k)%slotCount] }

// note takes a write that changed its object.
func (d *detector) note(w *write, seen *events) {
	now, s := w.Time, d.slot(w.key)
	if s.key != w.key && s.all.count(now) <= 1 { // An object that has changed again keeps its slot, so a pass over thousands hides no loop.
		*s = slot{key: w.key}
	}
	if s.key == w.key {
		if s.all.mark(now); w.Subresource != "status" {
			s.outside.mark(now)
		}
	}
	if known := d.suspects[w.key]; known != nil {
		known.note(w, seen)
		return
	}
	slow := s.outside.count(now) >= slowSeconds && bits.Len64(s.outside.asOf(now)) > slowSpan
	if s.key != w.key || !slow && s.all.count(now) < oftenSeconds || len(d.suspects) == maxSuspects {
		return
	}
	if d.suspects == nil {
		d.suspects = map[key]*suspect{}
	}
	d.suspects[w.key] = &suspect{object: journal.Finding{Resource: w.Resource, Namespace: w.Namespace, Name: w.Name}, until: now.Add(trial), judged: now}
}

func (d *detector) wantsSample(k key, now time.Time) bool {
	s := d.suspects[k]
	if s == nil {
		return false
	}
	if now.Sub(s.runBegan) >= sampleWindow {
		if _, free := d.samples.Reserve(rules.Rate{Requests: samplesPerSecond, Interval: sampleRun * time.Second, Burst: samplesPerSecond}, 0, now); !free &&
			d.slot(k).all.count(now) >= oftenSeconds {
			return false
		}
		s.runBegan, s.run = now, 0
	}
	s.run++
	return s.run <= sampleRun
}

// findings also acquits the suspects whose trial is over.
func (d *detector) findings(now time.Time) (found []journal.Finding) {
	for k, s := range d.suspects {
		if finding := s.finding(now); finding != nil {
			found, s.until = append(found, *finding), now.Add(trial)
		} else if now.After(s.until) {
			delete(d.suspects, k)
		}
	}
	slices.SortFunc(found, func(a, b journal.Finding) int {
		return cmp.Or(cmp.Compare(a.Kind, b.Kind), cmp.Compare(a.Object(), b.Object()))
	})
	return found
}

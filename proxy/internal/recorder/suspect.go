package recorder

import (
	"hash/maphash"
	"net/http"
	"time"

	"ctrlmesh.dev/ctrlmesh/internal/journal"
	"ctrlmesh.dev/ctrlmesh/proxy/internal/diff"
	"ctrlmesh.dev/ctrlmesh/proxy/internal/request"
)

const (
	// A loop begins when loopSeconds of the last 64 had changes that nobody asked for, and ends below half as many.
	loopSeconds = 20
	// writesPerEvent is how many changes of one object a foreign event can explain.
	writesPerEvent = 4
	// A fight begins with fightRounds rounds, and ends when there has been none for fightPause.
	fightRounds, fightPause = 4, time.Minute
	// maxLeft bounds the fields of a suspect whose values are followed.
	maxLeft = 64
)

// suspect is an object that changes often. It keeps hashes of values, never the values.
type suspect struct {
	object journal.Finding
	until  time.Time
	// run counts the samples since runBegan.
	run      int
	runBegan time.Time

	// left has, by the hash of its path, what the operator last left in each field, and sum the whole object without its status. Both
	// are forgotten at a write that is not sampled.
	left map[uint32]uint64
	sum  uint64
	// lastVerb is "create" or "delete" if the last write was one.
	lastVerb string

	// nature and fields are those of the last sample. edited means that somebody else had changed more than the status before it.
	nature nature
	fields []string
	edited bool
	// writes counts those since the suspect was last judged.
	writes  int
	judged  time.Time
	unasked seconds

	rounds    int
	lastRound time.Time
	// loop and fight keep their words for as long as they last.
	loop, fight *journal.Finding
}

func (s *suspect) note(w *write, seen *events) {
	verb := ""
	switch {
	case w.Verb == request.Delete || w.Subresource == "eviction":
		verb = request.Delete
	case w.Code == http.StatusCreated && w.Subresource == "":
		verb = request.Create
	}
	// To create a name twice in a row, somebody else must have deleted it, and the other way round. That may be for an owner's sake.
	if verb != "" && verb == s.lastVerb && seen.foreign(s.judged, func(k key) bool { return k.owns(w) }) == 0 {
		s.round(w, verb, nil)
	}
	if s.lastVerb = verb; verb != "" || w.change == nil {
		s.left = nil
	} else {
		s.sample(w)
	}
	if s.writes++; w.Time.Unix() <= s.judged.Unix() {
		return
	}
	// An event may have come while the last write's reconcile was under way.
	asked := seen.foreign(s.judged.Add(-time.Second), func(k key) bool { return s.mayAsk(k, w) })
	if !s.edited && s.writes > asked*writesPerEvent {
		s.unasked.mark(w.Time)
	}
	s.judged, s.writes = w.Time, 0
}

// sample finds the fields that the operator sets to what it had left there, which somebody must have changed meanwhile.
func (s *suspect) sample(w *write) {
	c := w.change
	if s.left == nil {
		s.left = map[uint32]uint64{}
	} else {
		s.edited = s.sum != c.before
	}
	var restored []diff.Field
	for _, field := range c.fields {
		path, value := hash(field.Path), maphash.Comparable(seed, [2]string{c.uid, field.New})
		last, known := s.left[path]
		if last == value {
			restored = append(restored, field)
		}
		if known || len(s.left) < maxLeft {
			s.left[path] = value
		}
	}
	if len(restored) > 0 {
		s.round(w, "", pathsOf(restored))
	}
	s.sum, s.nature, s.fields = c.after, c.nature(), c.paths()
}

// mayAsk reports whether somebody else's change of an object may be the reason for a write.
func (s *suspect) mayAsk(k key, w *write) bool {
	nearby := k.namespace == w.key.namespace || k.name == w.key.name || k.namespace == 0 || w.key.namespace == 0
	switch {
	case k.owns(w):
		return true
	case k == w.key:
		return s.nature == progress && s.lastVerb == ""
	case s.nature == content && k.group != 0: // Other owners, and objects of its own kind, are no sources. Secrets and the like may be.
		return nearby && k.group != w.owner.group && k.resource != w.key.resource
	}
	return nearby && s.nature != reordering
}

// round takes a write that undoes somebody else's. Those of one second count once.
func (s *suspect) round(w *write, verb string, fields []string) {
	switch pause := w.Time.Sub(s.lastRound); {
	case pause < time.Second:
		return
	case pause > fightPause:
		s.rounds, s.fight = 0, nil
	}
	if s.rounds, s.lastRound = s.rounds+1, w.Time; s.rounds >= fightRounds && s.fight == nil {
		s.fight = new(s.object)
		s.fight.Kind, s.fight.Verb, s.fight.Fields = journal.Fight, verb, fields
	}
	if s.fight != nil && s.fight.OtherWriter == "" && w.change != nil {
		s.fight.OtherWriter = w.change.otherWriter
	}
}

// finding returns nil if there is none now.
func (s *suspect) finding(now time.Time) *journal.Finding {
	switch unasked := s.unasked.count(now); {
	case now.Sub(s.lastRound) <= fightPause && s.rounds > 1: // What a fight makes the operator do is no loop.
		s.unasked, s.loop = seconds{}, nil
		return s.fight
	case unasked < loopSeconds/2:
		s.loop = nil
	case unasked >= loopSeconds && s.loop == nil:
		s.loop = new(s.object)
		s.loop.Kind, s.loop.Verb, s.loop.Fields = journal.Loop, s.lastVerb, s.fields
	}
	return s.loop
}

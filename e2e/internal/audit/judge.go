package audit

import (
	"fmt"
	"slices"
	"time"
)

// Key names the unit of ownership that a request falls in.
type Key func(Request) string

// ByNamespace suits resources that are sharded by namespace.
func ByNamespace(r Request) string { return r.Namespace }

// ByName suits resources that are sharded by name.
func ByName(r Request) string { return r.Name }

// Term is an unbroken run of one pod's writes to one unit.
type Term struct {
	Pod        string
	Start, End time.Time
}

// Terms splits the writes to each unit into terms, in order of time.
func Terms(writes []Request, key Key) map[string][]Term {
	writes = slices.SortedStableFunc(slices.Values(writes), func(a, b Request) int { return a.Start.Compare(b.Start) })
	units := map[string][]Term{}
	for _, w := range writes {
		terms := units[key(w)]
		switch last := len(terms) - 1; {
		case last < 0 || terms[last].Pod != w.Pod:
			units[key(w)] = append(terms, Term{Pod: w.Pod, Start: w.Start, End: w.End})
		case w.End.After(terms[last].End):
			terms[last].End = w.End
		}
	}
	return units
}

// Judge returns each breach of "one writer". It trusts nothing that the mesh says about itself.
//
// It is a breach when a pod starts to write a unit before another pod's write has finished. Since short writes of two
// owners may well never collide, it is also a breach when a unit goes back to a pod that it had left, unless the test
// gave cause. Causes are the times at which the test changed or broke something; each excuses one return of each unit.
func Judge(writes []Request, key Key, causes ...time.Time) []string {
	var breaches []string
	for unit, terms := range Terms(writes, key) {
		unused := slices.SortedFunc(slices.Values(causes), time.Time.Compare)
		previous := map[string]Term{}
		for i, term := range terms {
			if i > 0 && term.Start.Before(terms[i-1].End) {
				breaches = append(breaches, fmt.Sprintf("%s: %s wrote at %s, during a write of %s",
					unit, term.Pod, term.Start.Format(time.StampMilli), terms[i-1].Pod))
			}
			if earlier, returned := previous[term.Pod]; returned {
				cause := slices.IndexFunc(unused, func(at time.Time) bool { return at.After(earlier.End) && at.Before(term.Start) })
				if cause >= 0 {
					unused = slices.Delete(unused, cause, cause+1)
				} else {
					breaches = append(breaches, fmt.Sprintf("%s: %s wrote again at %s, after %s had taken over",
						unit, term.Pod, term.Start.Format(time.StampMilli), terms[i-1].Pod))
				}
			}
			previous[term.Pod] = term
		}
	}
	slices.Sort(breaches)
	return breaches
}

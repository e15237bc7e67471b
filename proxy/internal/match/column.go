package match

import (
	"slices"
	"strings"

	"ctrlmesh.dev/ctrlmesh/internal/rules"
)

// bitset has one bit for each entry of a table.
type bitset []uint64

// sparse is a bitset that keeps only its words that are not zero.
type sparse []word

type word struct {
	at   int
	bits uint64
}

// with adds an entry that is not below any that s has.
func (s sparse) with(entry int) sparse {
	if len(s) == 0 || s[len(s)-1].at != entry/64 {
		s = append(s, word{at: entry / 64})
	}
	s[len(s)-1].bits |= 1 << (entry % 64)
	return s
}

func (s sparse) addTo(set bitset) {
	for _, w := range s {
		set[w.at] |= w.bits
	}
}

// column finds the entries whose patterns, for one field of a request, match a text. A glob is filed under the longer
// of its literal ends, so that a lookup tries only those that have a chance.
type column struct {
	anything     sparse
	exact        map[string]sparse
	heads, tails ends
}

type ends struct {
	lengths []int
	globs   map[string][]glob
}

type glob struct {
	pattern string
	entries sparse
}

func (c *column) add(entry int, patterns []string) {
	if len(patterns) == 0 || slices.Contains(patterns, "*") {
		c.anything = c.anything.with(entry)
		return
	}
	for _, pattern := range patterns {
		head, _, wild := strings.Cut(pattern, "*")
		switch tail := pattern[strings.LastIndexByte(pattern, '*')+1:]; {
		case !wild:
			if c.exact == nil {
				c.exact = map[string]sparse{}
			}
			c.exact[pattern] = c.exact[pattern].with(entry)
		case len(head) >= len(tail):
			c.heads.add(head, pattern, entry)
		default:
			c.tails.add(tail, pattern, entry)
		}
	}
}

func (e *ends) add(end, pattern string, entry int) {
	if e.globs == nil {
		e.globs = map[string][]glob{}
	}
	if !slices.Contains(e.lengths, len(end)) {
		e.lengths = append(e.lengths, len(end))
	}
	i := slices.IndexFunc(e.globs[end], func(g glob) bool { return g.pattern == pattern })
	if i < 0 {
		i, e.globs[end] = len(e.globs[end]), append(e.globs[end], glob{pattern: pattern})
	}
	e.globs[end][i].entries = e.globs[end][i].entries.with(entry)
}

// mark adds to set the entries that match text.
func (c *column) mark(set bitset, text string) {
	c.anything.addTo(set)
	c.exact[text].addTo(set)
	for _, n := range c.heads.lengths {
		if n <= len(text) {
			markGlobs(set, c.heads.globs[text[:n]], text)
		}
	}
	for _, n := range c.tails.lengths {
		if n <= len(text) {
			markGlobs(set, c.tails.globs[text[len(text)-n:]], text)
		}
	}
}

func markGlobs(set bitset, globs []glob, text string) {
	for _, g := range globs {
		if rules.MatchGlob(g.pattern, text) {
			g.entries.addTo(set)
		}
	}
}

// narrow removes from set the entries that do not match text, and reports whether any is left.
func (c *column) narrow(set, scratch bitset, text string) bool {
	clear(scratch)
	c.mark(scratch, text)
	var left uint64
	for i := range set {
		set[i] &= scratch[i]
		left |= set[i]
	}
	return left != 0
}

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

// column finds the entries whose patterns, for one field of a request, match a text. Each glob is filed under three
// bytes that any text must contain to match it, so that a lookup tries only the globs that have a chance.
type column struct {
	anything sparse
	exact    map[string]sparse
	globs    map[string]*glob
	filed    map[trigram][]*glob
	// short are the globs that have no three literal bytes in a row.
	short []*glob
}

type glob struct {
	pattern string
	entries sparse
}

type trigram uint32

func trigramAt(text string, i int) trigram {
	return trigram(text[i])<<16 | trigram(text[i+1])<<8 | trigram(text[i+2])
}

func (c *column) add(entry int, patterns []string) {
	if len(patterns) == 0 || slices.Contains(patterns, "*") {
		c.anything = c.anything.with(entry)
		return
	}
	if c.exact == nil {
		c.exact, c.globs, c.filed = map[string]sparse{}, map[string]*glob{}, map[trigram][]*glob{}
	}
	for _, pattern := range patterns {
		if !strings.Contains(pattern, "*") {
			c.exact[pattern] = c.exact[pattern].with(entry)
			continue
		}
		g := c.globs[pattern]
		if g == nil {
			g = &glob{pattern: pattern}
			c.globs[pattern] = g
			c.file(g)
		}
		g.entries = g.entries.with(entry)
	}
}

// file picks the glob's least used trigram, which spreads similar globs over what tells them apart.
func (c *column) file(g *glob) {
	var best trigram
	found := false
	for literal := range strings.SplitSeq(g.pattern, "*") {
		for i := range len(literal) - 2 {
			if t := trigramAt(literal, i); !found || len(c.filed[t]) <= len(c.filed[best]) {
				best, found = t, true
			}
		}
	}
	if found {
		c.filed[best] = append(c.filed[best], g)
	} else {
		c.short = append(c.short, g)
	}
}

// mark adds to set the entries that match text.
func (c *column) mark(set bitset, text string) {
	c.anything.addTo(set)
	c.exact[text].addTo(set)
	markGlobs(set, c.short, text)
	if len(c.filed) > 0 {
		for i := range len(text) - 2 {
			markGlobs(set, c.filed[trigramAt(text, i)], text)
		}
	}
}

func markGlobs(set bitset, globs []*glob, text string) {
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

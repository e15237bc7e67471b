// Package glob matches patterns in which * stands for any run of characters, and every other character for itself.
package glob

import (
	"slices"
	"strings"
)

// Match reports whether text matches pattern.
func Match(pattern, text string) bool {
	head, rest, wild := strings.Cut(pattern, "*")
	if !wild {
		return pattern == text
	}
	text, ok := strings.CutPrefix(text, head)
	for ok {
		var part string
		if part, rest, wild = strings.Cut(rest, "*"); !wild {
			return strings.HasSuffix(text, part)
		}
		_, text, ok = strings.Cut(text, part)
	}
	return false
}

// Index returns the position of the first pattern that text matches, or -1.
func Index(patterns []string, text string) int {
	return slices.IndexFunc(patterns, func(pattern string) bool { return Match(pattern, text) })
}

// HasWildcard reports whether a pattern can match more than one text.
func HasWildcard(pattern string) bool { return strings.Contains(pattern, "*") }

// Covers reports whether outer matches everything that inner matches. Only a star can match inner's stars.
func Covers(outer, inner string) bool { return Match(outer, inner) }

// Intersect reports whether some text matches both patterns.
func Intersect(a, b string) bool {
	if !HasWildcard(a) || !HasWildcard(b) {
		return Covers(a, b) || Covers(b, a)
	}
	headA, headB := a[:strings.Index(a, "*")], b[:strings.Index(b, "*")]
	tailA, tailB := a[strings.LastIndex(a, "*")+1:], b[strings.LastIndex(b, "*")+1:]
	return (strings.HasPrefix(headA, headB) || strings.HasPrefix(headB, headA)) &&
		(strings.HasSuffix(tailA, tailB) || strings.HasSuffix(tailB, tailA))
}

// Set is a list of patterns, taken apart for matching many texts.
type Set []parts

// parts are the texts around a pattern's stars.
type parts struct {
	wild       bool
	head, tail string
	middle     []string
}

// NewSet compiles patterns.
func NewSet(patterns ...string) (set Set) {
	if slices.Contains(patterns, "*") {
		return nil
	}
	for _, pattern := range patterns {
		if texts := strings.Split(pattern, "*"); len(texts) == 1 {
			set = append(set, parts{head: pattern})
		} else {
			set = append(set, parts{true, texts[0], texts[len(texts)-1], texts[1 : len(texts)-1]})
		}
	}
	return set
}

// Match reports whether text matches one of the patterns. An empty Set matches any text.
func (s Set) Match(text string) bool {
	for i := range s {
		if p := &s[i]; p.wild && p.matchAround(text) || !p.wild && p.head == text {
			return true
		}
	}
	return len(s) == 0
}

func (p *parts) matchAround(text string) bool {
	text, ok := strings.CutSuffix(text, p.tail)
	if ok {
		text, ok = strings.CutPrefix(text, p.head)
	}
	for i := 0; ok && i < len(p.middle); i++ {
		_, text, ok = strings.Cut(text, p.middle[i])
	}
	return ok
}

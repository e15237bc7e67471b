package rules

import "strings"

// MatchGlob reports whether text matches pattern, in which * stands for any run of characters and all else for itself.
func MatchGlob(pattern, text string) bool {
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

func isGlob(pattern string) bool { return strings.Contains(pattern, "*") }

// covers reports whether all that inner matches, outer matches too. Only a star can match inner's stars.
func covers(outer, inner string) bool { return MatchGlob(outer, inner) }

// meets reports whether some text matches both patterns.
func meets(a, b string) bool {
	if !isGlob(a) || !isGlob(b) {
		return covers(a, b) || covers(b, a)
	}
	headA, headB := a[:strings.Index(a, "*")], b[:strings.Index(b, "*")]
	tailA, tailB := a[strings.LastIndex(a, "*")+1:], b[strings.LastIndex(b, "*")+1:]
	return (strings.HasPrefix(headA, headB) || strings.HasPrefix(headB, headA)) &&
		(strings.HasSuffix(tailA, tailB) || strings.HasSuffix(tailB, tailA))
}

func matchAny(patterns []string, text string) bool {
	for _, pattern := range patterns {
		if MatchGlob(pattern, text) {
			return true
		}
	}
	return false
}

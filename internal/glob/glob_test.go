package glob

import (
	"regexp"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/stretchr/testify/require"
)

func FuzzMatch(f *testing.F) {
	for _, seed := range [][2]string{{"dev-*", "dev-1"}, {"*", ""}, {"a*a", "a"}, {"*ab*b", "abb"}, {"a.c", "abc"}, {"**x", "x"}, {"[a]", "a"}} {
		f.Add(seed[0], seed[1])
	}
	f.Fuzz(func(t *testing.T, pattern, text string) {
		oracle, err := regexp.Compile("(?s)^" + strings.ReplaceAll(regexp.QuoteMeta(pattern), `\*`, ".*") + "$")
		if err != nil || !utf8.ValidString(text) {
			return
		}
		require.Equal(t, oracle.MatchString(text), Match(pattern, text))
		require.Equal(t, oracle.MatchString(text), NewSet(pattern).Match(text))
	})
}

func TestIntersect(t *testing.T) {
	for _, test := range []struct {
		a, b string
		want bool
	}{
		{"dev", "dev", true}, {"dev", "prod", false}, {"dev-*", "dev-1", true}, {"dev-*", "prod-*", false},
		{"dev-*", "*-eu", true}, {"*-us", "*-eu", false}, {"d*", "dev-*", true}, {"a*b*c", "a*x*c", true},
	} {
		require.Equal(t, test.want, Intersect(test.a, test.b), "%s %s", test.a, test.b)
		require.Equal(t, test.want, Intersect(test.b, test.a), "%s %s", test.b, test.a)
	}
}

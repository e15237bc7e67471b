package rules_test

import (
	"math/rand/v2"
	"net"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"ctrlmesh.dev/ctrlmesh/internal/rules"
)

func TestBudgetTripsAndRecovers(t *testing.T) {
	rule := &rules.BreakerRule{Rate: rules.Rate{Requests: 3, Interval: time.Minute, Burst: 3}, RecoverAfter: time.Hour}
	var budget rules.Budget
	granted := func(now time.Time) (n int) {
		for n < 100 && budget.Trip(rule, rules.PodID{Name: "pod"}, now) {
			n++
		}
		return n
	}
	start := time.Unix(1e9, 0)
	assert.Equal(t, 3, granted(start))
	assert.Equal(t, 0, granted(start.Add(59*time.Minute)), "an open rule does not refill")
	assert.Equal(t, 3, granted(start.Add(time.Hour)))
	rule.RecoverAfter = 0
	assert.Equal(t, 0, granted(start.Add(1000*time.Hour)))
}

func TestBudgetHoldsItsRateWhenClocksDiffer(t *testing.T) {
	const skew = 2 * time.Second
	for seed := range uint64(200) {
		random := rand.New(rand.NewPCG(seed, 0))
		rate := rules.Rate{Requests: 1 + random.IntN(20), Interval: time.Second, Burst: 1 + random.IntN(20)}
		var budget rules.Budget
		var elapsed time.Duration
		granted := 0
		for range 2000 {
			elapsed += time.Duration(random.IntN(10)) * time.Millisecond
			if _, ok := budget.Reserve(rate, 0, time.Unix(1e9, 0).Add(elapsed+time.Duration(random.IntN(2))*skew)); ok {
				granted++
			}
		}
		require.LessOrEqual(t, float64(granted), float64(rate.Burst)+(elapsed+skew).Seconds()*float64(rate.Requests), "seed %d", seed)
		require.GreaterOrEqual(t, float64(granted), 0.7*elapsed.Seconds()*float64(rate.Requests), "seed %d", seed)
	}
}

func TestBudgetQueuesWithinPatience(t *testing.T) {
	var budget rules.Budget
	for i, want := range []int{0, 1, 2, 3, 3} {
		wait, ok := budget.Reserve(rules.Rate{Requests: 1, Interval: time.Second, Burst: 1}, 2*time.Second, time.Unix(1e9, 0))
		assert.Equal(t, time.Duration(want)*time.Second, wait)
		assert.Equal(t, i < 3, ok)
	}
}

func TestParseURLPattern(t *testing.T) {
	for text, want := range map[string]rules.URLPattern{
		"HTTPS://Cloud.Example.COM.:0443/": {Scheme: "https", Host: "cloud.example.com", Port: "443"},
		"http://*.example.com/a/../%76/*":  {Scheme: "http", Host: "*.example.com", Port: "80", Path: "/v/*"},
		"https://[2001:DB8:0::1]/a/":       {Scheme: "https", Host: "2001:db8::1", Port: "443", Path: "/a"},
	} {
		got, err := rules.ParseURLPattern(text)
		require.NoError(t, err, text)
		assert.Equal(t, want, got)
	}
	for text, want := range map[string]string{
		"example.com": "must start with", "ftp://a": "must start with", "https://": "must start with", "https:///a": "must have a host",
		"https://a/b?c": "no query", "https://u:p@a": "no user name", "https://a:0": "port", "https://a:*": "port",
		"https://a/%zz": "hex digits", "https://a/b c": "no spaces", "https://bücher.example": "xn--", "https://::1": "brackets",
	} {
		_, err := rules.ParseURLPattern(text)
		assert.ErrorContains(t, err, want, text)
	}
}

func FuzzParseURLPattern(f *testing.F) {
	f.Add("HTTPS://*.Example.com.:0443/a/../%2e/*")
	f.Add("http://[::ffff:192.0.2.1]:80")
	f.Fuzz(func(t *testing.T, text string) {
		pattern, err := rules.ParseURLPattern(text)
		if err != nil {
			return
		}
		require.NotContains(t, strings.Split(pattern.Path, "/"), "..")
		again, err := rules.ParseURLPattern(pattern.Scheme + "://" + net.JoinHostPort(pattern.Host, pattern.Port))
		require.NoError(t, err)
		pattern.Path = ""
		require.Equal(t, pattern, again)
	})
}

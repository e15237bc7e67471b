package match_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"ctrlmesh.dev/ctrlmesh/internal/rules"
	"ctrlmesh.dev/ctrlmesh/proxy/internal/match"
	"ctrlmesh.dev/ctrlmesh/proxy/internal/request"
)

// apiRequest reads "METHOD PATH [BODY]".
func apiRequest(t testing.TB, line string) *http.Request {
	parts := append(strings.Fields(line), "")
	r := httptest.NewRequest(parts[0], parts[1], strings.NewReader(parts[2]))
	info, err := request.Parse(r)
	require.NoError(t, err)
	info.Lock = info.Name == "the-lock"
	r = r.WithContext(request.With(r.Context(), info))
	require.Nil(t, request.Receive(r))
	return r
}

func outbound(t testing.TB, method, url string) *http.Request {
	r := httptest.NewRequest(method, url, nil)
	host, port, err := rules.CanonicalHost(r.URL.Scheme, r.URL.Host)
	require.NoError(t, err)
	return r.WithContext(match.WithCall(r.Context(), &match.Call{
		Scheme: r.URL.Scheme, Host: host, Port: port, Method: method, Paths: match.Readings(r.URL.EscapedPath()),
	}))
}

func hitsOf(m rules.Match, permits bool, r *http.Request) []match.Hit {
	return match.New([]match.Rule{{Match: &m, Permits: permits}}).Match(r)
}

func TestResources(t *testing.T) {
	const pods, lease = "/api/v1/namespaces/prod-1/pods", "/apis/coordination.k8s.io/v1/namespaces/a/leases/x"
	f := strings.Fields
	deletes := rules.ResourceMatch{Groups: []string{""}, Resources: f("pods"), Verbs: f("delete"), Namespaces: f("prod-*")}
	named := rules.ResourceMatch{Verbs: f("create delete"), Names: f("web-*")}
	for _, tt := range []struct {
		entry                    rules.ResourceMatch
		request                  string
		permits, want, unbounded bool
	}{
		{entry: deletes, request: "DELETE " + pods + "/a", want: true},
		{entry: deletes, request: "POST " + pods + "/a/eviction", want: true},
		{entry: deletes, request: "DELETE " + pods, want: true, unbounded: true},
		{entry: deletes, request: "GET " + pods + "/a"},
		{entry: deletes, request: "DELETE /api/v1/namespaces/dev/pods/a"},
		{entry: deletes, request: "DELETE /apis/example.com/v1/namespaces/prod-1/pods/a"},
		{entry: rules.ResourceMatch{Verbs: f("deletecollection")}, request: "DELETE " + pods, want: true},
		{entry: rules.ResourceMatch{Resources: f("pods")}, request: "PUT " + pods + "/a/status"},
		{entry: rules.ResourceMatch{Resources: f("pods/*")}, request: "PUT " + pods + "/a/status", want: true},
		{entry: rules.ResourceMatch{Resources: f("*/status")}, request: "PUT " + pods + "/a/status", want: true},
		{entry: rules.ResourceMatch{Verbs: f("watch")}, request: "GET " + pods + "?watch=True", want: true},
		{entry: rules.ResourceMatch{Verbs: f("list")}, request: "GET " + pods + "?watch=true&sendInitialEvents=true", want: true},
		{entry: rules.ResourceMatch{Verbs: f("watch")}, request: "GET " + pods + "?watch=true&sendInitialEvents=true", want: true},
		{entry: rules.ResourceMatch{Verbs: f("list")}, request: "GET " + pods + "?watch=true&sendInitialEvents=false"},
		{entry: rules.ResourceMatch{Verbs: f("list")}, request: "GET " + pods + "?watch=true&resourceVersion=5"},
		{entry: named, request: "POST " + pods + ` {"metadata":{"name":"web-1"}}`, want: true},
		{entry: named, request: "POST " + pods + ` {"metadata":{"generateName":"web-"}}`, want: true},
		{entry: named, request: "POST " + pods + ` {"metadata":{"name":"db"}}`},
		{entry: named, request: "DELETE " + pods, want: true, unbounded: true},
		{entry: named, request: "DELETE " + pods, permits: true},
		{request: "GET /version"},
		{request: "PUT " + lease},
		{request: "DELETE " + lease, want: true},
		{entry: rules.ResourceMatch{Resources: f("leases")}, request: "PUT " + lease, want: true},
		{entry: rules.ResourceMatch{Resources: f("configmaps"), Names: f("*")}, request: "PUT /api/v1/namespaces/a/configmaps/the-lock"},
		{entry: rules.ResourceMatch{Names: f("the-lock")}, request: "PUT /api/v1/namespaces/a/configmaps/the-lock", want: true},
	} {
		var want []match.Hit
		if tt.want {
			want = []match.Hit{{Unbounded: tt.unbounded, Named: slices.ContainsFunc(tt.entry.Resources, func(name string) bool { return !strings.Contains(name, "*") })}}
		}
		assert.Equal(t, want, hitsOf(rules.Match{Resources: []rules.ResourceMatch{tt.entry}}, tt.permits, apiRequest(t, tt.request)), "%+v", tt)
	}
}

func TestEachRuleIsHitOnceAndInOrder(t *testing.T) {
	on := func(verbs ...string) match.Rule {
		m := &rules.Match{}
		for _, verb := range verbs {
			m.Resources = append(m.Resources, rules.ResourceMatch{Verbs: []string{verb}})
		}
		return match.Rule{Match: m}
	}
	matcher := match.New([]match.Rule{on("delete"), on("deletecollection"), on("get"), on("deletecollection", "delete"), on("delete")})
	assert.Equal(t, []match.Hit{{Rule: 0, Unbounded: true}, {Rule: 1}, {Rule: 3, Unbounded: true}, {Rule: 4, Unbounded: true}},
		matcher.Match(apiRequest(t, "DELETE /api/v1/namespaces/a/pods")))
}

func TestURLs(t *testing.T) {
	m := rules.Match{HTTP: []rules.HTTPMatch{{URL: "https://*.example.com/v1/disks/*", Methods: []string{"DELETE"}}}}
	const host = "https://cloud.example.com"
	for _, tt := range []struct {
		url             string
		denied, allowed bool
	}{
		{host + "/v1/disks/a?force=1", true, true},
		{"https://CLOUD.Example.com.:443/v1/disks/a", true, true},
		{host + "/v1/%64isks/a", true, true},
		{host + "/v1%2Fdisks/a", true, true},
		{host + "/v1/other/../disks/a", true, false},
		{host + "/v1/other/%2e%2E/disks/a", true, false},
		{host + "/v1/disks/../other", true, false},
		{host + "/v1/disks/a%2F..%2F..%2Fother", true, false},
		{host + "//v1/./disks/a", true, false},
		{host + "/v1;x=y/disks/a", true, false},
		{host + "/v1/%2564isks/a", true, false},
		{host + "/v1/other", false, false},
		{host + ":8443/v1/disks/a", false, false},
		{"http://cloud.example.com/v1/disks/a", false, false},
		{"https://cloud.example.com.test/v1/disks/a", false, false},
	} {
		assert.Equal(t, tt.denied, len(hitsOf(m, false, outbound(t, "DELETE", tt.url))) == 1, "deny %s", tt.url)
		assert.Equal(t, tt.allowed, len(hitsOf(m, true, outbound(t, "DELETE", tt.url))) == 1, "allow %s", tt.url)
		assert.Empty(t, hitsOf(m, false, outbound(t, "GET", tt.url)))
	}
}

func FuzzReadings(f *testing.F) {
	f.Add(`/a/%2e%2e/b;c\..//%252f`)
	f.Fuzz(func(t *testing.T, escaped string) {
		require.True(t, slices.ContainsFunc(match.Readings("/"+escaped), func(reading string) bool {
			return !slices.Contains(strings.Split(reading, "/"), "..")
		}), "one reading must have its dot segments resolved")
	})
}

// BenchmarkNoMatch is a request that 1,000 rules miss, each time by another field. Its target is 100 µs, a twentieth of the quickest
// request: more would show in an operator's own latency figures, and take that request past its target of 1.2×.
func BenchmarkNoMatch(b *testing.B) {
	call := apiRequest(b, "DELETE /api/v1/namespaces/team-x/pods/web-7d9f8b6c5-abcde")
	pods := func(namespace, name string) rules.Match {
		return rules.Match{Resources: []rules.ResourceMatch{{Resources: []string{"pods"}, Verbs: []string{"delete"}, Namespaces: []string{namespace}, Names: []string{name}}}}
	}
	for _, bb := range []struct {
		name    string
		request *http.Request
		rule    func(i int) rules.Match
	}{
		{"resources", call, func(i int) rules.Match {
			return rules.Match{Resources: []rules.ResourceMatch{{Resources: []string{fmt.Sprint("things", i)}}}}
		}},
		{"verbs", call, func(int) rules.Match {
			m := pods("team-*", "web-*")
			m.Resources[0].Verbs = []string{"patch"}
			return m
		}},
		{"namespaces", call, func(i int) rules.Match { return pods(fmt.Sprintf("team-%d-*", i), "*") }},
		{"names", call, func(i int) rules.Match {
			return pods("team-*", fmt.Sprintf([]string{"web-%d", "web-%d-*", "*-%d", "*-%d-*"}[i%4], i))
		}},
		{"paths", outbound(b, "DELETE", "https://cloud.example.com/v1/projects/shop/disks/a"), func(i int) rules.Match {
			return rules.Match{HTTP: []rules.HTTPMatch{{URL: fmt.Sprintf("https://cloud.example.com/v1/projects/*/things%d/*", i)}}}
		}},
	} {
		b.Run(bb.name, func(b *testing.B) {
			list := make([]match.Rule, 1000)
			for i := range list {
				list[i].Match = new(bb.rule(i))
			}
			matcher := match.New(list)
			b.ReportAllocs()
			for b.Loop() {
				if len(matcher.Match(bb.request)) > 0 {
					b.Fatal("the request must match nothing")
				}
			}
		})
	}
}

package match

import (
	"context"
	"net/url"
	"path"
	"slices"
	"strings"

	"ctrlmesh.dev/ctrlmesh/internal/glob"
	"ctrlmesh.dev/ctrlmesh/internal/rules"
)

// Call is an outbound request, or a tunnel, which has neither method nor paths.
type Call struct {
	// Scheme, Host and Port are as rules.CanonicalHost returns them.
	Scheme, Host, Port string
	Method             string
	// Paths are the Readings of the request's path.
	Paths []string
}

type callKey struct{}

// WithCall returns a context that carries an outbound call.
func WithCall(ctx context.Context, call *Call) context.Context {
	return context.WithValue(ctx, callKey{}, call)
}

// CallFrom returns the Call that WithCall stored, or nil.
func CallFrom(ctx context.Context) *Call {
	call, _ := ctx.Value(callKey{}).(*Call)
	return call
}

// Readings returns the decoded paths that a server might take an escaped path for. Servers differ in whether they
// resolve dot segments, whether before or after decoding, how often they decode, and what \ and ; mean.
func Readings(escaped string) []string {
	if escaped == "" {
		escaped = "/"
	}
	if !strings.ContainsAny(escaped, `%;\`) && !strings.Contains(escaped, "/.") && !strings.Contains(escaped, "//") {
		return []string{escaped}
	}
	once := unescape(escaped)
	dots := strings.NewReplacer("%2e", ".", "%2E", ".").Replace(escaped)
	segments := strings.Split(strings.ReplaceAll(unescape(once), `\`, "/"), "/")
	for i := range segments {
		segments[i], _, _ = strings.Cut(segments[i], ";")
	}
	readings := []string{
		once, path.Clean(once), unescape(path.Clean(escaped)), unescape(path.Clean(dots)), path.Clean(strings.Join(segments, "/")),
	}
	slices.Sort(readings)
	return slices.Compact(readings)
}

func unescape(text string) string {
	if decoded, err := url.PathUnescape(text); err == nil {
		return decoded
	}
	return text
}

// callEntry is one of a rule's entries for outbound calls.
type callEntry struct {
	scheme, port          string
	hosts, methods, paths glob.Set

	rule    int
	permits bool
}

func newCallEntry(rule int, permits bool, url rules.URLPattern, methods []string) callEntry {
	e := callEntry{scheme: url.Scheme, port: url.Port, hosts: glob.NewSet(url.Host), methods: glob.NewSet(methods...), rule: rule, permits: permits}
	switch {
	case strings.HasSuffix(url.Path, "*"):
		e.paths = glob.NewSet(url.Path)
	case url.Path != "":
		e.paths = glob.NewSet(url.Path, url.Path+"/")
	}
	return e
}

func (m *Matcher) call(call *Call) (hits []Hit) {
	for i := range m.calls {
		e := &m.calls[i]
		if e.fitsPath(call.Paths) && e.hosts.Match(call.Host) && e.port == call.Port && e.scheme == call.Scheme && e.methods.Match(call.Method) {
			hits = append(hits, Hit{Rule: e.rule})
		}
	}
	return onePerRule(hits)
}

// fitsPath has an entry that permits match all readings of a path, and any other entry match one.
func (e *callEntry) fitsPath(readings []string) bool {
	if e.paths == nil {
		return true
	}
	matched := 0
	for _, reading := range readings {
		if e.paths.Match(reading) {
			matched++
		}
	}
	return matched > 0 && (!e.permits || matched == len(readings))
}

package match

import (
	"context"
	"net/url"
	"path"
	"slices"
	"strings"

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

func (x *Index) addHTTP(rule int, permits bool, spec rules.HTTPMatch) {
	pattern, err := rules.ParseURLPattern(spec.URL)
	if err != nil {
		return
	}
	entry := x.outbound.add(rule, permits)
	x.schemes.add(entry, []string{pattern.Scheme})
	x.hosts.add(entry, []string{pattern.Host})
	x.ports.add(entry, []string{pattern.Port})
	x.methods.add(entry, spec.Methods)
	if pattern.Path == "" {
		x.paths.add(entry, nil)
	} else {
		x.paths.add(entry, []string{pattern.Path, pattern.Path + "/"})
	}
}

func (x *Index) call(call *Call, hits []Hit) []Hit {
	if len(x.outbound.ruleOf) == 0 {
		return hits
	}
	var space workspace
	set, scratch, some := x.outbound.sets(&space)
	if !x.hosts.narrow(set, scratch, call.Host) || !x.ports.narrow(set, scratch, call.Port) ||
		!x.schemes.narrow(set, scratch, call.Scheme) || !x.methods.narrow(set, scratch, call.Method) {
		return hits
	}
	paths := call.Paths
	if len(paths) == 0 {
		paths = []string{""}
	}
	// A restricted entry must match some reading, and any other must match all.
	for _, reading := range paths {
		clear(scratch)
		x.paths.mark(scratch, reading)
		for _, w := range x.outbound.restricted {
			some[w.at] |= scratch[w.at] & w.bits
			scratch[w.at] |= w.bits
		}
		for i := range set {
			set[i] &= scratch[i]
		}
	}
	for _, w := range x.outbound.restricted {
		set[w.at] &= some[w.at] | ^w.bits
	}
	set.each(func(entry int) { hits = append(hits, Hit{Rule: x.outbound.ruleOf[entry]}) })
	return merge(hits)
}

package rules

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"net/url"
	"path"
	"regexp"
	"strconv"
	"strings"
)

// URLPattern is the URL of an http match, in canonical form. Host and Path are globs.
type URLPattern struct {
	Scheme, Host, Port string
	// Path is decoded, and "" for the whole host.
	Path string
}

var hostPattern = regexp.MustCompile(`^[a-z0-9*_-]+(\.[a-z0-9*_-]+)*$`)

// ParseURLPattern reads a URL as a user wrote it. Its errors read on from "the URL".
func ParseURLPattern(text string) (URLPattern, error) {
	scheme, rest, _ := strings.Cut(text, "://")
	p := URLPattern{Scheme: strings.ToLower(scheme)}
	if rest == "" || p.Scheme != "http" && p.Scheme != "https" {
		return p, errors.New("must start with http:// or https:// and a host")
	}
	if strings.ContainsAny(rest, "?#") {
		return p, errors.New("must have no query and no fragment: rules see only the host, the port and the path")
	}
	if strings.ContainsFunc(rest, func(r rune) bool { return r <= ' ' }) {
		return p, errors.New("must have no spaces: write one in a path as %20")
	}
	authority, rawPath, _ := strings.Cut(rest, "/")
	if strings.Contains(authority, "@") {
		return p, errors.New("must have no user name or password")
	}
	var err error
	if p.Host, p.Port, err = CanonicalHost(p.Scheme, authority); err != nil {
		return p, err
	}
	if address, err := netip.ParseAddr(p.Host); (err != nil || address.Zone() != "") && !hostPattern.MatchString(p.Host) {
		return p, errors.New("must have a host of letters, digits, dots, dashes and *, or an IP address; write an international name as xn--")
	}
	if rawPath == "" {
		return p, nil
	}
	decoded, err := url.PathUnescape(rawPath)
	if err != nil {
		return p, errors.New("must have two hex digits after each % in its path")
	}
	p.Path = path.Clean("/" + decoded)
	return p, nil
}

// CanonicalHost splits the host[:port] of a URL, so that all spellings of one server give the same result.
func CanonicalHost(scheme, authority string) (host, port string, err error) {
	if host, port, err = net.SplitHostPort(authority); err != nil {
		if host, port, err = net.SplitHostPort(authority + ":"); err != nil {
			return "", "", errors.New("must have a host and at most one port, with an IPv6 address in brackets")
		}
	}
	switch {
	case port == "" && scheme == "http":
		port = "80"
	case port == "":
		port = "443"
	default:
		number, err := strconv.ParseUint(port, 10, 16)
		if err != nil || number == 0 {
			return "", "", fmt.Errorf("must have a port from 1 to 65535, not %q", port)
		}
		port = strconv.FormatUint(number, 10)
	}
	host = strings.TrimSuffix(strings.ToLower(host), ".")
	if strings.Contains(host, ":") {
		if address, err := netip.ParseAddr(host); err == nil {
			host = address.Unmap().String()
		}
	}
	return host, port, nil
}

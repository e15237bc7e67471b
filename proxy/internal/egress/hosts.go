package egress

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/url"
	"slices"
	"strings"
	"time"

	"golang.org/x/net/http/httpproxy"

	"ctrlmesh.dev/ctrlmesh/internal/glob"
	"ctrlmesh.dev/ctrlmesh/internal/rules"
	"ctrlmesh.dev/ctrlmesh/proxy/internal/match"
)

// hostRule is one http entry of a rule or fault, as far as it bears on a CONNECT.
type hostRule struct {
	// id changes when the rule begins to do something else.
	id      string
	pattern rules.URLPattern
	// inspects means that the entry must see each request.
	inspects      bool
	allows, audit bool
	// until is when a fault ends.
	until time.Time
}

// Set says which hosts have rules. Call it once the stages have them: it cuts the open tunnels that would escape a new
// rule, so that their clients connect again.
func (s *Server) Set(breakers []rules.Breaker, injections []rules.Injection) {
	var hosts []hostRule
	add := func(rule hostRule, entries []rules.HTTPMatch) {
		for _, entry := range entries {
			if pattern, err := rules.ParseURLPattern(entry.URL); err == nil {
				host := rule
				// Some clients send plain HTTP through a CONNECT too.
				host.pattern, host.inspects = pattern, rule.inspects || pattern.Path != "" || len(entry.Methods) > 0 || pattern.Scheme == "http"
				hosts = append(hosts, host)
			}
		}
	}
	for _, b := range breakers {
		for _, r := range b.Rules {
			add(hostRule{id: b.UID + "/" + r.Name + "/" + string(r.Action), allows: r.Action == rules.Allow, audit: b.Audit}, r.Match.HTTP)
		}
	}
	for _, i := range injections {
		for _, f := range i.Faults {
			if f.Percent > 0 {
				add(hostRule{id: i.UID + "/" + f.Name + "/" + string(f.Effect), inspects: f.Effect == rules.DropResponse, until: i.Until}, f.Match.HTTP)
			}
		}
	}
	s.mu.Lock()
	s.hosts = hosts
	s.mu.Unlock()
	s.cutTunnels(s.outdated)
}

// rulesFor needs s.mu.
func (s *Server) rulesFor(call *match.Call) []hostRule {
	var met []hostRule
	for _, rule := range s.hosts {
		if rule.pattern.Port == call.Port && glob.Match(rule.pattern.Host, call.Host) && (rule.until.IsZero() || time.Now().Before(rule.until)) {
			met = append(met, rule)
		}
	}
	return met
}

func needsRequests(met []hostRule) bool {
	return slices.ContainsFunc(met, func(r hostRule) bool { return r.inspects })
}

// outdated reports whether a tunnel's host has gained a rule or lost an exception. An audit cuts nothing. It needs s.mu.
func (s *Server) outdated(t *tunnel) bool {
	now := slices.DeleteFunc(s.rulesFor(t.call), func(r hostRule) bool { return r.audit })
	lacks := func(list []hostRule, rule hostRule) bool {
		return !slices.ContainsFunc(list, func(r hostRule) bool { return r.id == rule.id && r.inspects == rule.inspects && !r.audit })
	}
	return slices.ContainsFunc(now, func(r hostRule) bool { return !r.allows && lacks(t.met, r) }) ||
		len(now) > 0 && slices.ContainsFunc(t.met, func(r hostRule) bool { return r.allows && !r.audit && lacks(now, r) })
}

// track closes a tunnel that is outdated already.
func (s *Server) track(t *tunnel) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.outdated(t) {
		_ = t.Close()
		return errors.New("the rules for this host have just changed: connect again")
	}
	s.tunnels[t] = struct{}{}
	return nil
}

func (s *Server) cutTunnels(which func(*tunnel) bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for t := range s.tunnels {
		if which(t) {
			_ = t.Close()
			delete(s.tunnels, t)
		}
	}
}

// Bypassed says why the calls that an entry means never come to the proxy, or returns "".
func (s *Server) Bypassed(entry rules.HTTPMatch) string {
	pattern, err := rules.ParseURLPattern(entry.URL)
	if err != nil {
		return ""
	}
	const someProxy = "http://proxy.invalid"
	noProxy := s.opts.Inherited.NoProxy
	sample := &url.URL{Scheme: pattern.Scheme, Host: net.JoinHostPort(strings.ReplaceAll(pattern.Host, "*", "x"), pattern.Port)}
	if via, _ := (&httpproxy.Config{HTTPProxy: someProxy, HTTPSProxy: someProxy, NoProxy: noProxy}).ProxyFunc()(sample); via != nil {
		return ""
	}
	return fmt.Sprintf("calls to %s do not pass the proxy, because its NO_PROXY (loopback and %s) exempts them", entry.URL, cmp.Or(noProxy, "the apiserver"))
}

package initcontainer

import (
	"errors"
	"fmt"
	"net/netip"
	"os"
	"slices"
	"strings"

	"ctrlmesh.dev/ctrlmesh/internal/podspec"
)

var resolvConfPath = "/etc/resolv.conf"

// isolationPlan lists the filter rules that leave a preview copy only its sidecar, the sidecar's way to the apiserver, and its
// own nameservers. Port 53 of any other address may take updates of real DNS records.
func isolationPlan(pod podspec.Runtime) ([]rule, error) {
	if !slices.ContainsFunc(pod.Redirects, func(r podspec.Detour) bool { return r.Target.String() == pod.APIServer }) {
		return nil, errors.New("the pod has an apiserver address of its own, which cannot be opened to the sidecar alone: preview it with --allow-outbound")
	}
	ipv6, err := hasIPv6()
	if err != nil {
		return nil, err
	}
	resolvConf, err := os.ReadFile(resolvConfPath)
	if err != nil && !errors.Is(err, os.ErrNotExist) {
		return nil, fmt.Errorf("read the pod's nameservers: %w", err)
	}
	loopbacks := []string{"127.0.0.0/8"}
	if ipv6 {
		loopbacks = append(loopbacks, "::1/128")
	}

	var rules []rule
	for _, redirect := range pod.Redirects {
		// Only a connection to the bypass port still has this address here. All others were sent to loopback.
		rules = append(rules, tcpRule(redirect.Target, "RETURN"))
	}
	for _, server := range nameservers(string(resolvConf)) {
		if server.Is4() || ipv6 {
			udp := rule{ipv6: server.Is6(), args: []string{"-d", server.String(), "-p", "udp", "--dport", "53", "-j", "RETURN"}}
			rules = append(rules, udp, tcpRule(netip.AddrPortFrom(server, 53), "RETURN"))
		}
	}
	for _, loopback := range loopbacks {
		for _, args := range [][]string{
			{"-d", loopback, "-j", "RETURN"},
			{"-o", "lo", "-j", "RETURN"},
			{"-p", "ipv6-icmp", "-j", "RETURN"}, // IPv6 finds its neighbours by it.
			{"-j", "REJECT"},
		} {
			rules = append(rules, rule{ipv6: netip.MustParsePrefix(loopback).Addr().Is6(), args: args})
		}
	}
	return rules, nil
}

// nameservers reads a resolv.conf, as the kubelet writes it.
func nameservers(resolvConf string) (servers []netip.Addr) {
	for line := range strings.Lines(resolvConf) {
		if words := strings.Fields(line); len(words) > 1 && words[0] == "nameserver" {
			if server, err := netip.ParseAddr(words[1]); err == nil {
				servers = append(servers, server.WithZone("").Unmap())
			}
		}
	}
	return servers
}

// Isolate rejects all of a preview copy's traffic but that to its sidecar and to its nameservers. It comes after Run.
func Isolate(pod podspec.Runtime) error {
	rules, err := isolationPlan(pod)
	if err != nil {
		return err
	}
	var failures []error
	for _, candidate := range backends() {
		if err = candidate.apply(isolation, rules); err == nil {
			return nil
		}
		failures = append(failures, fmt.Errorf("iptables-%s: %w", candidate, err))
	}
	return fmt.Errorf("iptables cannot reject this pod's outbound traffic; if that is safe, preview it with --allow-outbound\n%w", errors.Join(failures...))
}

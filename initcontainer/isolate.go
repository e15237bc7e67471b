package initcontainer

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strconv"

	"ctrlmesh.dev/ctrlmesh/internal/podspec"
)

// isolationPlan lists the filter rules that leave a preview copy only its sidecar, the sidecar's way to the apiserver, and DNS.
func isolationPlan(pod podspec.Runtime) ([]rule, error) {
	if !slices.ContainsFunc(pod.Redirects, func(r podspec.Detour) bool { return r.Target.String() == pod.APIServer }) {
		return nil, errors.New("the pod has an apiserver address of its own, which cannot be opened to the sidecar alone: preview it with --allow-outbound")
	}
	addresses, err := net.InterfaceAddrs()
	if err != nil {
		return nil, fmt.Errorf("read the pod's addresses: %w", err)
	}
	loopbacks := []string{"127.0.0.0/8"}
	// A node without IPv6 may lack ip6tables too.
	if slices.ContainsFunc(addresses, func(a net.Addr) bool {
		address := netip.MustParsePrefix(a.String()).Addr()
		return address.Is6() && address.IsGlobalUnicast()
	}) {
		loopbacks = append(loopbacks, "::1/128")
	}

	var rules []rule
	for _, redirect := range pod.Redirects {
		// Only a connection to the bypass port still has this address here. All others were sent to loopback.
		rules = append(rules, tcpRule(redirect.Target, "RETURN"))
	}
	for _, loopback := range loopbacks {
		for _, args := range [][]string{
			{"-d", loopback, "-j", "RETURN"},
			{"-o", "lo", "-j", "RETURN"},
			{"-p", "udp", "--dport", "53", "-j", "RETURN"},
			{"-p", "tcp", "--dport", "53", "-j", "RETURN"},
			// The command reads the report from this port.
			{"-p", "tcp", "--sport", strconv.Itoa(int(pod.Ports.Admin())), "-j", "RETURN"},
			{"-p", "ipv6-icmp", "-j", "RETURN"}, // IPv6 finds its neighbours by it.
			{"-j", "REJECT"},
		} {
			rules = append(rules, rule{ipv6: netip.MustParsePrefix(loopback).Addr().Is6(), args: args})
		}
	}
	return rules, nil
}

// Isolate rejects all of a preview copy's traffic but that to its sidecar and to DNS. It comes after Run.
func Isolate(pod podspec.Runtime) error {
	rules, err := isolationPlan(pod)
	if err != nil {
		return err
	}
	var failures []error
	for _, candidate := range backends() {
		if err = candidate.apply("filter", rules); err == nil {
			return nil
		}
		failures = append(failures, fmt.Errorf("iptables-%s: %w", candidate, err))
	}
	return fmt.Errorf("iptables cannot reject this pod's outbound traffic; if that is safe, preview it with --allow-outbound\n%w", errors.Join(failures...))
}

package initcontainer

import (
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strconv"

	"ctrlmesh.dev/ctrlmesh/internal/podspec"
)

// chain holds the mesh's rules at one hook, apart from those of other software in the pod.
type chain struct{ table, hook, name string }

var (
	outbound  = chain{"nat", "OUTPUT", "CTRLMESH"}
	inbound   = chain{"nat", "PREROUTING", "CTRLMESH-IN"}
	isolation = chain{"filter", "OUTPUT", "CTRLMESH"}
)

type rule struct {
	ipv6 bool
	args []string
}

// plan lists the outbound rules. They match on the destination alone, so no process is exempt.
func plan(pod podspec.Runtime) []rule {
	var rules []rule
	for _, redirect := range pod.Redirects {
		address := redirect.Target.Addr()
		rules = append(rules,
			// Whatever dials the apiserver reaches the sidecar, on loopback.
			tcpRule(redirect.Target, "REDIRECT", "--to-ports", strconv.Itoa(int(pod.Ports.API()))),
			// The sidecar dials the bypass port. A connection is translated only once, so the
			// result of this rule does not meet the one above.
			tcpRule(netip.AddrPortFrom(address, redirect.Bypass), "DNAT", "--to-destination", redirect.Target.String()),
		)
	}
	return rules
}

// inboundPlan lists the rules for the serving ports. A connection from within the pod does not meet them, so the sidecar
// reaches its own operator.
func inboundPlan(pod podspec.Runtime, ipv6 bool) (rules []rule) {
	redirect := func(from, to int) {
		args := []string{"-p", "tcp", "--dport", strconv.Itoa(from), "-j", "REDIRECT", "--to-ports", strconv.Itoa(to)}
		if rules = append(rules, rule{args: args}); ipv6 {
			rules = append(rules, rule{ipv6: true, args: args})
		}
	}
	for _, port := range pod.ServingPorts {
		redirect(int(port), int(pod.Ports.Inbound()))
	}
	for i, port := range pod.Probed {
		redirect(int(pod.Ports.Probe(i)), int(port))
	}
	return rules
}

// hasIPv6 reports whether the pod has such an address. A node without IPv6 may lack ip6tables too.
func hasIPv6() (bool, error) {
	addresses, err := net.InterfaceAddrs()
	if err != nil {
		return false, fmt.Errorf("read the pod's addresses: %w", err)
	}
	return slices.ContainsFunc(addresses, func(a net.Addr) bool {
		address := netip.MustParsePrefix(a.String()).Addr()
		return address.Is6() && address.IsGlobalUnicast()
	}), nil
}

func tcpRule(to netip.AddrPort, action ...string) rule {
	match := []string{"-d", to.Addr().String(), "-p", "tcp", "--dport", strconv.Itoa(int(to.Port())), "-j"}
	return rule{ipv6: to.Addr().Is6(), args: append(match, action...)}
}

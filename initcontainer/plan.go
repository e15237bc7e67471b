package initcontainer

import (
	"net/netip"
	"strconv"

	"ctrlmesh.dev/ctrlmesh/internal/podspec"
)

// chain holds the mesh's rules in each table, apart from those of other software in the pod.
const chain = "CTRLMESH"

type rule struct {
	ipv6 bool
	args []string
}

// plan lists the rules of chain. They match on the destination alone, so no process is exempt.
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

func tcpRule(to netip.AddrPort, action ...string) rule {
	match := []string{"-d", to.Addr().String(), "-p", "tcp", "--dport", strconv.Itoa(int(to.Port())), "-j"}
	return rule{ipv6: to.Addr().Is6(), args: append(match, action...)}
}

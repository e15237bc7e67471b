package initcontainer

import (
	"os"
	"slices"
	"strings"

	"github.com/coreos/go-iptables/iptables"
)

// backend is the kernel interface behind an iptables command, and the suffix of its name.
type backend string

const (
	nft    backend = "nft"
	legacy backend = "legacy"
)

const lockWaitSeconds = 10

// backends puts first the one that the pod's network already uses, since mixing them leaves the
// order of rules undefined.
func backends() []backend {
	for _, file := range []string{"/proc/net/ip_tables_names", "/proc/net/ip6_tables_names"} {
		if tables, err := os.ReadFile(file); err == nil && slices.Contains(strings.Fields(string(tables)), "nat") {
			return []backend{legacy, nft}
		}
	}
	return []backend{nft, legacy}
}

// apply adds what is missing, and removes nothing.
func (b backend) apply(at chain, rules []rule) error {
	for _, family := range []iptables.Protocol{iptables.ProtocolIPv4, iptables.ProtocolIPv6} {
		own := slices.DeleteFunc(slices.Clone(rules), func(r rule) bool { return r.ipv6 != (family == iptables.ProtocolIPv6) })
		if len(own) == 0 {
			continue
		}
		if err := b.applyFamily(family, at, own); err != nil {
			return err
		}
	}
	return nil
}

func (b backend) applyFamily(family iptables.Protocol, at chain, rules []rule) error {
	command := "iptables-" + string(b)
	if family == iptables.ProtocolIPv6 {
		command = "ip6tables-" + string(b)
	}
	tables, err := iptables.New(iptables.IPFamily(family), iptables.Path(command), iptables.Timeout(lockWaitSeconds))
	if err != nil {
		return err
	}
	chains, err := tables.ListChains(at.table)
	if err != nil {
		return err
	}
	if !slices.Contains(chains, at.name) {
		if err := tables.NewChain(at.table, at.name); err != nil {
			return err
		}
	}
	for _, r := range rules {
		if err := tables.AppendUnique(at.table, at.name, r.args...); err != nil {
			return err
		}
	}
	// First, ahead of a service mesh that takes all traffic.
	return tables.InsertUnique(at.table, at.hook, 1, "-j", at.name)
}

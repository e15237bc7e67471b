package trafficspec

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/utils/ptr"

	"ctrlmesh.dev/ctrlmesh/api/v1alpha1"
	"ctrlmesh.dev/ctrlmesh/internal/holds"
	"ctrlmesh.dev/ctrlmesh/internal/ledger"
	"ctrlmesh.dev/ctrlmesh/internal/rules"
)

var kindSyntax = regexp.MustCompile(`^[A-Za-z][-A-Za-z0-9]*(\.[a-z0-9][-a-z0-9]*)*$`)

// narrow converts effects, unprompted and owners.
func (c *converter) narrow(path *field.Path, spec v1alpha1.Match, match *rules.Match) {
	match.Unprompted = spec.Unprompted
	for _, effect := range spec.Effects {
		match.Effects = append(match.Effects, rules.Effect(effect))
	}
	for i, entry := range spec.Owners {
		match.Owners = append(match.Owners, c.owners(path.Child("owners").Index(i), entry))
	}
	if !match.Narrowed() {
		return
	}
	c.protocol = max(c.protocol, ledger.ProtocolEvidence)
	if len(spec.HTTP) > 0 {
		c.errs = append(c.errs, field.Forbidden(path.Child("http"), "an outbound call has no effects and no owner: give it a rule of its own"))
	}
	if len(spec.Effects) > 0 || spec.Unprompted {
		c.requireWrites(path, match, "effects and unprompted match only writes")
	}
}

func (c *converter) owners(path *field.Path, spec v1alpha1.OwnerMatch) rules.OwnerMatch {
	for i, kind := range spec.Kinds {
		if !kindSyntax.MatchString(kind) {
			c.invalid(path.Child("kinds").Index(i), kind, "must be a kind, alone or with its group and no version, such as Cluster or Cluster.postgresql.cnpg.io")
		}
	}
	for i, name := range spec.Names {
		if strings.Contains(name, "/") {
			c.invalid(path.Child("names").Index(i), name, "must have no slash: give the namespace in resources[].namespaces")
		}
	}
	match := rules.OwnerMatch{Kinds: spec.Kinds, Names: spec.Names}
	if spec.Selector != nil {
		match.Selector = c.selector(path.Child("selector"), spec.Selector)
	}
	return match
}

func (c *converter) requireWrites(path *field.Path, match *rules.Match, why string) {
	for i, entry := range match.Resources {
		if len(entry.Verbs) > 0 && !slices.ContainsFunc(entry.Verbs, func(verb string) bool { return verb != "get" && verb != "list" && verb != "watch" }) {
			c.invalid(path.Child("resources").Index(i).Child("verbs"), fmt.Sprint(entry.Verbs), why)
		}
	}
}

func (c *converter) hold(path *field.Path, spec v1alpha1.Release, rule *rules.BreakerRule) {
	c.protocol = max(c.protocol, ledger.ProtocolEvidence)
	if len(rule.Match.Effects) == 0 && !rule.Match.Unprompted {
		c.requireWrites(path.Child("match"), &rule.Match, "only writes can be held")
	}
	if !rule.Match.Narrowed() && len(rule.Match.HTTP) > 0 {
		c.errs = append(c.errs, field.Forbidden(path.Child("match", "http"), "an outbound call has no owner, and cannot be held"))
	}
	path = path.Child("release")
	rule.Release = holds.Policy{
		Concurrent: int(cmp.Or(spec.Concurrent, 1)), Manual: spec.Approval == v1alpha1.ApprovalManual,
		Settle:  ptr.Deref(spec.Settle, metav1.Duration{Duration: time.Minute}).Duration,
		Timeout: ptr.Deref(spec.Timeout, metav1.Duration{Duration: 30 * time.Minute}).Duration,
	}
	if c.places += rule.Release.Concurrent; c.places > holds.MaxConcurrent {
		c.invalid(path.Child("concurrent"), fmt.Sprint(rule.Release.Concurrent), fmt.Sprintf("a breaker's rules may have %d together", holds.MaxConcurrent))
	}
	if spec.Timeout == nil { // The default must leave time to settle.
		rule.Release.Timeout = max(rule.Release.Timeout, 2*rule.Release.Settle)
	}
	for i, spec := range spec.Windows {
		stored := rules.Window{Schedule: spec.Schedule, Duration: spec.Duration.Duration, TimeZone: spec.TimeZone}
		_, errs := parseWindow(path.Child("windows").Index(i), stored)
		rule.Windows, c.errs = append(rule.Windows, stored), append(c.errs, errs...)
	}
}

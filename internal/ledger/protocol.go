package ledger

import (
	"slices"

	"ctrlmesh.dev/ctrlmesh/internal/ownership"
)

// Feature is something that a proxy understands, and that those of the first release did not. A proxy ignores fields
// that it does not know, so one that changes who owns or may do something needs a Feature: the manager then gives the
// rule only to proxies that list it.
type Feature string

const (
	// FeatureRefusals means that the proxy fills in Ack.Refusals and Ack.EgressLeak.
	FeatureRefusals Feature = "refusals"
	// FeatureKeys means that it knows a resource's Key and a shard's Keys.
	FeatureKeys Feature = "keys"
	// FeatureChecks means that it answers Pod.Check with Ack.Health.
	FeatureChecks Feature = "checks"
	// FeatureObjectSelector means that it knows that field of a match.
	FeatureObjectSelector Feature = "objectSelector"
	// FeatureCacheFilters means that it applies the filters that its pod was created with.
	FeatureCacheFilters Feature = "cacheFilters"
)

// Features returns those of this release's proxy.
func Features() []Feature {
	return []Feature{FeatureRefusals, FeatureKeys, FeatureChecks, FeatureObjectSelector, FeatureCacheFilters}
}

// Has reports whether the proxy lists a feature.
func (a *Ack) Has(feature Feature) bool { return slices.Contains(a.Features, feature) }

// Understands reports whether the proxy lists all that a layout needs.
func (a *Ack) Understands(layout *ownership.Layout) bool { return a.HasAll(layout.Needs) }

// HasAll reports whether the proxy lists each of some features.
func (a *Ack) HasAll(needs []string) bool {
	return !slices.ContainsFunc(needs, func(need string) bool { return !a.Has(Feature(need)) })
}

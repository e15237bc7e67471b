package main

import "slices"

// figure is one metric of the benchmarks whose names begin so. Of several, the worst counts.
type figure struct{ benchmark, metric, unit string }

// row is a figure beside its baseline and its target. With noBound it is only reported.
type row struct {
	label string
	figure
	bound   float64
	atLeast bool
	// baseline says what it is compared with, and base, unless empty, how that did.
	baseline string
	base     figure
}

const noBound = -1

const big = "Plan/shards=64/pods=500/"

// headline are the rows that a user decides by. They are drawn, and docs/performance.md has them.
var headline = []row{
	{"Small GET, p50", figure{"SmallRequest/GET", "p50-ratio", "×"}, 1.2, false, "direct", figure{"SmallRequest/GET", "p50-direct-µs", " µs"}},
	{"The quickest GET, in a pod, p50", figure{"SamePod/idle", "p50-ratio", "×"}, 1.2, false, "direct", figure{"SamePod/idle", "p50-direct-µs", " µs"}},
	{"20 MB list over 100 Mbit/s and 20 ms", figure{"SlowList/", "p50-ratio", "×"}, 1.1, false, "direct", figure{"SlowList/", "p50-direct-µs", " µs"}},
	{"Sidecar peak RSS, 20 MB list", figure{"PeakMemory/20MB", "peak-RSS-MiB", " MiB"}, 22, false, "", figure{}},
	{"Added pod start time, iptables", figure{"ScalePodStart", "iptables-added-s", " s"}, 1.6, false, "unmeshed", figure{"ScalePodStart", "unmeshed-s", " s"}},
	{"Preview of 5,000 objects in 4 shards", figure{"Preview", "s", " s"}, 120, false, "", figure{}},
	{"4 shards: cache memory", figure{"ScaleCache", "cache-ratio", "×"}, 0.3, false, "unsharded", figure{"ScaleCache", "cache-unsharded-MiB", " MiB"}},
	{"16 shards: reconciles a second", figure{"ScaleThroughput/shards=16", "ratio", "×"}, 14.4, true, "unsharded",
		figure{"ScaleThroughput/shards=16", "unsharded-reconciles/s", ""}},
	{"No owner while resharding, Restart", figure{"Handover/Restart", "gap-max-s", " s"}, 15, false, "", figure{}},
	{"500 pods, from 63 shards to 64, Live", figure{"Fleet", "reshard-s", " s"}, 30, false, "", figure{}},
}

var rows = slices.Concat(headline, []row{
	{"Small PATCH, p50", figure{"SmallRequest/PATCH", "p50-ratio", "×"}, 1.2, false, "direct", figure{"SmallRequest/PATCH", "p50-direct-µs", " µs"}},
	{"Small GET, p50, taking turns with two others", figure{"SmallRequest/GET", "p50-of-three-sidecar-ratio", "×"}, noBound, false, "a plain ReverseProxy",
		figure{"SmallRequest/GET", "p50-of-three-plain-proxy-ratio", "×"}},
	{"Small PATCH of a keyed object, p50", figure{"KeyedPatch", "p50-ratio", "×"}, 1.25, false, "direct", figure{"KeyedPatch", "p50-direct-µs", " µs"}},
	{"Small GET in pods, p50", figure{"InPods/GET", "p50-ratio", "×"}, 1.2, false, "an unmeshed pod", figure{"InPods/GET", "p50-direct-µs", " µs"}},
	{"The quickest GET, beside a compile", figure{"SamePod/compiling", "p50-ratio", "×"}, 1.25, false, "direct", figure{"SamePod/compiling", "p50-direct-µs", " µs"}},
	{"Small PATCH in pods, p50", figure{"InPods/PATCH", "p50-ratio", "×"}, 1.2, false, "an unmeshed pod", figure{"InPods/PATCH", "p50-direct-µs", " µs"}},
	{"A write under 20 shared budgets", figure{"SharedRules", "20-ratio", "×"}, noBound, false, "under one", figure{"SharedRules", "one-rule-ms", " ms"}},
	{"A write under 256 shared budgets", figure{"SharedRules", "256-ratio", "×"}, noBound, false, "under one", figure{"SharedRules", "one-rule-ms", " ms"}},
	{"Proxy CPU per small request", figure{"SmallRequest/", "cpu-ratio", "×"}, 0.8, false, "a plain ReverseProxy", figure{}},
	{"20 MB list, JSON", figure{"List/json", "p50-ratio", "×"}, 0.8, false, "direct", figure{"List/json", "p50-direct-µs", " µs"}},
	{"20 MB list, protobuf", figure{"List/proto", "p50-ratio", "×"}, 0.8, false, "direct", figure{"List/proto", "p50-direct-µs", " µs"}},
	{"Watch event, p50", figure{"WatchLatency", "p50-ratio", "×"}, 1.15, false, "direct", figure{"WatchLatency", "p50-direct-µs", " µs"}},
	{"Watch event, p99", figure{"WatchLatency", "p99-ratio", "×"}, 1.15, false, "direct", figure{"WatchLatency", "p99-direct-µs", " µs"}},
	{"Stream filter speed, JSON", figure{"WatchFilter/json", "times-faster", "×"}, 20, true, "client-go's decoder", figure{}},
	{"Stream filter speed, protobuf", figure{"WatchFilter/proto", "times-faster", "×"}, 20, true, "client-go's decoder", figure{}},
	{"A request that 1,000 rules miss", figure{"NoMatch", "ns/op", " ns"}, 100000, false, "", figure{}},
	{"Sidecar peak RSS, 200 MB list", figure{"PeakMemory/200MB", "ratio-to-20MB", "×"}, 1.1, false, "at 20 MB", figure{}},
	{"The journal's heap, at 100 or 100,000 objects", figure{"Journal/", "kept-MiB", " MiB"}, 2, false, "", figure{}},
	{"The journal's time for a write and its event", figure{"Journal/", "added-µs", " µs"}, noBound, false, "a small PATCH", figure{"SmallRequest/PATCH", "p50-direct-µs", " µs"}},
	{"A throttled loop: times fewer writes", figure{"ThrottledLoop", "fewer-writes", "×"}, 100, true, "unthrottled", figure{}},
	{"The same: other objects' lag", figure{"ThrottledLoop", "lag-ratio", "×"}, 1.5, false, "no loop", figure{}},
	{"Sidecar heap for each keyed object", figure{"KeyMemory/", "B/object", " B"}, 150, false, "", figure{}},
	{"The same, once they are deleted", figure{"KeyMemory/", "B/deleted-object", " B"}, 0, false, "", figure{}},
	{"1,000 watches: RSS at the end", figure{"Soak", "end-RSS-MiB", " MiB"}, noBound, false, "halfway", figure{"Soak", "halfway-RSS-MiB", " MiB"}},
	{"1,000 watches: goroutines at the end", figure{"Soak", "end-goroutines", ""}, noBound, false, "halfway", figure{"Soak", "halfway-goroutines", ""}},
	{"1,000 watches: slowest event to all", figure{"Soak", "slowest-fan-out-ms", " ms"}, noBound, false, "", figure{}},

	{"4 shards: time to first sync", figure{"ScaleCache", "sync-ratio", "×"}, 0.3, false, "unsharded", figure{"ScaleCache", "sync-unsharded-s", " s"}},
	{"4 shards: bytes from the apiserver", figure{"ScaleCache", "received-ratio", "×"}, 0.3, false, "unsharded", figure{"ScaleCache", "received-unsharded-MiB", " MiB"}},
	{"The same, a new pod's first list", figure{"ScaleCache", "first-list-ratio", "×"}, 0.3, false, "unsharded", figure{}},
	{"The same, watches", figure{"ScaleCache", "watch-ratio", "×"}, 0.3, false, "unsharded", figure{}},
	{"4,000 namespaces: bytes of a first list", figure{"ScaleWideCache", "first-list-ratio", "×"}, noBound, false, "unsharded", figure{}},
	{"4,000 namespaces: bytes of watches", figure{"ScaleWideCache", "watch-ratio", "×"}, noBound, false, "unsharded", figure{}},
	{"4 shards: reconciles a second", figure{"ScaleThroughput/shards=4", "ratio", "×"}, 3.6, true, "unsharded", figure{"ScaleThroughput/shards=4", "unsharded-reconciles/s", ""}},
	{"One namespace by key: cache memory", figure{"ScaleKeys", "cache-ratio", "×"}, 0.3, false, "unsharded", figure{"ScaleKeys", "cache-unsharded-MiB", " MiB"}},
	{"The same: reconciles a second", figure{"ScaleKeys", "ratio", "×"}, 3.6, true, "unsharded", figure{"ScaleKeys", "unsharded-reconciles/s", ""}},
	{"The same: bytes from the apiserver, for each shard", figure{"ScaleKeys", "received-mean-ratio", "×"}, noBound, false, "unsharded",
		figure{"ScaleKeys", "received-unsharded-MiB", " MiB"}},
	{"CacheFilter among Helm releases: cache memory", figure{"CacheFilter/releases", "cache-ratio", "×"}, 0.2, false, "unfiltered",
		figure{"CacheFilter/releases", "unfiltered-MiB", " MiB"}},
	{"The same: time to first sync", figure{"CacheFilter/releases", "sync-ratio", "×"}, 0.2, false, "unfiltered", figure{"CacheFilter/releases", "unfiltered-s", " s"}},
	{"Pods without managed fields: cache memory", figure{"CacheFilter/strip", "cache-ratio", "×"}, noBound, false, "with them", figure{}},
	{"Quiet tenant's p99 during a flood", figure{"ScaleNoisyTenant", "dedicated-ratio", "×"}, 1.5, false, "no flood", figure{"ScaleNoisyTenant", "dedicated-calm-p99-ms", " ms"}},
	{"The same, unsharded", figure{"ScaleNoisyTenant", "unsharded-ratio", "×"}, noBound, false, "no flood", figure{"ScaleNoisyTenant", "unsharded-calm-p99-ms", " ms"}},
	{"Manager RSS at 50,000 objects", figure{"ScaleManagerMemory", "ratio", "×"}, 1.2, false, "at 5,000", figure{"ScaleManagerMemory", "MiB-at-5000", " MiB"}},
	{"Added pod start time, env", figure{"ScalePodStart", "env-added-s", " s"}, noBound, false, "unmeshed", figure{"ScalePodStart", "unmeshed-s", " s"}},

	{"The hop to a serving pod, p50", figure{"ServingHop", "added-µs", " µs"}, 1000, false, "direct", figure{"ServingHop", "direct-µs", " µs"}},

	{"No owner while resharding, Live", figure{"Handover/Live", "gap-max-s", " s"}, 2, false, "", figure{}},
	{"Slots moved, of 256", figure{"Handover/", "slots-moved", ""}, 64, false, "", figure{}},
	{"Objects written by resharding", figure{"Handover/", "objects-written", ""}, 0, false, "", figure{}},
	{"Rollout: leader changes", figure{"Rollout/paced", "leader-changes", ""}, 3, false, "unmeshed", figure{"Rollout/unmeshed", "leader-changes", ""}},
	{"Rollout: longest without a leader", figure{"Rollout/paced", "s-longest-leaderless", " s"}, 5, false, "unmeshed", figure{"Rollout/unmeshed", "s-longest-leaderless", " s"}},
	{"The same, sharded but not paced", figure{"Rollout/sharded", "s-longest-leaderless", " s"}, noBound, false, "", figure{}},
	{"From a check's breach until the old revision leads", figure{"Undo/", "s", " s"}, 30, false, "", figure{}},
	{"Crash loop: another shard's standby leads", figure{"Takeover/crash", "s", " s"}, 30, false, "", figure{}},
	{"Frozen pod: another shard's standby leads", figure{"Takeover/frozen", "s", " s"}, noBound, false, "its lock lasts 15 s", figure{}},
	{"Frozen pod: the status tells", figure{"Takeover/told", "s", " s"}, 45, false, "its lock lasts 15 s", figure{}},
	{"Blind after connections lose their packets", figure{"LostConnections", "s", " s"}, 45, false, "", figure{}},
	{"A preview of 5,000 objects: the largest sidecar, peak RSS", figure{"Preview", "sidecar-MiB", " MiB"}, 64, false, "", figure{}},
	{"The same with 5,000 findings", figure{"Preview", "findings-sidecar-MiB", " MiB"}, 64, false, "", figure{}},
	{"A preview of 5,000 objects with 5,000 findings", figure{"Preview", "findings-s", " s"}, 120, false, "", figure{}},
	{"Rule change in force everywhere", figure{"RuleChange", "max-ms", " ms"}, 1000, false, "", figure{}},

	{"500 pods: a sidecar's requests at rest", figure{"Fleet", "requests-ratio", "×"}, 1.05, false, "at 50", figure{"Fleet", "requests-at-50", ""}},
	{"500 pods: a sidecar's bytes at rest", figure{"Fleet", "bytes-ratio", "×"}, 1.05, false, "at 50", figure{"Fleet", "bytes-at-50", " B"}},
	{"500 pods: the manager's RSS", figure{"Fleet", "manager-MiB", " MiB"}, 200, false, "", figure{}},
	{"64 shards, 500 pods: one plan", figure{big, "ns/op", " ns"}, noBound, false, "3 shards, 9 pods", figure{"Plan/shards=3/", "ns/op", " ns"}},
	{"64 shards, 500 pods: the ledger", figure{big, "ledger-KiB", " KiB"}, 1000, false, "3 shards, 9 pods", figure{"Plan/shards=3/", "ledger-KiB", " KiB"}},
})

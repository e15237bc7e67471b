package main

// target is one figure that a benchmark reports, and its bound.
type target struct {
	label, baseline string
	// benchmark is a prefix of the benchmark's name; of several that match, the worst counts.
	benchmark, metric string
	bound             float64
	unit              string
	atLeast           bool
}

var targets = []target{
	{"Small GET, p50", "direct", "SmallRequest/GET", "p50-ratio", 1.15, "×", false},
	{"Small PATCH, p50", "direct", "SmallRequest/PATCH", "p50-ratio", 1.15, "×", false},
	{"Proxy CPU per small request", "a plain ReverseProxy", "SmallRequest/", "cpu-ratio", 0.8, "×", false},
	{"20 MB list, JSON", "direct", "List/json", "p50-ratio", 0.8, "×", false},
	{"20 MB list, protobuf", "direct", "List/proto", "p50-ratio", 0.8, "×", false},
	{"Watch event, p50", "direct", "WatchLatency", "p50-ratio", 1.15, "×", false},
	{"Watch event, p99", "direct", "WatchLatency", "p99-ratio", 1.15, "×", false},
	{"Stream filter speed, JSON", "client-go's decoder", "WatchFilter/json", "times-faster", 20, "×", true},
	{"Stream filter speed, protobuf", "client-go's decoder", "WatchFilter/proto", "times-faster", 20, "×", true},
	{"Sidecar peak RSS, 20 MB list", "", "PeakMemory/20MB", "peak-RSS-MiB", 24, " MiB", false},
	{"Sidecar peak RSS, 200 MB list", "", "PeakMemory/200MB", "peak-RSS-MiB", 24, " MiB", false},
	{"4 shards: cache memory", "unsharded", "ScaleCache", "cache-ratio", 0.3, "×", false},
	{"4 shards: time to first sync", "unsharded", "ScaleCache", "sync-ratio", 0.3, "×", false},
	{"4 shards: bytes from the apiserver", "unsharded", "ScaleCache", "received-ratio", 0.3, "×", false},
	{"4 shards: reconciles a second", "unsharded", "ScaleThroughput", "ratio", 3.6, "×", true},
	{"Quiet tenant's p99 during a flood", "no flood", "ScaleNoisyTenant", "dedicated-ratio", 1.5, "×", false},
	{"Manager RSS at 50,000 objects", "at 5,000", "ScaleManagerMemory", "ratio", 1.2, "×", false},
	{"No owner while resharding, Live", "", "Handover/Live", "gap-max-s", 2, " s", false},
	{"No owner while resharding, Restart", "", "Handover/Restart", "gap-max-s", 15, " s", false},
	{"Rollout: leader changes", "", "Rollout/paced", "leader-changes", 3, "", false},
	{"Rollout: longest without a leader", "", "Rollout/paced", "s-longest-leaderless", 5, " s", false},
	{"Rule change in force everywhere", "", "RuleChange", "max-ms", 1000, " ms", false},
	{"A request that 1,000 rules miss", "", "NoMatch", "ns/op", 5000, " ns", false},
}

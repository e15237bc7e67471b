package model

import (
	"cmp"
	"strconv"
	"strings"

	"ctrlmesh.dev/ctrlmesh/internal/ownership"
)

// OrEmpty returns a map that can be written to.
func OrEmpty[M ~map[K]V, K comparable, V any](m M) M {
	if m == nil {
		return M{}
	}
	return m
}

// Filter returns a new slice with the items to keep.
func Filter[T any](all []T, keep func(T) bool) (kept []T) {
	for _, item := range all {
		if keep(item) {
			kept = append(kept, item)
		}
	}
	return kept
}

// TrueFirst is a comparison that orders true before false.
func TrueFirst(a, b bool) int {
	switch {
	case a == b:
		return 0
	case a:
		return -1
	}
	return 1
}

// CompareShards orders the canary first and the dedicated shards last.
func CompareShards(a, b string) int {
	return cmp.Or(TrueFirst(a == ownership.CanaryShard, b == ownership.CanaryShard), TrueFirst(ownership.IsRoot(a), ownership.IsRoot(b)))
}

// ShardNames words a list of shards for a message.
func ShardNames(shards []string) string {
	quoted := make([]string, len(shards))
	for i, shard := range shards {
		quoted[i] = strconv.Quote(shard)
	}
	if len(quoted) == 1 {
		return "shard " + quoted[0]
	}
	return "shards " + strings.Join(quoted, ", ")
}

package shardspec

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"ctrlmesh.dev/ctrlmesh/api/v1alpha1"
	"ctrlmesh.dev/ctrlmesh/internal/ownership"
)

func layoutOf(previous *ownership.Layout, shards, percent int32) *ownership.Layout {
	root := v1alpha1.Root{Shards: shards, Canary: &v1alpha1.Canary{Percent: percent}}
	return Layout(&v1alpha1.ShardingConfig{Spec: v1alpha1.ShardingConfigSpec{Root: root}}, Resolved{}, previous)
}

func moved(from, to *ownership.Layout) (count int) {
	for _, shard := range to.Shards {
		for _, slot := range shard.Slots {
			if had := from.Shard(shard.Name); had == nil || !slices.Contains(had.Slots, slot) {
				count++
			}
		}
	}
	return count
}

func TestAFourthShardMovesAQuarter(t *testing.T) {
	three := layoutOf(nil, 3, 0)
	require.Equal(t, ownership.SlotCount/4, moved(three, layoutOf(three, 4, 0)))
}

func TestLayoutIsWholeEvenStableAndMinimal(t *testing.T) {
	random := rand.New(rand.NewPCG(3, 3))
	previous, previousPercent := layoutOf(nil, 1, 0), int32(0)
	for range 500 {
		shards, percent := 1+random.Int32N(63), []int32{previousPercent, random.Int32N(101)}[random.IntN(2)]
		layout := layoutOf(previous, shards, percent)

		var all []uint8
		var sizes []int
		mustMove := 0
		for _, shard := range layout.Shards {
			all = append(all, shard.Slots...)
			had := 0
			if before := previous.Shard(shard.Name); before != nil {
				had = len(before.Slots)
			}
			mustMove += max(0, len(shard.Slots)-had)
			if shard.Name != ownership.CanaryShard {
				sizes = append(sizes, len(shard.Slots))
			}
		}
		slices.Sort(all)
		require.Len(t, all, ownership.SlotCount)
		require.Len(t, slices.Compact(all), ownership.SlotCount)
		require.LessOrEqual(t, slices.Max(sizes)-slices.Min(sizes), 1)
		require.Equal(t, layout.ID(), layoutOf(layout, shards, percent).ID())
		if percent == previousPercent {
			require.Equal(t, mustMove, moved(previous, layout))
		} else if percent > previousPercent {
			require.Subset(t, layout.Shard(ownership.CanaryShard).Slots, previous.Shard(ownership.CanaryShard).Slots)
		}
		previous, previousPercent = layout, percent
	}
}

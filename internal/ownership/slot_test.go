package ownership

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"
)

// These values are in labels on users' objects. A change that fails this test hides objects from their owners.
func TestSlotIsFrozen(t *testing.T) {
	for name, want := range map[string]int{
		"": 38, "a": 91, "default": 173, "kube-system": 220, "team-0": 87, "team-1": 25, "team-99": 239, "system:node:x.example": 89,
	} {
		require.Equal(t, want, Slot(name), name)
		require.Equal(t, want, Slot([]byte(name)), name)
	}
}

func TestSlotSpreadsSimilarNames(t *testing.T) {
	for _, shards := range []int{2, 3, 4} {
		byRange, byRemainder := make([]int, shards), make([]int, shards)
		for i := range 100 {
			slot := Slot(fmt.Sprint("team-", i))
			byRange[slot*shards/SlotCount]++
			byRemainder[slot%shards]++
		}
		for _, count := range append(byRange, byRemainder...) {
			require.InDelta(t, 100/shards, count, 10, "%v %v", byRange, byRemainder)
		}
	}
}

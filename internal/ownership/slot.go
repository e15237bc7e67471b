package ownership

import "math/bits"

// SlotCount is how many slots names are hashed to.
const SlotCount = 256

// Slot hashes a namespace or a name. The result is stored in labels on users' objects, so it can never change.
//
// It is 64-bit FNV-1a followed by MurmurHash3's finalizer: FNV alone leaves similar names in similar slots.
func Slot[S ~string | ~[]byte](name S) int {
	h := uint64(14695981039346656037)
	for i := range len(name) {
		h = (h ^ uint64(name[i])) * 1099511628211
	}
	h = (h ^ h>>33) * 0xff51afd7ed558ccd
	h = (h ^ h>>33) * 0xc4ceb9fe1a85ec53
	return int((h ^ h>>33) % SlotCount)
}

type slotSet [SlotCount / 64]uint64

func (s *slotSet) add(slot int)      { s[slot/64] |= 1 << (slot % 64) }
func (s *slotSet) has(slot int) bool { return s[slot/64]&(1<<(slot%64)) != 0 }

func (s *slotSet) len() (n int) {
	for _, word := range s {
		n += bits.OnesCount64(word)
	}
	return n
}

func (s *slotSet) intersects(other *slotSet) bool {
	for i, word := range s {
		if word&other[i] != 0 {
			return true
		}
	}
	return false
}

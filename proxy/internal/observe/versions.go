package observe

import (
	"sync"
	"sync/atomic"

	"k8s.io/apimachinery/pkg/runtime/schema"
)

// maxResources bounds the resources whose versions are followed.
const maxResources = 256

// versions has the highest resourceVersion that the operator has been given of each resource. A write that changes something gets a
// higher one than any before it, so this tells the others apart with no memory for each object.
type versions struct {
	mu      sync.Mutex
	highest map[schema.GroupResource]*highest
}

type highest struct{ atomic.Uint64 }

func (v *versions) of(resource schema.GroupResource) *highest {
	v.mu.Lock()
	defer v.mu.Unlock()
	if v.highest == nil {
		v.highest = map[schema.GroupResource]*highest{}
	}
	h := v.highest[resource]
	if h == nil {
		if h = new(highest); len(v.highest) < maxResources {
			v.highest[resource] = h
		}
	}
	return h
}

func (h *highest) raise(version uint64) {
	for known := h.Load(); known < version && !h.CompareAndSwap(known, version); known = h.Load() {
	}
}

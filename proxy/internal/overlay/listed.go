package overlay

import (
	"path"
	"sync"

	"ctrlmesh.dev/ctrlmesh/internal/preview"
)

const maxListedBytes = 8 << 20

// listed remembers custom objects as they were listed, which saves a read before the dry run of a write to one.
type listed struct {
	mu      sync.Mutex
	objects map[preview.Object][]byte
	bytes   int
}

func (l *listed) remember(id preview.Object, stored *object) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.bytes < maxListedBytes && preview.IsCustom(id.Resource) && l.objects[id] == nil {
		l.objects[id] = encode(stored)
		l.bytes += len(l.objects[id])
	}
}

// takeListed returns an object once, or nil if it is not remembered in the form that the request has. It may be outdated.
func (c *call) takeListed(id preview.Object) *object {
	c.listed.mu.Lock()
	defer c.listed.mu.Unlock()
	defer delete(c.listed.objects, id)
	if stored := decode(c.listed.objects[id]); stored != nil && stored.GetAPIVersion() == path.Join(c.info.APIGroup, c.info.APIVersion) {
		return stored
	}
	return nil
}

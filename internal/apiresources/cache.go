package apiresources

import (
	"sync"
	"time"

	"k8s.io/client-go/discovery"
)

// Cache shares one catalog among reconcilers.
type Cache struct {
	Client discovery.DiscoveryInterface

	mu      sync.Mutex
	catalog Catalog
	read    time.Time
}

// Get returns a catalog that is at most maxAge old. With an error it returns the last one that it could read, or nil.
func (c *Cache) Get(maxAge time.Duration) (Catalog, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.catalog == nil || time.Since(c.read) >= maxAge {
		catalog, err := Discover(c.Client, c.catalog)
		if err != nil {
			return c.catalog, err
		}
		c.catalog, c.read = catalog, time.Now()
	}
	return c.catalog, nil
}

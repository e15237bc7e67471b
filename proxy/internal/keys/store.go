package keys

import (
	"slices"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"ctrlmesh.dev/ctrlmesh/internal/ownership"
	"ctrlmesh.dev/ctrlmesh/proxy/internal/objectmap"
	"ctrlmesh.dev/ctrlmesh/proxy/internal/request"
)

// Store has a Table for each scope that is read of a resource with keys. Its zero value is ready to use.
type Store struct {
	mu     sync.Mutex
	tables map[tableID]*Table
	// idleSince has the tables that nothing watches, and watched the others, once for each watch.
	idleSince map[tableID]time.Time
	watched   map[schema.GroupResource][]*Table
	nextSweep time.Time
}

type tableID struct {
	scope  request.Scope
	source ownership.KeySource
}

// Open returns the table of a list or watch. A watch must call closed when it ends.
func (s *Store) Open(resource *ownership.Resource, info *request.Info) (table *Table, closed func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.tables == nil {
		s.tables, s.idleSince, s.watched = map[tableID]*Table{}, map[tableID]time.Time{}, map[schema.GroupResource][]*Table{}
	}
	id := tableID{info.Scope(), resource.Key}
	if table = s.tables[id]; table == nil {
		table = &Table{source: resource.Key}
		s.tables[id] = table
	}
	if _, resumes := info.StartingPoint(); !resumes {
		table.beginList(info.Query.Get("limit") != "1")
	}
	defer s.sweep()
	if !info.IsWatch() {
		s.count(id, 0)
		return table, func() {}
	}
	s.count(id, 1)
	s.watched[id.scope.Resource] = append(s.watched[id.scope.Resource], table)
	return table, sync.OnceFunc(func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.count(id, -1)
		i := slices.Index(s.watched[id.scope.Resource], table)
		s.watched[id.scope.Resource] = slices.Delete(s.watched[id.scope.Resource], i, i+1)
	})
}

// count changes the number of a table's open watches.
func (s *Store) count(id tableID, change int) {
	table := s.tables[id]
	table.mu.Lock()
	defer table.mu.Unlock()
	table.watches, table.watched = table.watches+change, table.watched || change > 0
	if delete(s.idleSince, id); table.watches == 0 {
		s.idleSince[id] = time.Now()
	}
}

// sweep drops the tables that no watch has come back to, such as those of single lists.
func (s *Store) sweep() {
	if time.Now().Before(s.nextSweep) {
		return
	}
	s.nextSweep = time.Now().Add(time.Minute)
	for id, since := range s.idleSince {
		if time.Since(since) > departureMemory {
			delete(s.tables, id)
			delete(s.idleSince, id)
		}
	}
}

// Key returns the latest key with which an open watch knows an object.
func (s *Store) Key(resource *ownership.Resource, namespace, name string) (key ownership.Key, known bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	var latest entry
	for _, table := range s.watched[resource.GroupResource()] {
		table.mu.Lock()
		found, present := table.present.Get(objectmap.IDOf(namespace, name))
		table.mu.Unlock()
		if present && table.source == resource.Key && found.version >= latest.version {
			latest, known = found, true
		}
	}
	return ownership.Key{From: resource.Key, Value: latest.key}, known
}

package control

import (
	"context"
	"sync"
	"time"

	"ctrlmesh.dev/ctrlmesh/internal/election"
	"ctrlmesh.dev/ctrlmesh/internal/ledger"
	"ctrlmesh.dev/ctrlmesh/proxy/internal/own"
)

const (
	// namespacesMaxAge is how long the list is used before it is read again, and namespacesRetry how long a failure to read it is.
	namespacesMaxAge = 30 * time.Second
	namespacesRetry  = 5 * time.Second
	// namespacesTimeout bounds what reading it adds to the operator's request.
	namespacesTimeout = 2 * time.Second
)

// NamespaceSource reads the manager's list of namespaces when a list or watch needs it. It is not watched, because a
// watch that is open cannot use a newer one.
type NamespaceSource struct {
	configMaps own.Objects

	mu        sync.Mutex
	known     *ledger.Namespaces
	version   string
	refreshAt time.Time
}

// NewNamespaceSource reads nothing yet.
func NewNamespaceSource(client own.Client) *NamespaceSource {
	return &NamespaceSource{configMaps: client.Of(election.ConfigMap), known: &ledger.Namespaces{}}
}

// Get returns the latest list that could be read, which at first is empty.
func (s *NamespaceSource) Get(ctx context.Context) *ledger.Namespaces {
	s.mu.Lock()
	defer s.mu.Unlock()
	if time.Now().Before(s.refreshAt) {
		return s.known
	}
	ctx, cancel := context.WithTimeout(ctx, namespacesTimeout)
	defer cancel()
	configMap, err := s.configMaps.Read(ctx, ledger.NamespacesConfigMapName)
	if err != nil {
		s.refreshAt = time.Now().Add(namespacesRetry)
		return s.known
	}
	if s.refreshAt = time.Now().Add(namespacesMaxAge); configMap.GetResourceVersion() != s.version {
		s.known, s.version = ledger.DecodeNamespaces(configMap.Data), configMap.GetResourceVersion()
	}
	return s.known
}

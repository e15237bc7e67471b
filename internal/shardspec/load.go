package shardspec

import (
	"ctrlmesh.dev/ctrlmesh/api/v1alpha1"
	"ctrlmesh.dev/ctrlmesh/internal/ledger"
)

// Load returns a proxy's load as a status has it, or nil for none.
func Load(load *ledger.Load) *v1alpha1.ShardLoad {
	if load == nil {
		return nil
	}
	described := &v1alpha1.ShardLoad{Objects: load.Objects, EventsPerMinute: load.EventsPerMinute, WritesPerMinute: load.WritesPerMinute}
	for _, share := range load.Heaviest[:min(len(load.Heaviest), 3)] {
		if share.IsKey {
			described.Heaviest = append(described.Heaviest, v1alpha1.LoadShare{Key: share.Name, Percent: share.Percent})
		} else {
			described.Heaviest = append(described.Heaviest, v1alpha1.LoadShare{Namespace: share.Name, Percent: share.Percent})
		}
	}
	return described
}

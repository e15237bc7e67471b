package backfill

import (
	"k8s.io/apimachinery/pkg/runtime/schema"

	"ctrlmesh.dev/ctrlmesh/api/v1alpha1"
	"ctrlmesh.dev/ctrlmesh/internal/apiresources"
	"ctrlmesh.dev/ctrlmesh/internal/shardspec"
)

// target is one label on one resource. Configs that want the same share it.
type target struct {
	resource schema.GroupVersionResource
	label    string
}

// targetsOf returns what a config wants labelled, of the resources that exist.
func targetsOf(config *v1alpha1.ShardingConfig, catalog apiresources.Catalog) (targets []target) {
	labelled, _ := shardspec.Labelled(&config.Spec)
	for _, r := range labelled {
		if served, ok := catalog[r.GroupResource()]; ok {
			targets = append(targets, target{r.GroupResource().WithVersion(served.Version), r.SlotLabel(served.Namespaced)})
		}
	}
	return targets
}

// Trust says whether the apiserver may filter a resource by a slot label. A wrong label would hide an object from its
// owner, so that is safe only where the manager can repair each.
type Trust int

// The values of Trust.
const (
	// Undecided lasts until the manager has looked at the existing objects. What was decided before it started stays.
	Undecided Trust = iota
	Trusted
	Distrusted
)

// Trust answers from memory.
func (b *Backfill) Trust(resource schema.GroupResource, label string) Trust {
	b.mu.Lock()
	defer b.mu.Unlock()
	for t, trust := range b.trust {
		if t.resource.GroupResource() == resource && t.label == label {
			return trust
		}
	}
	return Undecided
}

package backfill

import (
	"errors"
	"fmt"
	"iter"
	"maps"
	"slices"
	"strconv"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/discovery"

	"ctrlmesh.dev/ctrlmesh/api/v1alpha1"
	"ctrlmesh.dev/ctrlmesh/internal/ownership"
)

// target is one label on one resource. Configs that want the same share it.
type target struct {
	resource schema.GroupVersionResource
	label    string
}

// slot is the label's right value for an object.
func (t target) slot(object metav1.Object) string {
	if t.label == ownership.NameSlotLabel {
		return strconv.Itoa(ownership.Slot(object.GetName()))
	}
	return strconv.Itoa(ownership.Slot(object.GetNamespace()))
}

// labelledResources yields the resources whose objects a config wants labelled, whether they exist or not.
func labelledResources(config *v1alpha1.ShardingConfig) iter.Seq2[schema.GroupResource, v1alpha1.ShardBy] {
	return func(yield func(schema.GroupResource, v1alpha1.ShardBy) bool) {
		if config.Spec.LabelPolicy == v1alpha1.LabelsNone {
			return
		}
		seen := map[schema.GroupResource]bool{}
		for _, entry := range config.Spec.Resources {
			for _, group := range entry.APIGroups {
				for _, name := range entry.Resources {
					resource := schema.GroupResource{Group: group, Resource: name}
					if !seen[resource] && entry.Read != v1alpha1.ReadAll && !yield(resource, entry.ShardBy) {
						return
					}
					seen[resource] = true
				}
			}
		}
	}
}

// catalog holds the resources that the cluster serves, each at its preferred version.
type catalog map[schema.GroupResource]metav1.APIResource

// discover reads the catalog. For a group whose server does not answer, it keeps what was known.
func discover(client discovery.DiscoveryInterface, configs []v1alpha1.ShardingConfig, known catalog) (catalog, error) {
	if len(configs) == 0 {
		return nil, nil
	}
	lists, err := client.ServerPreferredResources()
	var partial *discovery.ErrGroupDiscoveryFailed
	if err != nil && !errors.As(err, &partial) {
		return nil, fmt.Errorf("discover the cluster's resources: %w", err)
	}
	found := catalog{}
	for name, resource := range known {
		if partial != nil && partial.Groups[schema.GroupVersion{Group: name.Group, Version: resource.Version}] != nil {
			found[name] = resource
		}
	}
	for _, list := range lists {
		version, err := schema.ParseGroupVersion(list.GroupVersion)
		if err != nil {
			return nil, fmt.Errorf("discover the cluster's resources: %w", err)
		}
		for _, resource := range list.APIResources {
			resource.Version = version.Version
			found[schema.GroupResource{Group: version.Group, Resource: resource.Name}] = resource
		}
	}
	return found, nil
}

// resolve returns what a config wants labelled, and a sentence on each resource that it names in vain. As in RBAC, a
// resource need exist in only one of its entry's groups.
func (c catalog) resolve(config *v1alpha1.ShardingConfig) (targets []target, missing []string) {
	for name, shardBy := range labelledResources(config) {
		if resource, ok := c[name]; ok {
			t := target{name.WithVersion(resource.Version), ownership.NamespaceSlotLabel}
			if shardBy == v1alpha1.ShardByName || !resource.Namespaced {
				t.label = ownership.NameSlotLabel
			}
			targets = append(targets, t)
		}
	}
	for i, entry := range config.Spec.Resources {
		for _, name := range entry.Resources {
			if !slices.ContainsFunc(entry.APIGroups, func(group string) bool {
				_, ok := c[schema.GroupResource{Group: group, Resource: name}]
				return ok
			}) {
				missing = append(missing, fmt.Sprintf("spec.resources[%d]: the cluster has no resource %q in apiGroups %q; %s.",
					i, name, entry.APIGroups, c.advice(name)))
			}
		}
	}
	return targets, missing
}

func (c catalog) advice(name string) string {
	for _, candidate := range slices.SortedFunc(maps.Keys(c), func(a, b schema.GroupResource) int {
		return strings.Compare(a.String(), b.String())
	}) {
		if r := c[candidate]; r.Name == name || strings.EqualFold(r.Kind, name) || slices.Contains(r.ShortNames, name) {
			return fmt.Sprintf("did you mean %q in the group %q", candidate.Resource, candidate.Group)
		}
	}
	return "install its CRD, or take its plural name from `kubectl api-resources`"
}

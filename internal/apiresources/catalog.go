// Package apiresources looks up which resources a cluster serves.
package apiresources

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/discovery"
)

// Catalog holds the resources that a cluster serves, each at its preferred version, with Group and Version filled in.
type Catalog map[schema.GroupResource]metav1.APIResource

// Discover reads the catalog. An aggregated API that is down is no error: its resources are taken from known, which may be nil.
func Discover(client discovery.DiscoveryInterface, known Catalog) (Catalog, error) {
	lists, err := client.ServerPreferredResources()
	partial, _ := errors.AsType[*discovery.ErrGroupDiscoveryFailed](err)
	if err != nil && partial == nil {
		return nil, fmt.Errorf("discover the cluster's resources: %w", err)
	}
	found := Catalog{}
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
			resource.Group, resource.Version = version.Group, version.Version
			found[schema.GroupResource{Group: version.Group, Resource: resource.Name}] = resource
		}
	}
	return found, nil
}

// Names returns the resources in a fixed order.
func (c Catalog) Names() []schema.GroupResource {
	return slices.SortedFunc(maps.Keys(c), func(a, b schema.GroupResource) int { return strings.Compare(a.String(), b.String()) })
}

// Groups returns the API groups.
func (c Catalog) Groups() (groups []string) {
	for name := range c {
		groups = append(groups, name.Group)
	}
	slices.Sort(groups)
	return slices.Compact(groups)
}

// HasAny reports whether one of the groups has the resource. As in RBAC, groups and resources that are listed together need
// not all pair up.
func (c Catalog) HasAny(groups []string, resource string) bool {
	return slices.ContainsFunc(groups, func(group string) bool {
		_, ok := c[schema.GroupResource{Group: group, Resource: resource}]
		return ok
	})
}

// Suggest says what to write instead of a resource that none of the groups has, or "". It is sure of a mistake when the
// name is another for a resource in one of the groups, or when the groups cannot be those of a CRD, whose names have a dot.
func (c Catalog) Suggest(groups []string, name string) (advice string, sure bool) {
	var elsewhere []string
	for _, candidate := range c.Names() {
		r := c[candidate]
		if !strings.EqualFold(r.Name, name) && !strings.EqualFold(r.SingularName, name) && !strings.EqualFold(r.Kind, name) && !slices.Contains(r.ShortNames, name) {
			continue
		}
		if slices.Contains(groups, r.Group) {
			return fmt.Sprintf("write its plural name, %q", r.Name), true
		}
		elsewhere = append(elsewhere, fmt.Sprintf("{apiGroups: [%q], resources: [%s]}", r.Group, r.Name))
	}
	sure = !slices.ContainsFunc(groups, func(group string) bool { return strings.Contains(group, ".") })
	switch {
	case len(elsewhere) > 0:
		return "write " + strings.Join(elsewhere, " or "), sure
	case sure:
		return "see kubectl api-resources", true
	}
	return "", false
}

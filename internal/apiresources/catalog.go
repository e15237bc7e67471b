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
		if !isNamed(r, name) {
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

// Find returns the resource that a word names as kubectl takes it: a kind, a plural, a singular or a short name, perhaps with
// its group after a dot.
func (c Catalog) Find(word string) (metav1.APIResource, error) {
	name, group, hasGroup := strings.Cut(strings.ToLower(strings.TrimSpace(word)), ".")
	var found []string
	for _, candidate := range c.Names() {
		if isNamed(c[candidate], name) && (!hasGroup || candidate.Group == group) {
			if found = append(found, candidate.String()); candidate.Group == "" {
				return c[candidate], nil
			}
		}
	}
	switch len(found) {
	case 0:
		return metav1.APIResource{}, fmt.Errorf("the cluster has no resource %q: see kubectl api-resources", word)
	case 1:
		return c[schema.ParseGroupResource(found[0])], nil
	}
	return metav1.APIResource{}, fmt.Errorf("%q could be any of %s: write one of those", word, strings.Join(found, ", "))
}

func isNamed(r metav1.APIResource, name string) bool {
	return strings.EqualFold(r.Name, name) || strings.EqualFold(r.SingularName, name) || strings.EqualFold(r.Kind, name) || slices.Contains(r.ShortNames, name)
}

// KindOf returns a resource's kind, at the version that is preferred.
func KindOf(r metav1.APIResource) schema.GroupVersionKind {
	return schema.GroupVersionKind{Group: r.Group, Version: r.Version, Kind: r.Kind}
}

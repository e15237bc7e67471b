package validate

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/client-go/discovery"

	"ctrlmesh.dev/ctrlmesh/api/v1alpha1"
)

// listedResource is one pair of group and resource from spec.resources.
type listedResource struct {
	schema.GroupResource
	path *field.Path
}

// catalogue is the cluster's resources, by group.
type catalogue map[string][]metav1.APIResource

// checkResources compares spec.resources with discovery, and returns the pairs that exist or may come to.
func (v *ShardingConfigs) checkResources(spec, old *v1alpha1.ShardingConfigSpec, found *verdict) ([]listedResource, error) {
	known, err := discover(v.Discovery)
	if err != nil {
		return nil, err
	}
	var listed []listedResource
	for i, entry := range spec.Resources {
		for j, name := range entry.Resources {
			path := field.NewPath("spec", "resources").Index(i).Child("resources").Index(j)
			// As in RBAC, an entry's groups and resources need not all pair up. The author is
			// still checked for every pair, since any of them may come to exist.
			for _, group := range entry.APIGroups {
				listed = append(listed, listedResource{schema.GroupResource{Group: group, Resource: name}, path})
			}
			if slices.ContainsFunc(entry.APIGroups, func(group string) bool { return known.has(group, name) }) {
				continue
			}
			meant, sure := known.suggest(entry.APIGroups, name)
			switch {
			case sure && !lists(old, name):
				found.problems = append(found.problems, field.Invalid(path, name, "the cluster has no such resource: "+meant))
			case meant != "":
				found.warnings = append(found.warnings, fmt.Sprintf("%s: the cluster has no resource %q in apiGroups %q; it is sharded once it exists, or else %s", path, name, entry.APIGroups, meant))
			default:
				found.warnings = append(found.warnings, fmt.Sprintf("%s: the cluster has no resource %q in apiGroups %q; it is sharded once it exists", path, name, entry.APIGroups))
			}
		}
	}
	return listed, nil
}

func lists(spec *v1alpha1.ShardingConfigSpec, name string) bool {
	return slices.ContainsFunc(spec.Resources, func(entry v1alpha1.ShardedResources) bool { return slices.Contains(entry.Resources, name) })
}

func discover(cluster discovery.DiscoveryInterface) (catalogue, error) {
	_, versions, err := cluster.ServerGroupsAndResources()
	// An aggregated API that is down must not block every config.
	if _, partial := errors.AsType[*discovery.ErrGroupDiscoveryFailed](err); err != nil && !partial {
		return nil, fmt.Errorf("discover the cluster's resources: %w", err)
	}
	known := catalogue{}
	for _, version := range versions {
		if gv, err := schema.ParseGroupVersion(version.GroupVersion); err == nil {
			known[gv.Group] = append(known[gv.Group], slices.DeleteFunc(version.APIResources, func(r metav1.APIResource) bool { return strings.Contains(r.Name, "/") })...)
		}
	}
	return known, nil
}

func (c catalogue) has(group, name string) bool {
	return slices.ContainsFunc(c[group], func(r metav1.APIResource) bool { return r.Name == name })
}

// suggest says what to write instead. It is sure when the name is another for a resource in one of
// the groups, or when the groups cannot be those of a CRD, whose names have a dot.
func (c catalogue) suggest(groups []string, name string) (advice string, sure bool) {
	isAlias := func(r metav1.APIResource) bool {
		return strings.EqualFold(r.Name, name) || strings.EqualFold(r.SingularName, name) || strings.EqualFold(r.Kind, name) || slices.Contains(r.ShortNames, name)
	}
	for _, group := range groups {
		if i := slices.IndexFunc(c[group], isAlias); i >= 0 {
			return fmt.Sprintf("write its plural name, %q", c[group][i].Name), true
		}
	}
	sure = !slices.ContainsFunc(groups, func(group string) bool { return strings.Contains(group, ".") })
	var elsewhere []string
	for group, resources := range c {
		if i := slices.IndexFunc(resources, isAlias); i >= 0 {
			elsewhere = append(elsewhere, fmt.Sprintf("{apiGroups: [%q], resources: [%s]}", group, resources[i].Name))
		}
	}
	slices.Sort(elsewhere)
	switch {
	case len(elsewhere) > 0:
		return "write " + strings.Join(elsewhere, " or "), sure
	case sure:
		return "see kubectl api-resources", true
	}
	return "", false
}

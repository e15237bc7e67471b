package validate

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/client-go/discovery"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"

	"ctrlmesh.dev/ctrlmesh/api/v1alpha1"
	"ctrlmesh.dev/ctrlmesh/internal/apiresources"
	"ctrlmesh.dev/ctrlmesh/internal/rules"
	"ctrlmesh.dev/ctrlmesh/internal/trafficspec"
)

// Traffic admits CircuitBreakers and FaultInjections.
type Traffic struct {
	// Reader must not be a cache, since objects that are applied together share one limit of size.
	Reader    client.Reader
	Discovery discovery.DiscoveryInterface
}

// trafficObject is what the checks need of either kind.
type trafficObject struct {
	size     int
	list     *field.Path
	matches  []rules.Match
	problems field.ErrorList
}

func describeBreaker(object *v1alpha1.CircuitBreaker) trafficObject {
	entry, problems := trafficspec.Breaker(object)
	described := trafficObject{size: trafficspec.Size(entry), list: field.NewPath("spec", "rules"), problems: problems}
	for _, rule := range entry.Rules {
		described.matches = append(described.matches, rule.Match)
	}
	return described
}

func describeInjection(object *v1alpha1.FaultInjection) trafficObject {
	entry, problems := trafficspec.Injection(object)
	described := trafficObject{size: trafficspec.Size(entry), list: field.NewPath("spec", "faults"), problems: problems}
	for _, fault := range entry.Faults {
		described.matches = append(described.matches, fault.Match)
	}
	return described
}

// Handle implements admission.Handler.
func (v *Traffic) Handle(ctx context.Context, req admission.Request) admission.Response {
	if req.Kind.Kind == "CircuitBreaker" {
		return judge(ctx, req, checkTraffic(v, describeBreaker))
	}
	return judge(ctx, req, checkTraffic(v, describeInjection))
}

func checkTraffic[T v1alpha1.CircuitBreaker | v1alpha1.FaultInjection](v *Traffic, describe func(*T) trafficObject) func(context.Context, *T, *T, *verdict) error {
	return func(ctx context.Context, after, before *T, found *verdict) (err error) {
		object, old := describe(after), trafficObject{}
		if found.problems = object.problems; found.updating {
			old = describe(before)
		}
		if object.size > old.size {
			err = v.checkSize(ctx, found.Namespace, object, old, found)
		}
		if err == nil && len(found.problems) == 0 && !equality.Semantic.DeepEqual(object.matches, old.matches) {
			err = v.checkMatches(object, found)
		}
		return err
	}
}

func (v *Traffic) checkSize(ctx context.Context, namespace string, object, old trafficObject, found *verdict) error {
	var breakers v1alpha1.CircuitBreakerList
	if err := v.Reader.List(ctx, &breakers, client.InNamespace(namespace)); err != nil {
		return fmt.Errorf("list the namespace's CircuitBreakers: %w", err)
	}
	var injections v1alpha1.FaultInjectionList
	if err := v.Reader.List(ctx, &injections, client.InNamespace(namespace)); err != nil {
		return fmt.Errorf("list the namespace's FaultInjections: %w", err)
	}
	total := object.size - old.size
	for i := range breakers.Items {
		total += describeBreaker(&breakers.Items[i]).size
	}
	for i := range injections.Items {
		total += describeInjection(&injections.Items[i]).size
	}
	if total > trafficspec.MaxBytes {
		found.problems = append(found.problems, field.Forbidden(object.list, fmt.Sprintf(
			"too large: the breakers and faults of namespace %s would take %d KiB of its rules ConfigMap, and may take %d KiB; "+
				"shorten lists with *, or delete objects that are no longer needed",
			namespace, (total+1023)>>10, trafficspec.MaxBytes>>10)))
	}
	return nil
}

// checkMatches compares resource names with discovery. A rule on "pod" would otherwise protect nothing, silently.
func (v *Traffic) checkMatches(object trafficObject, found *verdict) error {
	known, err := apiresources.Discover(v.Discovery, nil)
	if err != nil {
		return err
	}
	for i, match := range object.matches {
		for j, entry := range match.Resources {
			found.checkNames(known, entry.Groups, entry.Resources, object.list.Index(i).Child("match", "resources").Index(j).Child("resources"))
		}
	}
	return nil
}

func (found *verdict) checkNames(known apiresources.Catalog, groups, resources []string, path *field.Path) {
	if len(groups) == 0 || slices.Contains(groups, "*") {
		groups = known.Groups()
	}
	for i, resource := range resources {
		name, _, _ := strings.Cut(resource, "/")
		if name == "*" || known.HasAny(groups, name) {
			continue
		}
		if meant, sure := known.Suggest(groups, name); sure {
			found.problems = append(found.problems, field.Invalid(path.Index(i), resource, "the cluster has no such resource: "+meant))
		} else {
			found.warnings = append(found.warnings, strings.TrimSuffix(
				fmt.Sprintf("%s: the cluster has no resource %q, so this matches nothing until it exists; %s", path.Index(i), name, meant), "; "))
		}
	}
}

// Package trafficspec turns CircuitBreakers, FaultInjections and CacheFilters into the form that proxies read. It checks what
// their CRDs' schemas cannot, so that the webhook and the manager agree on what is valid and on what fits.
package trafficspec

import (
	"cmp"
	"encoding/json"
	"fmt"
	"regexp"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	metavalidation "k8s.io/apimachinery/pkg/apis/meta/v1/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/utils/ptr"

	"ctrlmesh.dev/ctrlmesh/api/v1alpha1"
	"ctrlmesh.dev/ctrlmesh/internal/apiresources"
	"ctrlmesh.dev/ctrlmesh/internal/ledger"
	"ctrlmesh.dev/ctrlmesh/internal/rules"
)

// MaxBytes is what a namespace's rules may take by Size. The rest of rules.MaxTrafficBytes is for their lists of pods.
const MaxBytes = 384 << 10

// Size returns the bytes that an entry takes in the ledger.
func Size[T rules.Breaker | rules.Injection | rules.Traffic](entry T) int {
	data, _ := json.Marshal(entry) // Strings, integers and times of this era always encode.
	return len(data) + 1
}

// Breaker converts a CircuitBreaker. The result has neither Round nor Pods.
func Breaker(object *v1alpha1.CircuitBreaker) (rules.Breaker, field.ErrorList) {
	var c converter
	breaker := rules.Breaker{Source: c.source(object, &object.Spec.Selector), Audit: object.Spec.Mode == v1alpha1.ModeAudit}
	for i, spec := range object.Spec.Rules {
		path := field.NewPath("spec", "rules").Index(i)
		rule := rules.BreakerRule{
			Name:   spec.Name,
			Match:  c.match(path.Child("match"), spec.Match),
			Action: rules.Action(spec.Action),
			Shared: spec.Scope == v1alpha1.ScopeOperator || spec.Scope == "" && spec.Action == v1alpha1.ActionTrip,
		}
		if rate := spec.Rate; rate != nil {
			rule.Rate = rules.Rate{Requests: int(rate.Requests), Interval: rate.Interval.Duration, Burst: int(cmp.Or(rate.Burst, rate.Requests))}
		}
		if rule.PerObject = spec.Scope == v1alpha1.ScopeObject; rule.PerObject {
			c.protocol = max(c.protocol, ledger.ProtocolEvidence)
		}
		if rule.PerObject && len(spec.Match.HTTP) > 0 {
			c.errs = append(c.errs, field.Forbidden(path.Child("match", "http"), "an outbound call has no object: give it a rule with another scope"))
		}
		if spec.RecoverAfter != nil {
			rule.RecoverAfter = spec.RecoverAfter.Duration
		}
		if rule.Action == rules.Hold {
			c.hold(path, ptr.Deref(spec.Release, v1alpha1.Release{}), &rule)
		}
		if rule.Action == rules.Hold || rule.Match.Narrowed() {
			rule.Match.OwnerLabel = object.Spec.OwnerLabel
		}
		breaker.Rules = append(breaker.Rules, rule)
	}
	if label := object.Spec.OwnerLabel; label != "" {
		c.errs = append(c.errs, metavalidation.ValidateLabelName(label, field.NewPath("spec", "ownerLabel"))...)
	}
	c.finish(&breaker.Source)
	return breaker, c.errs
}

// Injection converts a FaultInjection. The result has no Pods.
func Injection(object *v1alpha1.FaultInjection) (rules.Injection, field.ErrorList) {
	var c converter
	injection := rules.Injection{
		Source: c.source(object, &object.Spec.Selector),
		Until:  object.CreationTimestamp.Add(object.Spec.Duration.Duration).UTC(),
	}
	for i, spec := range object.Spec.Faults {
		path := field.NewPath("spec", "faults").Index(i).Child("match")
		fault := rules.Fault{Name: spec.Name, Match: c.match(path, spec.Match), Percent: int(spec.Percent)}
		switch {
		case spec.Abort != nil:
			fault.Effect, fault.Status = rules.Abort, int(spec.Abort.HTTPStatus)
		case spec.Delay != nil:
			fault.Effect, fault.Duration = rules.Delay, spec.Delay.Duration
		case spec.DropResponse:
			fault.Effect = rules.DropResponse
		case spec.Watch != nil && spec.Watch.Lag != nil:
			fault.Effect, fault.Duration = rules.WatchLag, spec.Watch.Lag.Duration
		case spec.Watch != nil && spec.Watch.ExpireAfter != nil:
			fault.Effect, fault.Duration = rules.WatchExpiry, spec.Watch.ExpireAfter.Duration
		}
		if spec.Watch != nil {
			c.checkWatches(path, spec.Match)
		}
		injection.Faults = append(injection.Faults, fault)
	}
	c.finish(&injection.Source)
	return injection, c.errs
}

type converter struct {
	errs field.ErrorList
	// protocol is the least that a proxy needs for what has been converted.
	protocol ledger.Protocol
	// places is the sum of the Hold rules' concurrent.
	places int
}

func (c *converter) finish(source *rules.Source) {
	if source.Protocol = c.protocol; c.protocol > ledger.ProtocolKeys {
		source.Needs = []string{fmt.Sprint("protocol ", c.protocol)}
	}
}

func (c *converter) invalid(path *field.Path, value, detail string) {
	c.errs = append(c.errs, field.Invalid(path, value, detail))
}

func (c *converter) source(object metav1.Object, selector *metav1.LabelSelector) rules.Source {
	return rules.Source{
		Name: object.GetName(), UID: string(object.GetUID()), Generation: object.GetGeneration(), Selector: c.selector(field.NewPath("spec", "selector"), selector),
	}
}

func (c *converter) selector(path *field.Path, selector *metav1.LabelSelector) string {
	if errs := metavalidation.ValidateLabelSelector(selector, metavalidation.LabelSelectorValidationOptions{}, path); len(errs) > 0 {
		c.errs = append(c.errs, errs...)
		return ""
	}
	parsed, err := metav1.LabelSelectorAsSelector(selector)
	if err != nil {
		c.invalid(path, selector.String(), err.Error())
		return ""
	}
	return parsed.String()
}

var (
	groupSyntax    = regexp.MustCompile(`^(\*|[a-z0-9]([-a-z0-9.]*[a-z0-9])?)?$`)
	resourceSyntax = regexp.MustCompile(`^(\*|[a-z0-9][-a-z0-9]*)(/(\*|[a-z0-9][-a-z0-9]*))?$`)
	methods        = []string{
		"*", "GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS", "TRACE", "QUERY", "PURGE",
		"COPY", "MOVE", "MKCOL", "LOCK", "UNLOCK", "PROPFIND", "PROPPATCH", "LIST", "MERGE",
	}
)

func (c *converter) match(path *field.Path, spec v1alpha1.Match) rules.Match {
	var match rules.Match
	for i, entry := range spec.Resources {
		match.Resources = append(match.Resources, c.resources(path.Child("resources").Index(i), entry))
	}
	for i, entry := range spec.HTTP {
		match.HTTP = append(match.HTTP, c.http(path.Child("http").Index(i), entry))
	}
	if len(spec.Resources)+len(spec.HTTP) == 0 {
		match.Resources = []rules.ResourceMatch{{}}
	}
	c.narrow(path, spec, &match)
	return match
}

func (c *converter) resources(path *field.Path, spec v1alpha1.ResourceMatch) rules.ResourceMatch {
	for i, group := range spec.APIGroups {
		if group == "core" || group == "v1" {
			c.invalid(path.Child("apiGroups").Index(i), group, `write the core group as ""`)
		} else if !groupSyntax.MatchString(group) {
			c.invalid(path.Child("apiGroups").Index(i), group, "must be * or a group's name in lower case with no version, such as apps")
		}
	}
	for i, resource := range spec.Resources {
		if !resourceSyntax.MatchString(resource) {
			c.invalid(path.Child("resources").Index(i), resource, "must be * or a plural name in lower case with no group, such as pods or pods/eviction")
		}
	}
	var objectSelector string
	if spec.ObjectSelector != nil {
		objectSelector = c.selector(path.Child("objectSelector"), spec.ObjectSelector)
	}
	if objectSelector != "" {
		c.protocol = max(c.protocol, ledger.ProtocolKeys)
		if len(spec.Verbs) > 0 && !slices.ContainsFunc(spec.Verbs, func(verb v1alpha1.Verb) bool { return verb != "list" && verb != "watch" }) {
			c.invalid(path.Child("verbs"), fmt.Sprint(spec.Verbs), "an objectSelector matches no list or watch")
		}
	}
	for i, name := range spec.Names {
		if strings.Contains(name, "/") {
			c.invalid(path.Child("names").Index(i), name, "must have no slash: give the namespace in namespaces")
		}
	}
	return rules.ResourceMatch{
		Groups: spec.APIGroups, Resources: spec.Resources, Verbs: texts(spec.Verbs), Namespaces: texts(spec.Namespaces), Names: spec.Names,
		ObjectSelector: objectSelector,
	}
}

func (c *converter) http(path *field.Path, spec v1alpha1.HTTPMatch) rules.HTTPMatch {
	if _, err := rules.ParseURLPattern(spec.URL); err != nil {
		c.invalid(path.Child("url"), spec.URL, err.Error())
	}
	match := rules.HTTPMatch{URL: spec.URL}
	for i, method := range spec.Methods {
		if !slices.Contains(methods, strings.ToUpper(method)) {
			c.errs = append(c.errs, field.NotSupported(path.Child("methods").Index(i), method, methods))
		}
		match.Methods = append(match.Methods, strings.ToUpper(method))
	}
	return match
}

// checkWatches refuses the entries of a watch fault that no watch could match.
func (c *converter) checkWatches(path *field.Path, spec v1alpha1.Match) {
	if len(spec.HTTP) > 0 {
		c.errs = append(c.errs, field.Forbidden(path.Child("http"), "a watch fault is for the apiserver's watches only"))
	}
	if len(spec.Effects)+len(spec.Owners) > 0 || spec.Unprompted {
		c.errs = append(c.errs, field.Forbidden(path, "effects, unprompted and owners match no watch"))
	}
	for i, entry := range spec.Resources {
		if entry.ObjectSelector != nil {
			c.errs = append(c.errs, field.Forbidden(path.Child("resources").Index(i).Child("objectSelector"), "matches no watch"))
		}
		if len(entry.Verbs) > 0 && !slices.Contains(entry.Verbs, "watch") && !slices.Contains(entry.Verbs, "*") {
			c.invalid(path.Child("resources").Index(i).Child("verbs"), fmt.Sprint(entry.Verbs), "must include watch, for a watch fault")
		}
	}
}

func texts[T ~string](values []T) []string {
	var out []string
	for _, value := range values {
		out = append(out, string(value))
	}
	return out
}

// MarkClusterScoped sets ResourceMatch.ClusterScoped.
func MarkClusterScoped(breakers []rules.Breaker, catalog apiresources.Catalog) {
	mayBeNamespaced := func(groups []string, resource string) bool {
		served := false
		for name, r := range catalog {
			if name.Resource == resource && (len(groups) == 0 || slices.Contains(groups, "*") || slices.Contains(groups, name.Group)) {
				if served = true; r.Namespaced {
					return true
				}
			}
		}
		return !served
	}
	for _, breaker := range breakers {
		for _, rule := range breaker.Rules {
			for i, entry := range rule.Match.Resources {
				rule.Match.Resources[i].ClusterScoped = len(entry.Resources) > 0 &&
					!slices.ContainsFunc(entry.Resources, func(resource string) bool { return mayBeNamespaced(entry.Groups, resource) })
			}
		}
	}
}

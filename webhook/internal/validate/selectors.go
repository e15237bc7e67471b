package validate

import (
	"context"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	metavalidation "k8s.io/apimachinery/pkg/apis/meta/v1/validation"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/selection"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"ctrlmesh.dev/ctrlmesh/api/v1alpha1"
	"ctrlmesh.dev/ctrlmesh/internal/podspec"
)

func (found *verdict) checkSelectors(spec *v1alpha1.ShardingConfigSpec) {
	path := field.NewPath("spec")
	found.checkPodSelector(&spec.Selector, path.Child("selector"))
	if canary := spec.Root.Canary; canary != nil {
		found.checkPodSelector(canary.PodSelector, path.Child("root", "canary", "podSelector"))
		found.checkSelector(canary.NamespaceSelector, "namespace", path.Child("root", "canary", "namespaceSelector"))
	}
	for i, limit := range spec.Limits {
		found.checkPodSelector(limit.PodSelector, path.Child("limits").Index(i).Child("podSelector"))
		found.checkSelector(limit.NamespaceSelector, "namespace", path.Child("limits").Index(i).Child("namespaceSelector"))
	}
}

// checkSelector takes an optional selector of some kind of object.
func (found *verdict) checkSelector(selector *metav1.LabelSelector, kind string, path *field.Path) {
	found.problems = append(found.problems, metavalidation.ValidateLabelSelector(selector, metavalidation.LabelSelectorValidationOptions{}, path)...)
	if selector != nil && len(selector.MatchLabels)+len(selector.MatchExpressions) == 0 {
		found.problems = append(found.problems, field.Required(path, "an empty selector would take every "+kind+": name a label, or leave it out"))
	}
}

func (found *verdict) checkPodSelector(selector *metav1.LabelSelector, path *field.Path) {
	if selector == nil {
		return
	}
	found.checkSelector(selector, "pod", path)
	_, byShard := selector.MatchLabels[podspec.ShardLabel]
	if byShard || slices.ContainsFunc(selector.MatchExpressions, func(e metav1.LabelSelectorRequirement) bool { return e.Key == podspec.ShardLabel }) {
		found.problems = append(found.problems, field.Forbidden(path, podspec.ShardLabel+" is set only after a pod has been selected: use a label of the pod template"))
	}
}

// checkOverlap refuses a config that shares a pod with another, or is bound to. Selectors on
// unrelated labels could always meet in some future pod, and are let through.
func (v *ShardingConfigs) checkOverlap(ctx context.Context, namespace string, config *v1alpha1.ShardingConfig, found *verdict) error {
	own, err := metav1.LabelSelectorAsSelector(&config.Spec.Selector)
	if err != nil {
		return err
	}
	var others v1alpha1.ShardingConfigList
	if err := v.Reader.List(ctx, &others, client.InNamespace(namespace)); err != nil {
		return fmt.Errorf("list the other ShardingConfigs: %w", err)
	}
	for _, other := range others.Items {
		theirs, err := metav1.LabelSelectorAsSelector(&other.Spec.Selector)
		if err != nil || other.Name == config.Name {
			continue
		}
		shared, err := v.sharedPods(ctx, namespace, own, theirs)
		if err != nil {
			return err
		}
		if shared == "" {
			continue
		}
		advice := "narrow one of the selectors, or edit that config instead"
		if other.DeletionTimestamp != nil {
			advice = "wait until its deletion has finished"
		}
		found.problems = append(found.problems, field.Invalid(field.NewPath("spec", "selector"), own.String(),
			fmt.Sprintf("the ShardingConfig %q also selects %s, and a pod can have only one: %s", other.Name, shared, advice)))
	}
	return nil
}

// sharedPods describes the pods that both selectors match, or returns "".
func (v *ShardingConfigs) sharedPods(ctx context.Context, namespace string, a, b labels.Selector) (string, error) {
	if a.Matches(leastPod(b)) && b.Matches(leastPod(b)) {
		return "pods labelled " + b.String(), nil
	}
	if b.Matches(leastPod(a)) && a.Matches(leastPod(a)) {
		return "pods labelled " + a.String(), nil
	}
	requirements, _ := b.Requirements()
	pods := &metav1.PartialObjectMetadataList{}
	pods.SetGroupVersionKind(corev1.SchemeGroupVersion.WithKind("PodList"))
	if err := v.Reader.List(ctx, pods, client.InNamespace(namespace), client.MatchingLabelsSelector{Selector: a.Add(requirements...)}); err != nil {
		return "", fmt.Errorf("list the selected pods: %w", err)
	}
	if len(pods.Items) > 0 {
		return "the pod " + pods.Items[0].Name, nil
	}
	return "", nil
}

// leastPod has the labels that a selector demands, and no others.
func leastPod(selector labels.Selector) labels.Set {
	pod := labels.Set{}
	requirements, _ := selector.Requirements()
	for _, r := range requirements {
		switch r.Operator() {
		case selection.Equals, selection.DoubleEquals, selection.In:
			pod[r.Key()] = r.ValuesUnsorted()[0]
		case selection.Exists:
			if !pod.Has(r.Key()) {
				pod[r.Key()] = ""
			}
		default:
		}
	}
	return pod
}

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
	"ctrlmesh.dev/ctrlmesh/internal/shardspec"
)

func (found *verdict) checkSelectors(spec *v1alpha1.ShardingConfigSpec) {
	for _, s := range shardspec.Selectors(spec) {
		found.problems = append(found.problems, metavalidation.ValidateLabelSelector(s.Selector, metavalidation.LabelSelectorValidationOptions{}, s.Path)...)
		_, byShard := s.Selector.MatchLabels[podspec.ShardLabel]
		byShard = byShard || slices.ContainsFunc(s.Selector.MatchExpressions, func(e metav1.LabelSelectorRequirement) bool { return e.Key == podspec.ShardLabel })
		switch empty := len(s.Selector.MatchLabels)+len(s.Selector.MatchExpressions) == 0; {
		case empty && s.NamespacesOf != "":
			found.problems = append(found.problems, field.Required(s.Path, "an empty selector would take every namespace: name a label, or leave it out"))
		case empty:
			found.problems = append(found.problems, field.Required(s.Path, "an empty selector would take every pod: name a label, or leave it out"))
		case byShard && s.NamespacesOf == "":
			found.problems = append(found.problems, field.Forbidden(s.Path, podspec.ShardLabel+" is set only after a pod has been selected: use a label of the pod template"))
		}
	}
}

// checkOverlap refuses a config that shares a pod with another, or is bound to. Selectors on
// unrelated labels could always meet in some future pod, and are let through.
func (v *ShardingConfigs) checkOverlap(ctx context.Context, config *v1alpha1.ShardingConfig, neighbours []v1alpha1.ShardingConfig, found *verdict) error {
	own := shardspec.Selector(&config.Spec.Selector)
	for _, other := range neighbours {
		theirs, err := metav1.LabelSelectorAsSelector(&other.Spec.Selector)
		if err != nil {
			continue
		}
		shared, err := v.sharedPods(ctx, config.Namespace, own, theirs)
		if err != nil {
			return err
		}
		if shared != "" {
			found.problems = append(found.problems, field.Invalid(field.NewPath("spec", "selector"), own.String(), fmt.Sprintf(
				"the ShardingConfig %q also selects %s, and a pod can have only one: %s",
				other.Name, shared, unlessDeleted(&other, "narrow one of the selectors, or edit that config instead"))))
		}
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

package suggest

import (
	"context"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"ctrlmesh.dev/ctrlmesh/api/v1alpha1"
	"ctrlmesh.dev/ctrlmesh/cli/internal/previewer"
	"ctrlmesh.dev/ctrlmesh/internal/preview"
	"ctrlmesh.dev/ctrlmesh/internal/trafficspec"
)

const helmRelease = "helm.sh/release.v1"

// proposeFilter hides Helm's release Secrets from an operator that lists them, if its preview shows no difference.
func (d *Draft) proposeFilter(ctx context.Context, p *previewer.Previewer, reads []preview.Read) error {
	reads = slices.DeleteFunc(slices.Clone(reads), func(read preview.Read) bool { return read.Resource != "secrets" })
	usesHelm := slices.ContainsFunc(reads, func(read preview.Read) bool { return strings.Contains(read.Labels, "owner=helm") })
	if len(reads) == 0 || usesHelm || len(d.Filters) > 0 {
		return nil
	}
	releases := &metav1.PartialObjectMetadataList{}
	releases.SetGroupVersionKind(corev1.SchemeGroupVersion.WithKind("SecretList"))
	if err := p.List(ctx, releases, client.MatchingFields{"type": helmRelease}); err != nil {
		d.notes = append(d.notes, fmt.Sprintf("No CacheFilter was considered, since Helm's releases could not be listed: %v", err))
		return nil
	}
	listed := slices.DeleteFunc(releases.Items, func(release metav1.PartialObjectMetadata) bool {
		return !slices.ContainsFunc(reads, func(read preview.Read) bool { return returns(read, &release) })
	})
	if len(listed) == 0 {
		return nil
	}
	config := d.Config()
	filter := v1alpha1.CacheFilter{
		TypeMeta: metav1.TypeMeta{APIVersion: config.APIVersion, Kind: "CacheFilter"}, ObjectMeta: config.ObjectMeta,
		Spec: v1alpha1.CacheFilterSpec{Selector: d.Selector, Rules: []v1alpha1.CacheFilterRule{
			{APIGroups: []string{""}, Resources: []string{"secrets"}, FieldSelector: "type!=" + helmRelease},
		}},
	}
	p.Say("Previewing a CacheFilter for %d of Helm's release Secrets", len(listed))
	filtered := d.Operator
	filtered.Filters = trafficspec.FiltersFor([]v1alpha1.CacheFilter{filter}, d.Template.Labels)
	result, err := p.Rehearse(ctx, &previewer.Change{Operator: filtered})
	if err != nil {
		return err
	}
	if len(result.Findings) > 0 || result.Doubt() != nil {
		d.notes = append(d.notes, "The operator lists Helm's release Secrets, but a preview that hid them was not clean, so there is no CacheFilter.")
	} else {
		d.Filter, d.hidden, d.Operator = &filter, len(listed), filtered
	}
	return nil
}

// returns reports whether a list has a release in it.
func returns(read preview.Read, release *metav1.PartialObjectMetadata) bool {
	byLabels, labelsErr := labels.Parse(read.Labels)
	byFields, fieldsErr := fields.ParseSelector(read.Fields)
	return labelsErr == nil && fieldsErr == nil && (read.Namespace == "" || read.Namespace == release.Namespace) && byLabels.Matches(labels.Set(release.Labels)) &&
		byFields.Matches(fields.Set{"type": helmRelease, "metadata.namespace": release.Namespace, "metadata.name": release.Name})
}

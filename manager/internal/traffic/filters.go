package traffic

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/equality"

	"ctrlmesh.dev/ctrlmesh/api/v1alpha1"
	"ctrlmesh.dev/ctrlmesh/internal/trafficspec"
)

func (r *reconciler) reportFilter(ctx context.Context, members []member, filter *v1alpha1.CacheFilter) error {
	source, want, errs := trafficspec.Filter(filter)
	pods, filtering := selected(members, &source), 0
	var outdated, tooOld []string
	var found, harm, pending problem
	for _, pod := range members {
		have, has := pod.filters[filter.Name]
		isSelected := slices.ContainsFunc(pods, func(m member) bool { return m.name == pod.name })
		switch {
		case has != isSelected || has && !equality.Semantic.DeepEqual(have, want):
			outdated = append(outdated, pod.name)
		case !has:
		case pod.report.Hidden[filter.Name] != "":
			harm = problem{v1alpha1.ReasonHidesOwnObjects, fmt.Sprintf("The operator creates objects that this filter hides from it, such as %s (pod %s), "+
				"so it takes them for missing. Widen or delete the filter, and replace the pods.", pod.report.Hidden[filter.Name], pod.name)}
		case pod.bypassed:
			pending = pod.noTraffic()
		case pod.ack.Protocol >= source.Protocol && !pod.ack.Started.IsZero():
			filtering++
		case pod.ack.Started.IsZero():
			pending = problem{reasonPending, fmt.Sprintf("Waiting for the proxy of pod %s to start.", pod.name)}
		default:
			tooOld = append(tooOld, pod.name)
		}
	}
	switch {
	case len(errs) > 0:
		found = problem{reasonInvalid, errs.ToAggregate().Error() + ". New pods do not get this filter."}
	case len(outdated) > 0:
		found = problem{reasonRestart, "A pod's filters are fixed for its life. Replace these, as with kubectl rollout restart: " + strings.Join(outdated, ", ") + "."}
	case len(tooOld) > 0:
		found = sidecarTooOld(tooOld)
	}
	old := filter.Status
	if filter.Status.Enforcement = summarize(old.Enforcement, &source, filtering, len(pods), cmp.Or(harm, found), pending); equality.Semantic.DeepEqual(old, filter.Status) {
		return nil
	}
	if err := r.client.Status().Update(ctx, filter); err != nil {
		return ignoreStale(fmt.Errorf("write the status of CacheFilter %s: %w", filter.Name, err))
	}
	return nil
}

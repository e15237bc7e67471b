package validate

import (
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"ctrlmesh.dev/ctrlmesh/api/v1alpha1"
	"ctrlmesh.dev/ctrlmesh/internal/shardspec"
)

// servingPatience keeps a warning from using up the time that admission has.
const servingPatience = 4 * time.Second

// checkServing warns of pods that cannot pass connections on. What it cannot find out, the config's status says later.
func (v *ShardingConfigs) checkServing(ctx context.Context, config *v1alpha1.ShardingConfig, found *verdict) {
	ctx, cancel := context.WithTimeout(ctx, servingPatience)
	defer cancel()
	var pods corev1.PodList
	err := v.Reader.List(ctx, &pods, client.InNamespace(config.Namespace), client.MatchingLabelsSelector{Selector: shardspec.Selector(&config.Spec.Selector)})
	if err != nil || len(pods.Items) == 0 {
		return
	}
	if unrelayed, _ := v.Serving.Unrelayed(ctx, &config.Spec, config.Namespace, pods.Items[0]); len(unrelayed) > 0 {
		found.warnings = append(found.warnings, unrelayed.EnvWarning()+": "+unrelayed.LabelAdvice())
	}
}

package validate

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"

	appsv1 "k8s.io/api/apps/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"

	"ctrlmesh.dev/ctrlmesh/api/v1alpha1"
	"ctrlmesh.dev/ctrlmesh/internal/shardspec"
)

// Pacing refuses an edit of a workload that would bring a new revision to the shards that a rollout holds.
type Pacing struct {
	// Reader must not be a cache, since a config and its workload are often applied together.
	Reader client.Reader
}

// pacedWorkload is a Deployment or a StatefulSet.
type pacedWorkload struct {
	Spec struct {
		Strategy       appsv1.DeploymentStrategy
		UpdateStrategy appsv1.StatefulSetUpdateStrategy
		Template       json.RawMessage
	}
}

func (w *pacedWorkload) fix(kind string, config *v1alpha1.ShardingConfig) string {
	switch {
	case kind == "StatefulSet":
		return shardspec.StatefulSetFix(w.Spec.UpdateStrategy)
	case config.Spec.LeaderElection.Type == v1alpha1.LockNone:
		return shardspec.LocklessFix
	}
	return shardspec.DeploymentFix(w.Spec.Strategy)
}

// Handle implements admission.Handler. The webhook's configuration sends it only workloads that are meshed before and after.
func (v *Pacing) Handle(ctx context.Context, req admission.Request) admission.Response {
	var w, old pacedWorkload
	var template metav1.PartialObjectMetadata
	err := errors.Join(json.Unmarshal(req.Object.Raw, &w), json.Unmarshal(req.OldObject.Raw, &old))
	if err = cmp.Or(err, json.Unmarshal(old.Spec.Template, &template)); err != nil {
		return admission.Errored(http.StatusBadRequest, fmt.Errorf("read the workload: %w", err))
	}
	var configs v1alpha1.ShardingConfigList
	if err := v.Reader.List(ctx, &configs, client.InNamespace(req.Namespace)); err != nil {
		return admission.Errored(http.StatusInternalServerError, fmt.Errorf("list the namespace's ShardingConfigs: %w", err))
	}
	for _, config := range configs.Items {
		if config.Spec.Rollout == nil || config.DeletionTimestamp != nil || !shardspec.Selector(&config.Spec.Selector).Matches(labels.Set(template.Labels)) {
			continue
		}
		fix := w.fix(req.Kind.Kind, &config)
		if fix != "" && (!bytes.Equal(w.Spec.Template, old.Spec.Template) || old.fix(req.Kind.Kind, &config) == "") {
			return admission.Denied(fmt.Sprintf("the ShardingConfig %s has spec.rollout, and with this %s a new revision would reach all shards at once: "+
				"%s. Or else remove spec.rollout first", config.Name, req.Kind.Kind, fix))
		}
	}
	return admission.Allowed("")
}

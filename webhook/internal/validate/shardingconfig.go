// Package validate checks at admission what a CRD's schema cannot.
package validate

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"

	admissionv1 "k8s.io/api/admission/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/client-go/discovery"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"

	"ctrlmesh.dev/ctrlmesh/api/v1alpha1"
	"ctrlmesh.dev/ctrlmesh/internal/apiresources"
	"ctrlmesh.dev/ctrlmesh/internal/serving"
	"ctrlmesh.dev/ctrlmesh/internal/shardspec"
)

// ShardingConfigs admits ShardingConfigs.
type ShardingConfigs struct {
	// Reader must not be a cache, since two configs are often applied together.
	Reader client.Reader
	// Writer creates SubjectAccessReviews.
	Writer    client.Writer
	Discovery discovery.DiscoveryInterface
	Serving   *serving.Finder
}

// verdict gathers the findings on one config.
type verdict struct {
	problems field.ErrorList
	warnings []string
}

// Handle implements admission.Handler.
func (v *ShardingConfigs) Handle(ctx context.Context, req admission.Request) admission.Response {
	var config, old v1alpha1.ShardingConfig
	if err := json.Unmarshal(req.Object.Raw, &config); err != nil {
		return admission.Errored(http.StatusBadRequest, fmt.Errorf("read the ShardingConfig: %w", err))
	}
	config.Namespace = req.Namespace
	updating := req.Operation == admissionv1.Update && json.Unmarshal(req.OldObject.Raw, &old) == nil
	if updating && equality.Semantic.DeepEqual(config.Spec, old.Spec) {
		return admission.Allowed("")
	}

	var found verdict
	found.checkSelectors(&config.Spec)
	// The selector is immutable, and a clash that arose later must not block the edit that eases it.
	if !updating && len(found.problems) == 0 {
		if err := v.checkOverlap(ctx, req.Namespace, &config, &found); err != nil {
			return admission.Errored(http.StatusInternalServerError, err)
		}
	}
	if !updating || shardspec.LockOf(&config) != shardspec.LockOf(&old) {
		if err := v.checkLock(ctx, &config, &found); err != nil {
			return admission.Errored(http.StatusInternalServerError, err)
		}
	}
	if err := v.checkSize(ctx, &config, &old, &found); err != nil {
		return admission.Errored(http.StatusInternalServerError, err)
	}
	catalog, err := apiresources.Discover(v.Discovery, nil)
	if err != nil {
		return admission.Errored(http.StatusInternalServerError, err)
	}
	resources := found.checkResources(&config.Spec, &old.Spec, catalog)
	found.checkLag(&config.Spec)
	found.checkKeys(&config.Spec, catalog)
	found.checkMissing(&config.Spec, &old.Spec)
	v.checkServing(ctx, &config, &found)
	found.warnings = append(found.warnings, shardspec.Warnings(&config.Spec, catalog)...)
	if err := v.checkAuthor(ctx, req.UserInfo, append(neededAccess(shardspec.LockOf(&config), resources), undoAccess(&config)...), &found); err != nil {
		return admission.Errored(http.StatusInternalServerError, err)
	}

	return found.respond(req, config.Name)
}

func (found *verdict) respond(req admission.Request, name string) admission.Response {
	response := admission.Allowed("")
	if len(found.problems) > 0 {
		status := apierrors.NewInvalid(schema.GroupKind{Group: req.Kind.Group, Kind: req.Kind.Kind}, name, found.problems).Status()
		response = admission.Response{AdmissionResponse: admissionv1.AdmissionResponse{Result: &status}}
	}
	return response.WithWarnings(found.warnings...)
}

// Package validate checks at admission what a CRD's schema cannot.
package validate

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"

	admissionv1 "k8s.io/api/admission/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"
)

// verdict gathers the findings on the object of one request.
type verdict struct {
	admission.Request
	// updating means that the object replaces one that could be read.
	updating bool
	problems field.ErrorList
	warnings []string
}

// judge answers a request with what check finds in its object. old is empty unless the verdict is updating. An error of check
// means that it could not find out.
func judge[T any](ctx context.Context, req admission.Request, check func(ctx context.Context, object, old *T, found *verdict) error) admission.Response {
	var object, old T
	if err := json.Unmarshal(req.Object.Raw, &object); err != nil {
		return admission.Errored(http.StatusBadRequest, fmt.Errorf("read the %s: %w", req.Kind.Kind, err))
	}
	found := verdict{Request: req, updating: json.Unmarshal(req.OldObject.Raw, &old) == nil}
	if err := check(ctx, &object, &old, &found); err != nil {
		return admission.Errored(http.StatusInternalServerError, err)
	}
	response := admission.Allowed("")
	if len(found.problems) > 0 {
		status := apierrors.NewInvalid(schema.GroupKind{Group: req.Kind.Group, Kind: req.Kind.Kind}, req.Name, found.problems).Status()
		response = admission.Response{AdmissionResponse: admissionv1.AdmissionResponse{Result: &status}}
	}
	return response.WithWarnings(found.warnings...)
}

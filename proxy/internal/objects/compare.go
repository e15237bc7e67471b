package objects

import (
	"cmp"
	"context"
	"encoding/json"
	"net/http"
	"strings"
	"time"

	"k8s.io/utils/ptr"

	"ctrlmesh.dev/ctrlmesh/proxy/internal/request"
)

// compareTimeout is the longest that each read of Compare may delay the operator.
const compareTimeout = time.Second

// Comparison is an object before and after a write, in JSON. Either is nil where it does not exist.
type Comparison struct {
	Before, After json.RawMessage
	// Manager is the field manager of the write.
	Manager string
}

// Compare sends the write on, between two reads of its object. The answer will not do for the second: protobuf has no field names.
func (o *Object) Compare(r *http.Request, next http.RoundTripper) (*http.Response, error) {
	info := o.info()
	current := func(name string) (json.RawMessage, bool) {
		if name == "" {
			return nil, info.Verb == request.Create
		}
		ctx, cancel := context.WithTimeout(r.Context(), compareTimeout)
		defer cancel()
		object, known, _ := read[json.RawMessage](r.WithContext(ctx), next, name, whole) // The write goes on regardless.
		return ptr.Deref(object, nil), known
	}
	before, known := current(info.Name)
	resp, err := next.RoundTrip(r)
	if err != nil || !known || resp.StatusCode >= http.StatusBadRequest {
		return resp, err
	}
	agent, _, _ := strings.Cut(r.UserAgent(), "/")
	found := &Comparison{Before: before, Manager: cmp.Or(info.Query.Get("fieldManager"), agent)}
	if !info.IsDelete() {
		found.After, known = current(info.TargetName())
	}
	if known {
		o.Comparison = found
	}
	return resp, nil
}

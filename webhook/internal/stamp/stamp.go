// Package stamp puts slot labels on objects as they are admitted.
//
// The handlers know no ShardingConfig: the rules of the webhook configuration decide which objects reach them. They never
// refuse an object, since one without a label still reaches its owner.
package stamp

import (
	"context"
	"strings"

	"gomodules.xyz/jsonpatch/v2"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/json"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"

	"ctrlmesh.dev/ctrlmesh/internal/ownership"
)

// Namespace returns the handler that sets ownership.NamespaceSlotLabel.
func Namespace() admission.Handler { return stamper(ownership.NamespaceSlotLabel) }

// Name returns the handler that sets ownership.NameSlotLabel.
func Name() admission.Handler { return stamper(ownership.NameSlotLabel) }

// stamper is the label that it sets.
type stamper string

func (s stamper) Handle(_ context.Context, req admission.Request) admission.Response {
	var object struct {
		Metadata *metav1.ObjectMeta `json:"metadata"`
	}
	if err := json.Unmarshal(req.Object.Raw, &object); err != nil || object.Metadata == nil {
		return admission.Allowed("the object has no readable metadata")
	}
	if ownership.KeepsCopiedLabel(object.Metadata, string(s)) {
		return admission.Allowed("")
	}
	want := ownership.SlotLabelValue(string(s), ownership.Object{Namespace: req.Namespace, Name: object.Metadata.Name})
	return admission.Patched("", s.patch(object.Metadata.Labels, want)...)
}

// patch gives the label its value, which is empty while a generated name is unknown.
func (s stamper) patch(labels map[string]string, want string) []jsonpatch.Operation {
	label := string(s)
	path := "/metadata/labels/" + strings.ReplaceAll(label, "/", "~1")
	have, labelled := labels[label]
	switch {
	case want == "" && labelled:
		// It was copied from another object, and would hide this one from its owner.
		return []jsonpatch.Operation{jsonpatch.NewOperation("remove", path, nil)}
	case want == "" || have == want:
		return nil
	case labels == nil:
		return []jsonpatch.Operation{jsonpatch.NewOperation("add", "/metadata/labels", map[string]string{label: want})}
	}
	return []jsonpatch.Operation{jsonpatch.NewOperation("add", path, want)}
}

// Package stamp puts slot labels on objects as they are admitted.
//
// The handlers know no ShardingConfig: the rules of the webhook configuration decide which objects reach them. They never
// refuse an object, since one without a label still reaches its owner.
package stamp

import (
	"context"
	"strconv"
	"strings"

	"gomodules.xyz/jsonpatch/v2"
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
		Metadata *struct {
			Name   string            `json:"name"`
			Labels map[string]string `json:"labels"`
		} `json:"metadata"`
	}
	if err := json.Unmarshal(req.Object.Raw, &object); err != nil || object.Metadata == nil {
		return admission.Allowed("the object has no readable metadata")
	}
	text := req.Namespace
	if s == ownership.NameSlotLabel {
		text = object.Metadata.Name
	}
	return admission.Patched("", s.patch(object.Metadata.Labels, text)...)
}

// patch gives the label the slot of text, which is empty while a generated name is unknown.
func (s stamper) patch(labels map[string]string, text string) []jsonpatch.Operation {
	label := string(s)
	path := "/metadata/labels/" + strings.ReplaceAll(label, "/", "~1")
	have, labelled := labels[label]
	want := strconv.Itoa(ownership.Slot(text))
	switch {
	case text == "" && labelled:
		// It was copied from another object, and would hide this one from its owner.
		return []jsonpatch.Operation{jsonpatch.NewOperation("remove", path, nil)}
	case text == "" || have == want:
		return nil
	case labels == nil:
		return []jsonpatch.Operation{jsonpatch.NewOperation("add", "/metadata/labels", map[string]string{label: want})}
	}
	return []jsonpatch.Operation{jsonpatch.NewOperation("add", path, want)}
}

// Package preview is the contract between `ctrlmesh preview` and the sidecar of a copy: a throwaway pod of an operator
// that can read everything and change nothing.
package preview

import (
	"encoding/json"
	"fmt"
	"regexp"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"ctrlmesh.dev/ctrlmesh/internal/ownership"
	"ctrlmesh.dev/ctrlmesh/internal/rules"
)

const (
	// Annotation holds a copy's Spec, and Env hands it on to the mesh's containers.
	Annotation = "ctrlmesh.dev/preview"
	Env        = "CTRLMESH_PREVIEW"
	// Label is a copy's only label. Its value is the same for the copies of one run.
	Label = "ctrlmesh.dev/preview-run"
	// Volume is mounted by a copy and added by the webhook. If the webhook is missing or knows no previews, the pod is
	// therefore invalid, and cannot start as a live operator.
	Volume = "ctrlmesh-preview"
	// Path is on the sidecar's local port. It takes a Setup, and serves the Report, without findings if BriefParameter is set.
	Path           = "/preview"
	BriefParameter = "brief"
)

// Spec is fixed when a copy is created.
type Spec struct {
	// Key is the same for the copies of one run, and salts each Field's Digest.
	Key string `json:"key"`
	// DryRunGroups are the API groups that the apiserver itself serves. An aggregated API may ignore a dry run.
	DryRunGroups []string `json:"dryRunGroups"`
	// Layout and Shard give the copy one shard's view and fence. Without them it sees everything.
	Layout *ownership.Layout `json:"layout,omitempty"`
	Shard  string            `json:"shard,omitempty"`
	// Filters take the place of the CacheFilters, which select no copy.
	Filters rules.Filters `json:"filters,omitempty"`
	// TrustStatus spares the apiserver most dry runs of status writes. It is for the first round's first control, whose operator
	// writes such statuses today. If that leads to a finding, the second control tries them all.
	TrustStatus bool `json:"trustStatus,omitempty"`
	// AllowOutbound leaves the pod's other traffic alone.
	AllowOutbound bool `json:"allowOutbound,omitempty"`
}

// ParseSpec reads the value of Annotation or Env.
func ParseSpec(text string) (*Spec, error) {
	var spec Spec
	if err := json.Unmarshal([]byte(text), &spec); err != nil {
		return nil, fmt.Errorf("%s is for the pods that `ctrlmesh preview` makes, and this one cannot be read: %w", Annotation, err)
	}
	return &spec, nil
}

// Setup lets a copy's operator start. Of a later one, only the edits count.
type Setup struct {
	// PodLabels and PodOwners are what the operator is to find on its own pod.
	PodLabels map[string]string       `json:"podLabels,omitempty"`
	PodOwners []metav1.OwnerReference `json:"podOwners,omitempty"`
	Rebuild   *Rebuild                `json:"rebuild,omitempty"`
	Edits     []Edit                  `json:"edits,omitempty"`
}

// Edit is a user's change of one object.
type Edit struct {
	Object
	// Stored is nil for a new object, and Wanted for one that is deleted.
	Stored json.RawMessage `json:"stored,omitempty"`
	Wanted json.RawMessage `json:"wanted,omitempty"`
}

// Rebuild hides the operator's own work from a copy, so that it has to do it again.
type Rebuild struct {
	// Managers are the operator's names in managed fields. OwnerKinds are the custom kinds that it reads, as KindOf writes them.
	Managers   []string `json:"managers"`
	OwnerKinds []string `json:"ownerKinds"`
	// Namespaces is the sample, or nil for all. Cluster-scoped objects are always in it.
	Namespaces []string `json:"namespaces"`
	// Except are what its pod mounts, which it could not make again.
	Except []Object `json:"except,omitempty"`
}

// Covers reports whether an object takes part.
func (r *Rebuild) Covers(object Object) bool {
	return r.Samples(object.Namespace) && !slices.Contains(r.Except, object)
}

// Samples reports whether a namespace is in the sample.
func (r *Rebuild) Samples(namespace string) bool {
	return r.Namespaces == nil || namespace == "" || slices.Contains(r.Namespaces, namespace)
}

// IsOperator takes a field manager. Some operators add a suffix for each of their controllers.
func (r *Rebuild) IsOperator(manager string) bool {
	return slices.ContainsFunc(r.Managers, func(own string) bool { return manager == own || strings.HasPrefix(manager, own+"-") })
}

// KindOf writes an owner's kind as "Deployment.apps".
func KindOf(owner metav1.OwnerReference) string {
	return schema.FromAPIVersionAndKind(owner.APIVersion, owner.Kind).GroupKind().String()
}

// IsCustom reports whether a kind or a resource, with its group after a dot, is not one of Kubernetes' own.
func IsCustom(name string) bool {
	_, group, _ := strings.Cut(name, ".")
	return strings.Contains(group, ".") && !strings.HasSuffix(group, ".k8s.io")
}

// volatile matches what differs from one run to the next: a time, as text or as a Unix time, and a UUID.
var volatile = regexp.MustCompile(`\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d[.\d]*|\b1\d{9}(\d{3}){0,3}\b|[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}`)

// Mask makes two copies' values equal if they differ only by when and in which pod they were made.
func Mask(text, pod string) string {
	return volatile.ReplaceAllString(strings.ReplaceAll(text, pod, "POD"), "VOLATILE")
}

// Package preview is the contract between `ctrlmesh preview` and the sidecar of a copy: a throwaway pod of an operator
// that can read everything and change nothing.
package preview

import (
	"encoding/json"
	"fmt"
	"regexp"
	"strings"
	"time"

	"ctrlmesh.dev/ctrlmesh/internal/election"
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
	// Path serves the Report on the sidecar's local port. It leaves the findings out if BriefParameter is set.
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

// Action is what a write would do.
type Action string

// The actions, in the order in which they are reported.
const (
	Delete Action = "Delete"
	// Refuse is a write that the fence would refuse.
	Refuse Action = "Refuse"
	Create Action = "Create"
	Change Action = "Change"
	// Fail is a write that the apiserver would refuse.
	Fail Action = "Fail"
	// Untried is a write or a connection that cannot be tried safely.
	Untried Action = "Untried"
)

// Object names an object. One that would be made with generateName has that prefix and "*" as its name.
type Object struct {
	// Resource is written as "deployments.apps".
	Resource  string `json:"resource"`
	Namespace string `json:"namespace,omitempty"`
	Name      string `json:"name"`
}

// Field is one difference between the stored object and what a write would make of it.
type Field struct {
	// Path is as in "spec.containers[name=app].image".
	Path string `json:"path"`
	// Old and New are JSON, perhaps cut short, or Hidden. They are "" where the field is absent.
	Old string `json:"old,omitempty"`
	New string `json:"new,omitempty"`
	// Digest stands for all of the new value, after Mask. Copies are compared by it.
	Digest string `json:"digest,omitempty"`
}

// volatile matches what differs from one run to the next: a time, as text or as a Unix time, and a UUID.
var volatile = regexp.MustCompile(`\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d[.\d]*|\b1\d{9}(\d{3}){0,3}\b|[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}`)

// Mask makes two copies' values equal if they differ only by when and in which pod they were made.
func Mask(text, pod string) string {
	return volatile.ReplaceAllString(strings.ReplaceAll(text, pod, "POD"), "VOLATILE")
}

// Hidden stands for the values of a Secret.
const Hidden = "(hidden)"

// Finding is what a copy tried to do to one object.
type Finding struct {
	Action Action `json:"action"`
	Object
	Fields []Field `json:"fields,omitempty"`
	// Message says why, for Refuse, Fail and Untried, and for a Change that cannot be shown.
	Message string `json:"message,omitempty"`
}

// Read is a resource that a copy lists or watches.
type Read struct {
	Resource string `json:"resource"`
	// Namespace is "" for all of them.
	Namespace string `json:"namespace,omitempty"`
	// Labels and Fields are the operator's own selectors, for Secrets only.
	Labels string `json:"labels,omitempty"`
	Fields string `json:"fields,omitempty"`
}

// Report is what a copy has done so far.
type Report struct {
	// Quiet is the time since it last did something for the first time.
	Quiet time.Duration `json:"quiet"`
	// Writes counts all that it tried, repeats included.
	Writes int `json:"writes"`
	// Wanted are the locks that it has asked about, and Held those that it has taken.
	Wanted []election.Lock `json:"wanted,omitempty"`
	Held   []election.Lock `json:"held,omitempty"`
	Reads  []Read          `json:"reads,omitempty"`
	// Denied has the apiserver's words on reads that RBAC refused.
	Denied   []string  `json:"denied,omitempty"`
	Findings []Finding `json:"findings,omitempty"`
	// Overflow says that there were more findings than the sidecar keeps.
	Overflow bool `json:"overflow,omitempty"`
	// Outbound counts the packets to other addresses that iptables has rejected.
	Outbound int `json:"outbound,omitempty"`
	// PeakMemory is the sidecar's, in bytes.
	PeakMemory uint64 `json:"peakMemory,omitempty"`
}

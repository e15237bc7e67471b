package ledger

import (
	"cmp"
	"encoding/json"
	"time"

	"ctrlmesh.dev/ctrlmesh/internal/journal"
	"ctrlmesh.dev/ctrlmesh/internal/rules"
)

// ReportAnnotation holds a proxy's Report, as JSON, on the Lease that has its Ack.
const ReportAnnotation = "ctrlmesh.dev/report"

// Report is what a proxy has observed. No grant depends on it.
type Report struct {
	// Problem is, in plain words, what keeps the proxy from doing its job: a ledger that it cannot read, or a client that
	// rejects its certificate.
	Problem string `json:"problem,omitempty"`
	// Silent means that the proxy has not had a single request.
	Silent bool `json:"silent,omitempty"`
	// UnlistedLocks are up to 4 other locks that a sharded operator tried to write, as "Lease NAMESPACE/NAME".
	UnlistedLocks []string `json:"unlistedLocks,omitempty"`
	// UnlistedWrites are up to 16 resources, as "deployments.apps", that a sharded operator wrote and that are not
	// sharded. Events, locks and reviews do not count.
	UnlistedWrites []string `json:"unlistedWrites,omitempty"`
	// Refusals are up to 8 kinds of write that the fence has refused, and that no handover explains.
	Refusals []Refusal `json:"refusals,omitempty"`
	// EgressLeak names an object into which the operator wrote the variables that egress gave it.
	EgressLeak string `json:"egressLeak,omitempty"`
	// Hidden names, by CacheFilter, an object that the operator creates and the filter hides from it.
	Hidden map[string]string `json:"hidden,omitempty"`

	// Relay is set by a sidecar that passes connections on.
	Relay RelayReport `json:"relay,omitzero"`

	// Findings are up to 8 loops and fights.
	Findings []journal.Finding `json:"findings,omitempty"`

	// Load is what the pod measures of its work.
	Load *Load `json:"load,omitempty"`
	// Failing is what the operator failed at when it last tried, so that a rollout does not blame its successor for the same.
	Failing []TaskID `json:"failing,omitempty"`
	// Health is set while the pod's entry has a Check.
	Health *Health `json:"health,omitempty"`

	// Traffic reports on circuit breakers and faults.
	Traffic rules.TrafficAck `json:"traffic,omitzero"`
}

// TaskID is a hash of something that an operator tries, such as writing one object or listing one resource.
type TaskID uint32

// Health is how the operator has worked since its entry got a Check. What Rollout.Excused lists is left out.
type Health struct {
	Check int64 `json:"check"`
	// Writes are those that were stored, those that failed, and those that met a passing conflict or a missing object.
	Writes       int64 `json:"writes"`
	StoredWrites int64 `json:"storedWrites,omitempty"`
	FailedWrites int64 `json:"failedWrites"`
	// Lag has, by resource, the longest that an object has waited or is still waiting for a write, or for CheckCondition.
	Lag map[string]time.Duration `json:"lag,omitempty"`
	// Answered lists the resources in which such a wait has ended.
	Answered []string `json:"answered,omitempty"`
	// Started means that the operator has led for long enough to have tried its lists and watches.
	Started bool `json:"started,omitempty"`
	// Reading means that one of a sharded resource has succeeded.
	Reading bool `json:"reading,omitempty"`
	// FailingRead is the worst of the lists and watches whose last attempt failed.
	FailingRead *FailingRead `json:"failingRead,omitempty"`
}

// FailingRead is a list or watch that does not succeed.
type FailingRead struct {
	// Resource is written as "deployments.apps".
	Resource string `json:"resource"`
	// Message is the apiserver's.
	Message string `json:"message"`
	// Persistent means that it has gone on for too long to be a mishap.
	Persistent bool `json:"persistent,omitempty"`
}

// Load is a pod's work. For a sharded pod it is that on the resources that are split.
type Load struct {
	Objects         int64   `json:"objects"`
	EventsPerMinute int64   `json:"eventsPerMinute"`
	WritesPerMinute int64   `json:"writesPerMinute"`
	Heaviest        []Share `json:"heaviest,omitempty"`
}

// Share is the part of a Load that one namespace has, or one name or key.
type Share struct {
	IsKey   bool   `json:"isKey,omitempty"`
	Name    string `json:"name"`
	Percent int32  `json:"percent"`
}

// RefusalCause is why the fence refused a write.
type RefusalCause string

// The causes that a handover does not explain.
const (
	RefusedNotOwner RefusalCause = "NotOwner"
	RefusedStandby  RefusalCause = "Standby"
	// RefusedUnlisted is a delete of another shard's object, of a resource that the config does not list.
	RefusedUnlisted RefusalCause = "Unlisted"
	// RefusedNotPrimary is a create under write: Primary, of an object that shard "0" has not made either.
	RefusedNotPrimary RefusalCause = "NotPrimary"
)

// Refusal sums up the refused writes of one resource and cause.
type Refusal struct {
	// Resource is written as "deployments.apps".
	Resource string       `json:"resource"`
	Cause    RefusalCause `json:"cause"`
	Count    int64        `json:"count"`
	// Example is what the operator was told of one write, and Namespace is that of its object.
	Example   string `json:"example"`
	Namespace string `json:"namespace,omitempty"`
}

// LeakProblem puts EgressLeak into words, or returns "".
func (r *Report) LeakProblem() string {
	if r.EgressLeak == "" {
		return ""
	}
	return "the operator has copied its proxy or trust variables into " + r.EgressLeak + ", where they name a port and a file " +
		"that only its own pod has. Set the operator not to pass them on, or remove ctrlmesh.dev/egress from its template"
}

// SilenceProblem words Silent, for a pod whose operator runs.
const SilenceProblem = "the operator runs and has sent nothing through its sidecar. If it calls the apiserver, it goes around " +
	"the mesh, and no rule applies to it: have it use the in-cluster configuration, or set ctrlmesh.dev/redirect: iptables"

// Encode returns the value of ReportAnnotation.
func (r *Report) Encode() string {
	data, _ := json.Marshal(r) // Strings, integers and times of this era always encode.
	return string(data)
}

// DecodeReport reads a Lease's annotations. A sidecar of ProtocolKeys has its report inside its acknowledgement.
func DecodeReport(annotations map[string]string) (report Report) {
	if err := json.Unmarshal([]byte(cmp.Or(annotations[ReportAnnotation], annotations[AckAnnotation], "{}")), &report); err != nil {
		return Report{Problem: "its report cannot be read: " + err.Error()}
	}
	return report
}

package v1alpha1

import (
	"encoding/json"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Release says when a Hold rule lets an owner's writes through.
type Release struct {
	// Concurrent is how many owners may roll at once. It defaults to 1, and a breaker's rules may have 100 together.
	// +optional
	// +kubebuilder:validation:Minimum=1
	// +kubebuilder:validation:Maximum=100
	Concurrent int32 `json:"concurrent,omitempty"`
	// Approval defaults to Automatic. Under Manual, an owner waits for `ctrlmesh hold approve`.
	// +optional
	Approval Approval `json:"approval,omitempty"`
	// Windows are when an owner may begin to roll. None means at any time.
	// +optional
	// +kubebuilder:validation:MaxItems=8
	// +listType=atomic
	Windows []Window `json:"windows,omitempty"`
	// Settle is how long an owner must have been ready, with no matching write, before the next may go. It defaults to 1m.
	// +optional
	// +kubebuilder:validation:Type=string
	// +kubebuilder:validation:MaxLength=32
	// +kubebuilder:validation:XValidation:rule="self.matches('^([0-9]{1,5}([.][0-9]+)?(ms|s|m|h)){1,4}$') && duration(self) > duration('0s')",message="must be a duration above zero, such as 500ms, 30s, 5m or 24h"
	Settle *metav1.Duration `json:"settle,omitempty"`
	// Timeout is how long an owner may roll before the breaker's Working condition turns false. It defaults to 30m, or to twice Settle if that is more.
	// +optional
	// +kubebuilder:validation:Type=string
	// +kubebuilder:validation:MaxLength=32
	// +kubebuilder:validation:XValidation:rule="self.matches('^([0-9]{1,5}([.][0-9]+)?(ms|s|m|h)){1,4}$') && duration(self) > duration('0s')",message="must be a duration above zero, such as 500ms, 30s, 5m or 24h"
	Timeout *metav1.Duration `json:"timeout,omitempty"`
}

// Approval is Automatic or Manual.
// +kubebuilder:validation:Enum=Automatic;Manual
type Approval string

// The kinds of approval.
const (
	ApprovalAutomatic Approval = "Automatic"
	ApprovalManual    Approval = "Manual"
)

// Window is a span of time that comes again and again.
type Window struct {
	// Schedule is when it opens, in cron's five fields, such as "0 2 * * SAT".
	// +kubebuilder:validation:MaxLength=128
	Schedule string `json:"schedule"`
	// Duration is how long it stays open.
	// +kubebuilder:validation:Type=string
	// +kubebuilder:validation:MaxLength=32
	// +kubebuilder:validation:XValidation:rule="self.matches('^([0-9]{1,5}([.][0-9]+)?(ms|s|m|h)){1,4}$') && duration(self) > duration('0s')",message="must be a duration above zero, such as 500ms, 30s, 5m or 24h"
	Duration metav1.Duration `json:"duration"`
	// TimeZone is a name such as Europe/Berlin. It defaults to UTC.
	// +optional
	// +kubebuilder:validation:MaxLength=64
	TimeZone string `json:"timeZone,omitempty"`
}

// ReleaseStatus says how far a Hold rule has come.
type ReleaseStatus struct {
	// Held counts the owners that wait.
	Held int32 `json:"held"`
	// Rolling counts those that have a place.
	Rolling int32 `json:"rolling"`
	// Released counts those that the present waves have let go, the rolling ones too.
	Released int32 `json:"released"`
	// NextWindow is set while no window is open.
	// +optional
	NextWindow *metav1.Time `json:"nextWindow,omitempty"`
	// Waves has one for each revision of the operator that has had writes held.
	// +optional
	// +listType=atomic
	Waves []Wave `json:"waves,omitempty"`
}

// WaveOf returns the ID of a revision's wave, or "".
func (s *ReleaseStatus) WaveOf(revision string) string {
	for _, wave := range s.Waves {
		if wave.Revision == revision {
			return wave.ID
		}
	}
	return ""
}

// Wave is one run of releases. An approval is for one wave.
type Wave struct {
	// ID is random.
	ID string `json:"id"`
	// Revision names the operator's workload and pod template.
	Revision string `json:"revision"`
}

// HoldState is where a held or released owner stands.
type HoldState string

// The states of an owner.
const (
	HoldWouldHold   HoldState = "WouldHold"        // the breaker is in Audit mode
	HoldForApproval HoldState = "AwaitingApproval" // see `ctrlmesh hold approve`
	HoldForWindow   HoldState = "AwaitingWindow"
	HoldForPlace    HoldState = "AwaitingPlace"
	HoldRolling     HoldState = "Rolling"
	HoldStuck       HoldState = "Stuck" // it has been rolling for longer than the timeout
)

// Released reports whether an owner in this state has a place.
func (s HoldState) Released() bool { return s == HoldRolling || s == HoldStuck }

// ReasonReleaseStuck is that of a breaker's Working condition while an owner is stuck.
const ReasonReleaseStuck = "ReleaseStuck"

// Hold is an owner that a Hold rule holds, or has released and waits for.
type Hold struct {
	Rule  string `json:"rule"`
	Owner Owner  `json:"owner"`
	// State is AwaitingApproval, AwaitingWindow, AwaitingPlace, Rolling, Stuck or, in Audit mode, WouldHold.
	State HoldState `json:"state"`
	// Since is when it was first held or, if it rolls, when it was released.
	Since metav1.Time `json:"since"`
	// Write is the last one that was refused, as in "update statefulsets.apps/db".
	// +optional
	Write string `json:"write,omitempty"`
	// Fields are up to 5 that the write would change.
	// +optional
	// +listType=atomic
	Fields []string `json:"fields,omitempty"`
	// Edited means that somebody has edited the owner since it was held. That edit waits with it.
	// +optional
	Edited bool `json:"edited,omitempty"`
	// WaitingFor says why an owner that rolls has not finished.
	// +optional
	WaitingFor string `json:"waitingFor,omitempty"`
}

// Owner names one.
type Owner struct {
	// Kind is written as Cluster.postgresql.cnpg.io. It is empty for the objects that spec.ownerLabel groups.
	// +optional
	Kind string `json:"kind,omitempty"`
	// +optional
	Namespace string `json:"namespace,omitempty"`
	Name      string `json:"name"`
}

const (
	// ApprovalsAnnotation holds Approvals, as JSON, on a CircuitBreaker. `ctrlmesh hold approve` writes it.
	ApprovalsAnnotation = "ctrlmesh.dev/approvals"
	// AllOwners stands for every owner of a wave.
	AllOwners = "*"
)

// Approvals lists, by the ID of a wave, the owners that may go, each as "KIND NAMESPACE/NAME".
//
// +kubebuilder:object:generate=false
type Approvals map[string][]string

// Approvals reads the breaker's. An annotation that cannot be read approves nothing.
func (b *CircuitBreaker) Approvals() (approvals Approvals) {
	if json.Unmarshal([]byte(b.Annotations[ApprovalsAnnotation]), &approvals) != nil {
		return nil
	}
	return approvals
}

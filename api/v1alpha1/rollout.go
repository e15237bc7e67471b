package v1alpha1

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

// Rollout paces a change of the pod template.
//
// +kubebuilder:validation:XValidation:rule="!has(self.checks) || has(self.soak)",message="is required with checks, which need time to see the new revision at work",fieldPath=".soak"
// +kubebuilder:validation:XValidation:rule="!has(self.checks) || !has(self.checks.lag) || !has(self.soak) || duration(self.soak) > duration(self.checks.lag.max)",message="must be longer than checks.lag.max, or that could never be exceeded",fieldPath=".soak"
type Rollout struct {
	// Shards get the new revision, in this order. "*" stands for all that are not named before it, the canary first.
	// An empty list holds every shard.
	// +kubebuilder:validation:MaxItems=65
	// +kubebuilder:validation:items:MaxLength=63
	// +listType=atomic
	Shards []string `json:"shards"`
	// Soak is how long a shard must run well on the new revision before the next one starts. Checks need one.
	// +optional
	// +kubebuilder:validation:Type=string
	// +kubebuilder:validation:MaxLength=32
	// +kubebuilder:validation:XValidation:rule="self.matches('^([0-9]{1,5}([.][0-9]+)?(ms|s|m|h)){1,4}$')",message="must be a duration such as 30s or 2m"
	Soak *metav1.Duration `json:"soak,omitempty"`
	// Paused holds the rollout where it is. Pausing and resuming retries a halted rollout.
	// +optional
	Paused bool `json:"paused,omitempty"`
	// OnFailure says whether a failed revision's template is left, which is the default, or put back. Either way its shard is given back.
	// +optional
	OnFailure FailureAction `json:"onFailure,omitempty"`
	// Checks are what a shard's new leader must meet until its soak is over.
	// +optional
	Checks *RolloutChecks `json:"checks,omitempty"`
}

// FailureAction is Halt (stop where the rollout is) or Undo (put the workload's previous template back).
// +kubebuilder:validation:Enum=Halt;Undo
type FailureAction string

// The values of FailureAction.
const (
	FailureHalt FailureAction = "Halt"
	FailureUndo FailureAction = "Undo"
)

// RolloutChecks judge a revision by its work. It does not go past a shard until each has had a sample.
type RolloutChecks struct {
	// MaxFailedPercent is the share of a new pod's writes that may fail, once 5 have. What the old leader failed at too
	// does not count. Conflicts and NotFound count once a resource has had nothing else for 10 seconds.
	// +optional
	// +kubebuilder:validation:Minimum=0
	// +kubebuilder:validation:Maximum=100
	MaxFailedPercent *int32 `json:"maxFailedPercent,omitempty"`
	// Lag bounds the time from a new object or generation to the leader's next write to it. Name only what the operator always answers.
	// +optional
	Lag *LagCheck `json:"lag,omitempty"`
	// Prometheus needs the manager's flag --prometheus-url.
	// +optional
	// +kubebuilder:validation:MaxItems=8
	// +listType=map
	// +listMapKey=name
	Prometheus []PrometheusCheck `json:"prometheus,omitempty"`
}

// LagCheck bounds the time from a new object or generation to the leader's next write to that object.
type LagCheck struct {
	// +kubebuilder:validation:MinItems=1
	// +kubebuilder:validation:MaxItems=8
	// +kubebuilder:validation:items:MaxLength=253
	// +listType=set
	APIGroups []string `json:"apiGroups"`
	// Resources must be among spec.resources.
	// +kubebuilder:validation:MinItems=1
	// +kubebuilder:validation:MaxItems=32
	// +kubebuilder:validation:items:MaxLength=63
	// +listType=set
	Resources []string `json:"resources"`
	// Max is a duration of up to 10m.
	// +kubebuilder:validation:Type=string
	// +kubebuilder:validation:MaxLength=32
	// +kubebuilder:validation:XValidation:rule="self.matches('^([0-9]{1,5}([.][0-9]+)?(ms|s|m|h)){1,4}$') && duration(self) > duration('0s') && duration(self) <= duration('10m')",message="must be a duration above zero and up to 10m, such as 30s"
	Max metav1.Duration `json:"max"`
	// Condition, such as Ready, must also be True by then. It is for custom resources whose operator writes a status
	// before it has done the work.
	// +optional
	// +kubebuilder:validation:MaxLength=316
	// +kubebuilder:validation:Pattern=`^[A-Za-z0-9][-A-Za-z0-9_./]*$`
	Condition string `json:"condition,omitempty"`
}

// PrometheusCheck bounds the result of a query.
type PrometheusCheck struct {
	// +kubebuilder:validation:MaxLength=63
	// +kubebuilder:validation:Pattern=`^[a-z0-9]([-a-z0-9]*[a-z0-9])?$`
	Name string `json:"name"`
	// Query is PromQL, in which $pods stands for a regular expression that matches the shard's new pods. Of several
	// series, the highest counts.
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=4096
	Query string `json:"query"`
	// Max is a number in quotes, such as "0.1".
	// +kubebuilder:validation:MaxLength=32
	// +kubebuilder:validation:Pattern=`^-?([0-9]+[.]?[0-9]*|[.][0-9]+)([eE][-+]?[0-9]{1,2})?$`
	Max string `json:"max"`
}

// FailureCause is the way in which a revision failed.
type FailureCause string

// The causes.
const (
	CauseRestarted      FailureCause = "Restarted"
	CauseCannotStart    FailureCause = "CannotStart"
	CauseNotReady       FailureCause = "NotReady"
	CauseNoLeader       FailureCause = "NoLeader"
	CauseBreakerTripped FailureCause = "BreakerTripped"
	CauseFailedReads    FailureCause = "FailedReads"
	CauseFailedWrites   FailureCause = "FailedWrites"
	CauseLag            FailureCause = "Lag"
	CausePrometheus     FailureCause = "Prometheus"
)

// RolloutFailure says why a revision was stopped.
type RolloutFailure struct {
	Cause    FailureCause `json:"cause"`
	Revision string       `json:"revision"`
	Shard    string       `json:"shard"`
	// +optional
	Pod string `json:"pod,omitempty"`
	// Subject is the resource, query or breaker's rule that the failure is about.
	// +optional
	Subject string `json:"subject,omitempty"`
	// Value is the figure that exceeded Limit.
	// +optional
	Value string `json:"value,omitempty"`
	// +optional
	Limit   string `json:"limit,omitempty"`
	Message string `json:"message"`
	// Undone means that the workload has left the revision under onFailure: Undo.
	// +optional
	Undone bool `json:"undone,omitempty"`
}

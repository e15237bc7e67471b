package v1alpha1

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

func init() { register(&CircuitBreaker{}, &CircuitBreakerList{}) }

// ResetAnnotation closes a CircuitBreaker and refills its budgets when it gets a value that it has not had lately.
const ResetAnnotation = "ctrlmesh.dev/reset"

// CircuitBreaker limits what an operator may do.
//
// +kubebuilder:object:root=true
// +kubebuilder:subresource:status
// +kubebuilder:resource:shortName=breaker;breakers,categories=ctrlmesh
// +kubebuilder:printcolumn:name="Mode",type=string,JSONPath=`.spec.mode`
// +kubebuilder:printcolumn:name="State",type=string,JSONPath=`.status.state`
// +kubebuilder:printcolumn:name="Pods",type=string,JSONPath=`.status.enforcing`,description="Pods that enforce it, of all selected"
// +kubebuilder:printcolumn:name="Ready",type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].status`
// +kubebuilder:printcolumn:name="Reason",type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].reason`
// +kubebuilder:printcolumn:name="Age",type=date,JSONPath=`.metadata.creationTimestamp`
// +kubebuilder:printcolumn:name="Message",type=string,priority=1,JSONPath=`.status.conditions[?(@.type=="Ready")].message`
type CircuitBreaker struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	Spec CircuitBreakerSpec `json:"spec"`
	// +optional
	Status CircuitBreakerStatus `json:"status,omitzero"`
}

// CircuitBreakerList is a list of CircuitBreakers.
//
// +kubebuilder:object:root=true
type CircuitBreakerList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`
	Items           []CircuitBreaker `json:"items"`
}

// CircuitBreakerSpec says which pods are limited, and how.
type CircuitBreakerSpec struct {
	// Selector picks meshed pods in this namespace. An empty one picks them all.
	Selector metav1.LabelSelector `json:"selector"`
	// +optional
	// +kubebuilder:default=Enforce
	Mode BreakerMode `json:"mode,omitempty"`
	// OwnerLabel is for an operator that sets no owner references. Objects of a namespace that have the same value of this label
	// have the same owner, which is named by that value.
	// +optional
	// +kubebuilder:validation:MaxLength=317
	OwnerLabel string `json:"ownerLabel,omitempty"`
	// Rules apply in order: each that matches, until an Allow or a refusal.
	// +kubebuilder:validation:MinItems=1
	// +kubebuilder:validation:MaxItems=256
	// +listType=map
	// +listMapKey=name
	Rules []BreakerRule `json:"rules"`
}

// BreakerMode is Enforce, or Audit: count and report, but neither refuse nor delay.
// +kubebuilder:validation:Enum=Enforce;Audit
type BreakerMode string

// The modes.
const (
	ModeEnforce BreakerMode = "Enforce"
	ModeAudit   BreakerMode = "Audit"
)

// Action is what a rule does to the requests that it matches.
// +kubebuilder:validation:Enum=Trip;Throttle;Deny;Allow;Hold
type Action string

// The actions.
const (
	ActionTrip     Action = "Trip"     // refuse everything once the budget is spent
	ActionThrottle Action = "Throttle" // delay requests to the rate
	ActionHold     Action = "Hold"     // refuse an owner's writes until it is released
	ActionDeny     Action = "Deny"     // refuse
	ActionAllow    Action = "Allow"    // skip this breaker's later rules
)

// Scope is who shares a budget: all selected pods, each pod alone, or a pod's requests for one object.
// +kubebuilder:validation:Enum=Operator;Pod;Object
type Scope string

// The scopes.
const (
	ScopeOperator Scope = "Operator"
	ScopePod      Scope = "Pod"
	ScopeObject   Scope = "Object"
)

// BreakerRule is one limit.
//
// +kubebuilder:validation:XValidation:rule="!(self.action in ['Trip', 'Throttle']) || has(self.rate)",message="is required for Trip and Throttle",fieldPath=".rate"
// +kubebuilder:validation:XValidation:rule="self.action in ['Trip', 'Throttle'] || !has(self.rate)",message="Allow, Deny and Hold take no rate: remove it, or use Trip or Throttle",fieldPath=".rate"
// +kubebuilder:validation:XValidation:rule="self.action in ['Trip', 'Throttle'] || !has(self.scope)",message="Allow, Deny and Hold take no scope",fieldPath=".scope"
// +kubebuilder:validation:XValidation:rule="self.action == 'Hold' || !has(self.release)",message="is only for Hold",fieldPath=".release"
// +kubebuilder:validation:XValidation:rule="self.action == 'Trip' || !has(self.recoverAfter)",message="is only for Trip",fieldPath=".recoverAfter"
type BreakerRule struct {
	// +kubebuilder:validation:MaxLength=63
	// +kubebuilder:validation:Pattern=`^[a-z0-9]([-a-z0-9]*[a-z0-9])?$`
	Name string `json:"name"`
	// +optional
	Match  Match  `json:"match,omitzero"`
	Action Action `json:"action"`
	// +optional
	Rate *Rate `json:"rate,omitempty"`
	// Scope defaults to Operator for Trip, and to Pod for Throttle. Object gives each object a budget of its own.
	// +optional
	Scope Scope `json:"scope,omitempty"`
	// RecoverAfter closes an open rule after this long. Without it, the rule stays open until it is reset.
	// +optional
	// +kubebuilder:validation:Type=string
	// +kubebuilder:validation:MaxLength=32
	// +kubebuilder:validation:XValidation:rule="self.matches('^([0-9]{1,5}([.][0-9]+)?(ms|s|m|h)){1,4}$') && duration(self) > duration('0s')",message="must be a duration above zero, such as 500ms, 30s, 5m or 24h"
	RecoverAfter *metav1.Duration `json:"recoverAfter,omitempty"`
	// Release says when a Hold lets an owner go. Without it, owners go one at a time, at any hour and with no approval.
	// +optional
	Release *Release `json:"release,omitempty"`
}

// Rate is a budget that holds Burst requests and regains Requests of them, evenly, in each Interval.
type Rate struct {
	// +kubebuilder:validation:Minimum=1
	// +kubebuilder:validation:Maximum=1000000
	Requests int32 `json:"requests"`
	// +kubebuilder:validation:Type=string
	// +kubebuilder:validation:MaxLength=32
	// +kubebuilder:validation:XValidation:rule="self.matches('^([0-9]{1,5}([.][0-9]+)?(ms|s|m|h)){1,4}$') && duration(self) > duration('0s')",message="must be a duration above zero, such as 500ms, 30s, 5m or 24h"
	Interval metav1.Duration `json:"interval"`
	// Burst defaults to Requests.
	// +optional
	// +kubebuilder:validation:Minimum=1
	// +kubebuilder:validation:Maximum=1000000
	Burst int32 `json:"burst,omitempty"`
}

// RuleState is where a breaker's rule or a fault stands.
type RuleState string

// The rule states.
const (
	StateClosed    RuleState = "Closed"    // a Trip rule that lets requests through
	StateOpen      RuleState = "Open"      // a Trip rule that refuses them
	StateWouldOpen RuleState = "WouldOpen" // the same in Audit mode
	StateHolding   RuleState = "Holding"   // a Hold rule with owners that are held or rolling
	StateWouldHold RuleState = "WouldHold" // the same in Audit mode
	StateActive    RuleState = "Active"    // any other rule, and a fault that is running
	StateExpired   RuleState = "Expired"   // a fault whose time is over
)

// ReasonNoTraffic is that of a Ready condition while an operator that could go around its sidecar has sent nothing through it.
const ReasonNoTraffic = "NoTraffic"

// Enforcement says how far rules have reached the pods.
type Enforcement struct {
	// +optional
	ObservedGeneration int64 `json:"observedGeneration,omitempty"`
	// +optional
	// +listType=map
	// +listMapKey=type
	Conditions []metav1.Condition `json:"conditions,omitempty"`
	// Enforcing counts the selected pods that have the current rules, as in "2/3".
	// +optional
	Enforcing string `json:"enforcing,omitempty"`
}

// CircuitBreakerStatus is what the manager last saw.
type CircuitBreakerStatus struct {
	Enforcement `json:",inline"`
	// State is Open, WouldOpen, Holding or WouldHold if any rule is, and otherwise Closed.
	// +optional
	State RuleState `json:"state,omitempty"`
	// ObservedReset is the value of the annotation ctrlmesh.dev/reset that this status reflects.
	// +optional
	ObservedReset string `json:"observedReset,omitempty"`
	// +optional
	// +listType=atomic
	Rules []BreakerRuleStatus `json:"rules,omitempty"`
	// Spent lists the last 50 requests that a Trip rule let through, oldest first. A reset does not clear it.
	// +optional
	// +listType=atomic
	Spent []SpentRequest `json:"spent,omitempty"`
	// Holds lists up to 200 owners that are rolling, and after them up to 50 that are held. `ctrlmesh hold list` shows all.
	// +optional
	// +listType=atomic
	Holds []Hold `json:"holds,omitempty"`
}

// SpentRequest is a request that spent a Trip rule's budget.
type SpentRequest struct {
	Time metav1.MicroTime `json:"time"`
	Rule string           `json:"rule"`
	Pod  string           `json:"pod"`
	Verb string           `json:"verb"`
	// Resource is written as deployments.apps. For an outbound call it is the host.
	Resource string `json:"resource"`
	// +optional
	Namespace string `json:"namespace,omitempty"`
	// +optional
	Name string `json:"name,omitempty"`
	// Result is OK, or the answer's HTTP status in words. It is empty until the pod has reported it.
	// +optional
	Result string `json:"result,omitempty"`
}

// BreakerRuleStatus describes one rule. Its counts are sums over the pods that run now, up to 10 seconds old. In Audit
// mode they say what would have happened.
type BreakerRuleStatus struct {
	Name  string    `json:"name"`
	State RuleState `json:"state"`
	// +optional
	OpenedAt *metav1.Time `json:"openedAt,omitempty"`
	// OpenedBy is the pod whose request opened the rule.
	// +optional
	OpenedBy string `json:"openedBy,omitempty"`
	// +optional
	RecoversAt *metav1.Time `json:"recoversAt,omitempty"`
	// +optional
	Matched int64 `json:"matched,omitempty"`
	// +optional
	Delayed int64 `json:"delayed,omitempty"`
	// +optional
	Refused int64 `json:"refused,omitempty"`
	// LastRefused are the objects of the latest refused requests, up to 5 and oldest first.
	// +optional
	// +listType=atomic
	LastRefused []RefusedRequest `json:"lastRefused,omitempty"`
	// Release is set for a Hold rule.
	// +optional
	Release *ReleaseStatus `json:"release,omitempty"`
}

// RefusedRequest is a request that a rule has refused.
type RefusedRequest struct {
	Time metav1.Time `json:"time"`
	Verb string      `json:"verb"`
	// Resource is written as deployments.apps. For an outbound call it is the host.
	Resource string `json:"resource"`
	// +optional
	Namespace string `json:"namespace,omitempty"`
	// +optional
	Name string `json:"name,omitempty"`
}

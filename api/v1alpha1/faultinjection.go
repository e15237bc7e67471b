package v1alpha1

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

func init() { register(&FaultInjection{}, &FaultInjectionList{}) }

// FaultInjection makes some of an operator's calls go wrong, for a time.
//
// +kubebuilder:object:root=true
// +kubebuilder:subresource:status
// +kubebuilder:resource:shortName=fault;faults,categories=ctrlmesh
// +kubebuilder:printcolumn:name="State",type=string,JSONPath=`.status.state`
// +kubebuilder:printcolumn:name="Ends",type=string,JSONPath=`.status.endsAt`
// +kubebuilder:printcolumn:name="Pods",type=string,JSONPath=`.status.enforcing`,description="Pods that enforce it, of all selected"
// +kubebuilder:printcolumn:name="Ready",type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].status`
// +kubebuilder:printcolumn:name="Reason",type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].reason`
// +kubebuilder:printcolumn:name="Age",type=date,JSONPath=`.metadata.creationTimestamp`
// +kubebuilder:printcolumn:name="Message",type=string,priority=1,JSONPath=`.status.conditions[?(@.type=="Ready")].message`
type FaultInjection struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	Spec FaultInjectionSpec `json:"spec"`
	// +optional
	Status FaultInjectionStatus `json:"status,omitzero"`
}

// FaultInjectionList is a list of FaultInjections.
//
// +kubebuilder:object:root=true
type FaultInjectionList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`
	Items           []FaultInjection `json:"items"`
}

// FaultInjectionSpec says which pods get which faults, and for how long.
type FaultInjectionSpec struct {
	// Selector picks meshed pods in this namespace. An empty one picks them all.
	Selector metav1.LabelSelector `json:"selector"`
	// Duration counts from the object's creation. The proxies end the faults by themselves.
	// +kubebuilder:validation:Type=string
	// +kubebuilder:validation:MaxLength=32
	// +kubebuilder:validation:XValidation:rule="self.matches('^([0-9]{1,5}([.][0-9]+)?(ms|s|m|h)){1,4}$') && duration(self) > duration('0s')",message="must be a duration above zero, such as 500ms, 30s, 5m or 24h"
	Duration metav1.Duration `json:"duration"`
	// Faults apply in order, each by its own chance, until one aborts the request.
	// +kubebuilder:validation:MinItems=1
	// +kubebuilder:validation:MaxItems=256
	// +listType=map
	// +listMapKey=name
	Faults []Fault `json:"faults"`
}

// Fault is one effect on a share of some requests.
//
// +kubebuilder:validation:XValidation:rule="(has(self.abort) ? 1 : 0) + (has(self.delay) ? 1 : 0) + (has(self.dropResponse) && self.dropResponse ? 1 : 0) + (has(self.watch) ? 1 : 0) == 1",message="needs exactly one effect: abort, delay, dropResponse or watch"
type Fault struct {
	// +kubebuilder:validation:MaxLength=63
	// +kubebuilder:validation:Pattern=`^[a-z0-9]([-a-z0-9]*[a-z0-9])?$`
	Name string `json:"name"`
	// +optional
	Match Match `json:"match,omitzero"`
	// Percent is the chance that a matching request is hit. 0 means never.
	// +kubebuilder:validation:Minimum=0
	// +kubebuilder:validation:Maximum=100
	Percent int32 `json:"percent"`
	// Abort answers with an error. The request is not sent.
	// +optional
	Abort *Abort `json:"abort,omitempty"`
	// Delay holds the request before it is sent.
	// +optional
	// +kubebuilder:validation:Type=string
	// +kubebuilder:validation:MaxLength=32
	// +kubebuilder:validation:XValidation:rule="self.matches('^([0-9]{1,5}([.][0-9]+)?(ms|s|m|h)){1,4}$') && duration(self) > duration('0s')",message="must be a duration above zero, such as 500ms, 30s, 5m or 24h"
	Delay *metav1.Duration `json:"delay,omitempty"`
	// DropResponse sends the request and loses its answer.
	// +optional
	DropResponse bool `json:"dropResponse,omitempty"`
	// Watch disturbs watches, also those that are already open.
	// +optional
	Watch *WatchFault `json:"watch,omitempty"`
}

// Abort is an error answer.
type Abort struct {
	// +kubebuilder:validation:Minimum=400
	// +kubebuilder:validation:Maximum=599
	HTTPStatus int32 `json:"httpStatus"`
}

// WatchFault is an effect on a watch.
//
// +kubebuilder:validation:XValidation:rule="has(self.lag) != has(self.expireAfter)",message="needs exactly one of lag and expireAfter"
type WatchFault struct {
	// Lag delivers each event this much later.
	// +optional
	// +kubebuilder:validation:Type=string
	// +kubebuilder:validation:MaxLength=32
	// +kubebuilder:validation:XValidation:rule="self.matches('^([0-9]{1,5}([.][0-9]+)?(ms|s|m|h)){1,4}$') && duration(self) > duration('0s')",message="must be a duration above zero, such as 500ms, 30s, 5m or 24h"
	Lag *metav1.Duration `json:"lag,omitempty"`
	// ExpireAfter ends the watch after this long with a 410 event, so that the client must list again.
	// +optional
	// +kubebuilder:validation:Type=string
	// +kubebuilder:validation:MaxLength=32
	// +kubebuilder:validation:XValidation:rule="self.matches('^([0-9]{1,5}([.][0-9]+)?(ms|s|m|h)){1,4}$') && duration(self) > duration('0s')",message="must be a duration above zero, such as 500ms, 30s, 5m or 24h"
	ExpireAfter *metav1.Duration `json:"expireAfter,omitempty"`
}

// FaultInjectionStatus is what the manager last saw.
type FaultInjectionStatus struct {
	Enforcement `json:",inline"`
	// State is Active or Expired.
	// +optional
	State RuleState `json:"state,omitempty"`
	// +optional
	EndsAt *metav1.Time `json:"endsAt,omitempty"`
	// +optional
	// +listType=atomic
	Faults []FaultStatus `json:"faults,omitempty"`
}

// FaultStatus describes one fault. Its counts are sums over the pods that run now, up to 10 seconds old.
type FaultStatus struct {
	Name  string    `json:"name"`
	State RuleState `json:"state"`
	// +optional
	Matched int64 `json:"matched,omitempty"`
	// +optional
	Injected int64 `json:"injected,omitempty"`
}

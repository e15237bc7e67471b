package v1alpha1

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

func init() { register(&CacheFilter{}, &CacheFilterList{}) }

// CacheFilter keeps what an operator never uses out of its lists and watches. A pod has the filters that selected it
// when it was created.
//
// +kubebuilder:object:root=true
// +kubebuilder:subresource:status
// +kubebuilder:resource:categories=ctrlmesh
// +kubebuilder:printcolumn:name="Pods",type=string,JSONPath=`.status.enforcing`,description="Pods that have it, of all selected"
// +kubebuilder:printcolumn:name="Ready",type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].status`
// +kubebuilder:printcolumn:name="Reason",type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].reason`
// +kubebuilder:printcolumn:name="Age",type=date,JSONPath=`.metadata.creationTimestamp`
type CacheFilter struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	Spec CacheFilterSpec `json:"spec"`
	// +optional
	Status CacheFilterStatus `json:"status,omitzero"`
}

// CacheFilterList is a list of CacheFilters.
//
// +kubebuilder:object:root=true
type CacheFilterList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`
	Items           []CacheFilter `json:"items"`
}

// CacheFilterSpec says which pods are filtered, and how.
type CacheFilterSpec struct {
	// Selector picks meshed pods in this namespace. An empty one picks them all.
	Selector metav1.LabelSelector `json:"selector"`
	// Every rule that names a resource applies to it.
	// +kubebuilder:validation:MinItems=1
	// +kubebuilder:validation:MaxItems=32
	// +listType=atomic
	Rules []CacheFilterRule `json:"rules"`
}

// CacheFilterRule filters some resources.
//
// +kubebuilder:validation:XValidation:rule="has(self.fieldSelector) || has(self.labelSelector) || (has(self.stripManagedFields) && self.stripManagedFields)",message="needs one of fieldSelector, labelSelector and stripManagedFields"
type CacheFilterRule struct {
	// APIGroups are group names without a version; "" is the core group. * stands for all, in a rule without a selector.
	// +kubebuilder:validation:MinItems=1
	// +kubebuilder:validation:MaxItems=8
	// +kubebuilder:validation:items:MaxLength=253
	// +listType=set
	APIGroups []string `json:"apiGroups"`
	// Resources are plural names. * stands for all, in a rule without a selector.
	// +kubebuilder:validation:MinItems=1
	// +kubebuilder:validation:MaxItems=32
	// +kubebuilder:validation:items:MaxLength=63
	// +listType=set
	Resources []string `json:"resources"`
	// FieldSelector says which objects the operator still sees, as in kubectl's --field-selector.
	// +optional
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=1024
	FieldSelector string `json:"fieldSelector,omitempty"`
	// LabelSelector says the same by labels, as in kubectl's --selector.
	// +optional
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=1024
	LabelSelector string `json:"labelSelector,omitempty"`
	// StripManagedFields takes metadata.managedFields out of each object that nobody has written by server-side apply.
	// +optional
	StripManagedFields bool `json:"stripManagedFields,omitempty"`
}

// ReasonHidesOwnObjects is that of a filter's Ready condition once it has hidden an object that the operator creates.
const ReasonHidesOwnObjects = "HidesOwnObjects"

// CacheFilterStatus is what the manager last saw.
type CacheFilterStatus struct {
	Enforcement `json:",inline"`
}

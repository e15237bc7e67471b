// Package v1 is the API of the Widget operator.
//
// +kubebuilder:object:generate=true
// +groupName=example.com
package v1

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// Group is the API group of the CRD as shipped.
const Group = "example.com"

// AddToScheme registers Widgets under a group, so that independent installations can share a cluster.
func AddToScheme(scheme *runtime.Scheme, group string) {
	version := schema.GroupVersion{Group: group, Version: "v1"}
	scheme.AddKnownTypes(version, &Widget{}, &WidgetList{})
	metav1.AddToGroupVersion(scheme, version)
}

// Widget asks for a Deployment of the same name.
//
// +kubebuilder:object:root=true
// +kubebuilder:subresource:status
// +kubebuilder:printcolumn:name=Replicas,type=integer,JSONPath=`.spec.replicas`
// +kubebuilder:printcolumn:name=Reconciled-By,type=string,JSONPath=`.status.reconciledBy`
// +kubebuilder:printcolumn:name=Version,type=string,JSONPath=`.status.operatorVersion`
type Widget struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	Spec WidgetSpec `json:"spec"`
	// +optional
	Status WidgetStatus `json:"status,omitzero"`
}

// WidgetSpec is the wanted state.
type WidgetSpec struct {
	// +kubebuilder:validation:Minimum=0
	Replicas int32 `json:"replicas"`
	// Message becomes an annotation of the Deployment.
	Message string `json:"message,omitempty"`
}

// WidgetStatus says who last reconciled the Widget.
type WidgetStatus struct {
	ObservedGeneration int64  `json:"observedGeneration,omitempty"`
	ReconciledBy       string `json:"reconciledBy,omitempty"`
	OperatorVersion    string `json:"operatorVersion,omitempty"`
}

// WidgetList is a list of Widgets.
//
// +kubebuilder:object:root=true
type WidgetList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`
	Items           []Widget `json:"items"`
}

// Package v1alpha1 holds ControllerMesh's custom resources.
//
// +kubebuilder:object:generate=true
// +groupName=ctrlmesh.dev
package v1alpha1

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// GroupVersion names this API.
var GroupVersion = schema.GroupVersion{Group: "ctrlmesh.dev", Version: "v1alpha1"}

var schemeBuilder runtime.SchemeBuilder

// AddToScheme registers the custom resources.
func AddToScheme(s *runtime.Scheme) error {
	metav1.AddToGroupVersion(s, GroupVersion)
	return schemeBuilder.AddToScheme(s)
}

func register(types ...runtime.Object) {
	schemeBuilder.Register(func(s *runtime.Scheme) error {
		s.AddKnownTypes(GroupVersion, types...)
		return nil
	})
}

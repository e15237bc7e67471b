package v1alpha1

// Serving sets pods aside that see every object, never lead, and answer the operator's webhooks for all shards.
type Serving struct {
	// Pods defaults to 1 if there are ports, and otherwise to 0. Write 0 if the answers need no cache, and 2 to ride out the loss of one.
	// +optional
	// +kubebuilder:validation:Minimum=0
	// +kubebuilder:validation:Maximum=16
	Pods *int32 `json:"pods,omitempty"`
	// Ports are the container ports whose connections go to a serving pod. They default to those that a webhook configuration,
	// an APIService or a CRD's conversion reaches through a Service.
	// +optional
	// +kubebuilder:validation:MaxItems=16
	// +kubebuilder:validation:items:Minimum=1
	// +kubebuilder:validation:items:Maximum=65535
	// +listType=set
	Ports []int32 `json:"ports,omitempty"`
}

// ServingStatus describes the serving pods in force. They are also listed as the shard "serving".
type ServingStatus struct {
	// +optional
	// +listType=atomic
	Ports []int32 `json:"ports,omitempty"`
	// Ready are the pods that connections go to.
	// +optional
	// +listType=atomic
	Ready []string `json:"ready,omitempty"`
}

package v1alpha1

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

// Match selects requests: those that fit any entry of Resources or HTTP. With no entry at all it selects every request for an
// API resource. Effects, Unprompted and Owners each narrow that.
type Match struct {
	// Resources select calls to the apiserver.
	// +optional
	// +kubebuilder:validation:MaxItems=16
	// +listType=atomic
	Resources []ResourceMatch `json:"resources,omitempty"`
	// HTTP selects outbound calls. The pod needs ctrlmesh.dev/egress: "true".
	// +optional
	// +kubebuilder:validation:MaxItems=16
	// +listType=atomic
	HTTP []HTTPMatch `json:"http,omitempty"`
	// Effects selects only writes that have one of these.
	// +optional
	// +kubebuilder:validation:MaxItems=3
	// +listType=set
	Effects []Effect `json:"effects,omitempty"`
	// Unprompted selects only writes that answer no edit or deletion of their object's owner.
	// +optional
	Unprompted bool `json:"unprompted,omitempty"`
	// Owners selects only requests for objects whose owner fits one of these.
	// +optional
	// +kubebuilder:validation:MaxItems=16
	// +listType=atomic
	Owners []OwnerMatch `json:"owners,omitempty"`
}

// Effect is what a write does beyond its own object: Restart, ScaleDown or DeleteData.
// +kubebuilder:validation:Enum=Restart;ScaleDown;DeleteData
type Effect string

// OwnerMatch selects owners. An object's owner is the top of its chain of owner references, or itself. A list that is omitted
// or empty means any.
type OwnerMatch struct {
	// Kinds are written as Cluster, or with their group as Cluster.postgresql.cnpg.io.
	// +optional
	// +kubebuilder:validation:MaxItems=16
	// +kubebuilder:validation:items:MaxLength=317
	// +listType=atomic
	Kinds []string `json:"kinds,omitempty"`
	// Names are owners' names, in which * stands for any run of characters.
	// +optional
	// +kubebuilder:validation:MaxItems=256
	// +kubebuilder:validation:items:MinLength=1
	// +kubebuilder:validation:items:MaxLength=253
	// +listType=atomic
	Names []string `json:"names,omitempty"`
	// Selector is matched against the owner's labels.
	// +optional
	Selector *metav1.LabelSelector `json:"selector,omitempty"`
}

// Verb is a verb as RBAC names it, or * for all.
// +kubebuilder:validation:Enum=get;list;watch;create;update;patch;delete;deletecollection;"*"
type Verb string

// ResourceMatch selects calls to the apiserver. A list that is omitted or empty means any.
type ResourceMatch struct {
	// APIGroups are group names without a version; "" is the core group.
	// +optional
	// +kubebuilder:validation:MaxItems=32
	// +kubebuilder:validation:items:MaxLength=253
	// +listType=atomic
	APIGroups []string `json:"apiGroups,omitempty"`
	// Resources are plural names as in RBAC: pods, pods/eviction, pods/*, */scale or *.
	// +optional
	// +kubebuilder:validation:MaxItems=64
	// +kubebuilder:validation:items:MaxLength=127
	// +listType=atomic
	Resources []string `json:"resources,omitempty"`
	// Verbs are as in RBAC, but delete also covers evictions and deletecollection.
	// +optional
	// +kubebuilder:validation:MaxItems=9
	// +listType=atomic
	Verbs []Verb `json:"verbs,omitempty"`
	// +optional
	// +kubebuilder:validation:MaxItems=256
	// +listType=atomic
	Namespaces []NamespacePattern `json:"namespaces,omitempty"`
	// Names are objects' names, in which * stands for any run of characters.
	// +optional
	// +kubebuilder:validation:MaxItems=256
	// +kubebuilder:validation:items:MinLength=1
	// +kubebuilder:validation:items:MaxLength=253
	// +listType=atomic
	Names []string `json:"names,omitempty"`
	// ObjectSelector is matched against the labels of the stored object, or for a create those in the body. It matches
	// no list or watch.
	// +optional
	ObjectSelector *metav1.LabelSelector `json:"objectSelector,omitempty"`
}

// HTTPMatch selects outbound calls.
type HTTPMatch struct {
	// URL is http or https, a host, and optionally a port and a path. In host and path, * stands for any run of
	// characters. With no path and no methods, an HTTPS rule sees connections rather than requests.
	// +kubebuilder:validation:MaxLength=2048
	URL string `json:"url"`
	// Methods are HTTP methods; none means any.
	// +optional
	// +kubebuilder:validation:MaxItems=16
	// +kubebuilder:validation:items:MaxLength=32
	// +listType=atomic
	Methods []string `json:"methods,omitempty"`
}

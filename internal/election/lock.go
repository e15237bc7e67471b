// Package election describes leader-election locks, and reads their records as each client library writes them.
package election

import "k8s.io/apimachinery/pkg/runtime/schema"

// Kind is the kind of object that an operator elects its leader with.
type Kind string

// The kinds of lock.
const (
	Lease     Kind = "Lease"
	ConfigMap Kind = "ConfigMap"
	None      Kind = "None"
)

// Resource returns the API resource of a Lease or a ConfigMap.
func (k Kind) Resource() schema.GroupVersionResource {
	if k == ConfigMap {
		return schema.GroupVersionResource{Version: "v1", Resource: "configmaps"}
	}
	return schema.GroupVersionResource{Group: "coordination.k8s.io", Version: "v1", Resource: "leases"}
}

// Lock names a lock.
type Lock struct {
	Kind      Kind   `json:"kind"`
	Namespace string `json:"namespace,omitempty"`
	Name      string `json:"name,omitempty"`
}

func (l Lock) String() string { return string(l.Kind) + " " + l.Namespace + "/" + l.Name }

package ledger

import (
	"maps"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/labels"
)

// Redirect tells the webhook which serving ports to redirect in a config's new pods.
type Redirect struct {
	Ports []int32 `json:"ports"`
	// Since is when the manager first read Ports back from the ledger. A pod created after it has had its chance to get them.
	Since time.Time `json:"since,omitzero"`
}

// Serving tells a config's sidecars which connections to pass on, and where to.
type Serving struct {
	Ports []int32 `json:"ports,omitempty"`
	// Pods are the serving pods whose containers are ready.
	Pods []ServingPod `json:"pods,omitempty"`
}

// ServingPod is where connections can go.
type ServingPod struct {
	UID string `json:"uid"`
	// Address is that of its sidecar's relay port, or "" if it has none.
	Address string `json:"address,omitempty"`
	// Fallback marks a pod that is on trial or on its way out. It gets a connection only if no other takes it.
	Fallback bool `json:"fallback,omitempty"`
}

// RelayReport says whether a sidecar can reach a serving pod.
type RelayReport struct {
	Reached bool `json:"reached,omitempty"`
	// Failure is that of a ready serving pod which it cannot reach.
	Failure string `json:"failure,omitempty"`
}

// ServingPorts returns the ports that a new pod must have redirected to its sidecar.
func (l *Ledger) ServingPorts(pod labels.Set) []int32 {
	for _, name := range slices.Sorted(maps.Keys(l.Configs)) {
		config := l.Configs[name]
		selector, err := labels.Parse(config.Selector)
		if err == nil && selector.Matches(pod) {
			return config.Redirect.Ports
		}
	}
	return nil
}

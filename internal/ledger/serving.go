package ledger

import (
	"maps"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/labels"
)

// Serving tells a config's sidecars which connections to pass on, and where to.
type Serving struct {
	Ports []int32 `json:"ports,omitempty"`
	// Since is when Ports last changed. A pod created after it has had its chance to get them from the webhook.
	Since time.Time `json:"since"`
	// Ending means that the config is being switched off, so that new pods get no ports.
	Ending bool `json:"ending,omitempty"`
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
		if err == nil && config.Serving != nil && !config.Serving.Ending && selector.Matches(pod) {
			return config.Serving.Ports
		}
	}
	return nil
}

package rules

import (
	"fmt"

	"k8s.io/apimachinery/pkg/labels"
)

// Match selects the requests that fit any entry of Resources or HTTP. Its other fields narrow that.
type Match struct {
	Resources []ResourceMatch `json:"resources,omitempty"`
	HTTP      []HTTPMatch     `json:"http,omitempty"`

	Effects    []Effect     `json:"effects,omitempty"`
	Unprompted bool         `json:"unprompted,omitempty"`
	Owners     []OwnerMatch `json:"owners,omitempty"`
	// OwnerLabel is the breaker's.
	OwnerLabel string `json:"ownerLabel,omitempty"`
}

// Narrowed reports whether the match asks what a request does, or for whom.
func (m *Match) Narrowed() bool { return len(m.Effects) > 0 || m.Unprompted || len(m.Owners) > 0 }

// ResourceMatch selects calls to the apiserver. Every value is a glob, and an empty list means any.
type ResourceMatch struct {
	Groups     []string `json:"groups,omitempty"`
	Resources  []string `json:"resources,omitempty"`
	Verbs      []string `json:"verbs,omitempty"`
	Namespaces []string `json:"namespaces,omitempty"`
	Names      []string `json:"names,omitempty"`
	// ObjectSelector is a label selector, or "".
	ObjectSelector string `json:"objectSelector,omitempty"`
	// ClusterScoped means that the cluster has all of the resources and none is namespaced, so that deleting a
	// Namespace deletes none of their objects.
	ClusterScoped bool `json:"clusterScoped,omitempty"`
}

// HTTPMatch selects outbound calls. ParseURLPattern reads its URL.
type HTTPMatch struct {
	URL     string   `json:"url"`
	Methods []string `json:"methods,omitempty"`
}

// OwnerMatch selects owners. Names are globs, and an empty list means any.
type OwnerMatch struct {
	// Kinds are written as Cluster, or with their group as Cluster.postgresql.cnpg.io.
	Kinds []string `json:"kinds,omitempty"`
	Names []string `json:"names,omitempty"`
	// Selector is a label selector, or "".
	Selector string `json:"selector,omitempty"`
}

func (m *Match) check() error {
	for _, entry := range m.Resources {
		if _, err := labels.Parse(entry.ObjectSelector); err != nil {
			return fmt.Errorf("its objectSelector: %w", err)
		}
	}
	for _, entry := range m.Owners {
		if _, err := labels.Parse(entry.Selector); err != nil {
			return fmt.Errorf("its owners' selector: %w", err)
		}
	}
	for _, entry := range m.HTTP {
		if _, err := ParseURLPattern(entry.URL); err != nil {
			return fmt.Errorf("the URL %q %w", entry.URL, err)
		}
	}
	return nil
}

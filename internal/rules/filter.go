package rules

import (
	"encoding/json"
	"fmt"
	"strings"
)

const (
	// FiltersEnv is the sidecar's variable that holds its pod's Filters. Being part of the pod's spec, it never changes.
	FiltersEnv = "CTRLMESH_CACHE_FILTERS"
	// MaxFilterBytes is what a namespace's filters may take when encoded, well within Linux's limit for a variable.
	MaxFilterBytes = 64 << 10
)

// Filters are the rules of CacheFilters, by name.
type Filters map[string][]FilterRule

// FilterRule is the stored form of the API's CacheFilterRule.
type FilterRule struct {
	APIGroups          []string `json:"apiGroups"`
	Resources          []string `json:"resources"`
	FieldSelector      string   `json:"fieldSelector,omitempty"`
	LabelSelector      string   `json:"labelSelector,omitempty"`
	StripManagedFields bool     `json:"stripManagedFields,omitempty"`
}

// Encode returns the value of FiltersEnv.
func (f Filters) Encode() string {
	data, _ := json.Marshal(f) // Strings and booleans always encode.
	return AsVariable(string(data))
}

// AsVariable rewrites JSON so that the kubelet finds no $(NAME) to expand in it.
func AsVariable(jsonText string) string { return strings.ReplaceAll(jsonText, "$", `\u0024`) }

// DecodeFilters reads the value of FiltersEnv, which may be empty.
func DecodeFilters(text string) (filters Filters, err error) {
	if text == "" {
		return nil, nil
	}
	if err := json.Unmarshal([]byte(text), &filters); err != nil {
		return nil, fmt.Errorf("read %s: %w", FiltersEnv, err)
	}
	return filters, nil
}

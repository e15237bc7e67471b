package rules

import (
	"encoding/json"
	"slices"
	"time"
)

const (
	// SpentAnnotation is on a breaker's Lease, and lists the latest requests that spent a shared Trip budget. It is apart
	// from BudgetsAnnotation, which a proxy of release 50b6d0e rewrites with only the fields that it knows.
	SpentAnnotation = "ctrlmesh.dev/spent"
	// MaxSpent is the length of such a list.
	MaxSpent = 50
)

// Spend is a request that a Trip rule let through. It is the stored form of the API's SpentRequest.
type Spend struct {
	Time      time.Time `json:"time"`
	Rule      string    `json:"rule"`
	Pod       string    `json:"pod"`
	Verb      string    `json:"verb"`
	Resource  string    `json:"resource"`
	Namespace string    `json:"namespace,omitempty"`
	Name      string    `json:"name,omitempty"`
}

// LatestSpent returns the last MaxSpent distinct requests of some lists, oldest first.
func LatestSpent(lists ...[]Spend) []Spend {
	var all []Spend
	seen := map[Spend]bool{}
	for _, spend := range slices.Concat(lists...) {
		if spend.Time = spend.Time.Truncate(time.Microsecond).UTC(); !seen[spend] {
			all, seen[spend] = append(all, spend), true
		}
	}
	slices.SortStableFunc(all, func(a, b Spend) int { return a.Time.Compare(b.Time) })
	return all[max(0, len(all)-MaxSpent):]
}

// DecodeSpent reads a Lease's annotations. A damaged list is an empty one, since no decision rests on it.
func DecodeSpent(annotations map[string]string) (spent []Spend) {
	if json.Unmarshal([]byte(annotations[SpentAnnotation]), &spent) != nil {
		return nil
	}
	return spent
}

// AppendSpent adds to the list in a Lease's annotations.
func AppendSpent(annotations map[string]string, more []Spend) error {
	data, err := json.Marshal(LatestSpent(DecodeSpent(annotations), more))
	annotations[SpentAnnotation] = string(data)
	return err
}

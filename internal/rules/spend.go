package rules

import (
	"cmp"
	"encoding/json"
	"slices"
	"time"
)

const (
	// SpentAnnotation is on a breaker's Lease, and lists the latest requests that spent a shared Trip budget.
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
	// Result is the answer's status in words. Only the pod's own report has it, since the Lease is written before the request is sent.
	Result string `json:"result,omitempty"`
}

// Refunded is the Result of a request that the fence refused after it had spent, as can happen in a handover.
const Refunded = "Refused by the fence, and refunded"

// LatestSpent returns the last MaxSpent distinct requests of some lists, oldest first, each with its result if any list has it.
func LatestSpent(lists ...[]Spend) []Spend {
	var all []Spend
	index := map[Spend]int{}
	for _, spend := range slices.Concat(lists...) {
		result := spend.Result
		spend.Time, spend.Result = spend.Time.Truncate(time.Microsecond).UTC(), ""
		if _, seen := index[spend]; !seen {
			index[spend], all = len(all), append(all, spend)
		}
		all[index[spend]].Result = cmp.Or(result, all[index[spend]].Result)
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

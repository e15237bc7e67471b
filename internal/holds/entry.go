package holds

import (
	"cmp"
	"time"
)

const (
	// Path is where a sidecar's local port lists its entries, as JSON.
	Path = "/holds"
	// MaxEntries is how many held owners a sidecar remembers. It refuses the writes of any further ones all the same.
	MaxEntries = 10_000
	// MaxReported is how many of them a sidecar's report and a breaker's status have.
	MaxReported = 50
)

// Entry is an owner whose write a sidecar has refused or, in Audit mode, would have.
type Entry struct {
	// Breaker is a UID.
	Breaker string    `json:"breaker"`
	Rule    string    `json:"rule"`
	Owner   Owner     `json:"owner"`
	Since   time.Time `json:"since"`
	// Write is the latest, as in "update statefulsets.apps/db". Fields are some that it would change.
	Write  string   `json:"write"`
	Fields []string `json:"fields,omitempty"`
	// Edited means that an edit of the owner waits too.
	Edited bool `json:"edited,omitempty"`
}

// Compare puts the entry that has waited longest first.
func (e Entry) Compare(other Entry) int {
	if order := e.Since.Compare(other.Since); order != 0 {
		return order
	}
	return cmp.Or(cmp.Compare(e.Rule, other.Rule), cmp.Compare(e.Owner.String(), other.Owner.String()))
}

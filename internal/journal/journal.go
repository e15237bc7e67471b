// Package journal is what a sidecar tells `ctrlmesh tap` and `ctrlmesh why` of its operator's writes.
package journal

import (
	"net/url"
	"slices"
	"strconv"
	"time"
)

// The paths on the sidecar's local port. Both take a Filter as their query.
const (
	// RecentPath answers with Recent.
	RecentPath = "/journal"
	// TapPath answers with a stream of Entries.
	TapPath = "/journal/tap"
)

// Entry is one write.
type Entry struct {
	Time time.Time `json:"time"`
	Verb string    `json:"verb"`
	// Resource is written as "deployments.apps".
	Resource    string `json:"resource"`
	Subresource string `json:"subresource,omitempty"`
	Namespace   string `json:"namespace,omitempty"`
	Name        string `json:"name,omitempty"`
	// Code is 0 if the operator got no answer.
	Code      int    `json:"code"`
	Unchanged bool   `json:"unchanged,omitempty"`
	RefusedBy string `json:"refusedBy,omitempty"`
	After     Event  `json:"after,omitzero"`
	// Fields are known only while the object is tapped, or suspected of looping.
	Fields []Field `json:"fields,omitempty"`
	// Repeats counts the like writes to the object that followed within a few seconds. A tap gets each by itself.
	Repeats int `json:"repeats,omitempty"`
	// Dropped counts the entries that a slow tap has missed. An Entry that has it has nothing else.
	Dropped int64 `json:"dropped,omitempty"`
}

// Event is the last one that the operator was given, before a write, of that object or its owner.
type Event struct {
	Type     string `json:"type"`
	Resource string `json:"resource"`
	Name     string `json:"name"`
	// Earlier is how long before the write it came, in nanoseconds.
	Earlier time.Duration `json:"earlier"`
	// Own means that a write of this pod caused it.
	Own bool `json:"own,omitempty"`
}

// Field is one that a write changed. Only a tap gets its values.
type Field struct {
	Path string `json:"path"`
	Old  string `json:"old,omitempty"`
	New  string `json:"new,omitempty"`
}

// Recent has the entries that a sidecar still knows, oldest first.
type Recent struct {
	// Since is how far back the journal reaches.
	Since   time.Time `json:"since"`
	Entries []Entry   `json:"entries"`
}

// Filter selects entries. An empty field selects any.
type Filter struct {
	Resource, Namespace, Name string
	// Diff asks a tap for changed fields. Backlog has it begin with what the journal has.
	Diff, Backlog bool
}

// Matches reports whether the filter selects an entry.
func (f Filter) Matches(e *Entry) bool {
	fits := func(want, have string) bool { return slices.Contains([]string{"", have}, want) }
	return fits(f.Resource, e.Resource) && fits(f.Namespace, e.Namespace) && fits(f.Name, e.Name)
}

// Query returns the end of a URL.
func (f Filter) Query() string {
	return "?" + url.Values{
		"resource": {f.Resource}, "namespace": {f.Namespace}, "name": {f.Name}, "diff": {strconv.FormatBool(f.Diff)}, "backlog": {strconv.FormatBool(f.Backlog)},
	}.Encode()
}

// FilterOf reads what Query wrote.
func FilterOf(query url.Values) Filter {
	return Filter{query.Get("resource"), query.Get("namespace"), query.Get("name"), query.Get("diff") == "true", query.Get("backlog") == "true"}
}

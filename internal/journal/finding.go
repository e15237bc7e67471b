package journal

import (
	"cmp"
	"path"
	"strings"
)

// Kind is what a Finding says of its object.
type Kind string

const (
	// Loop means that the operator keeps changing it, with nobody else's change to answer.
	Loop Kind = "Loop"
	// Fight means that another writer keeps changing it back.
	Fight Kind = "Fight"
)

// Finding is an object that the operator cannot leave alone. It has no counts, so that a report changes only when it begins or ends.
type Finding struct {
	Kind Kind `json:"kind"`
	// Resource is written as "deployments.apps".
	Resource  string `json:"resource"`
	Namespace string `json:"namespace,omitempty"`
	Name      string `json:"name"`
	// Verb is "create" or "delete" if the object as a whole comes and goes. Otherwise Fields has some that change, if they can be read.
	Verb   string   `json:"verb,omitempty"`
	Fields []string `json:"fields,omitempty"`
	// OtherWriter is the field manager on the other side of a Fight, if the object names one.
	OtherWriter string `json:"otherWriter,omitempty"`
}

// Object names the object.
func (f Finding) Object() string { return f.Resource + " " + path.Join(f.Namespace, f.Name) }

// String describes the finding.
func (f Finding) String() string {
	does, other := "changing "+f.Object(), cmp.Or(f.OtherWriter, "another writer")
	if len(f.Fields) > 0 {
		does = "changing " + strings.Join(f.Fields, ", ") + " of " + f.Object()
	}
	switch {
	case f.Kind == Loop && f.Verb != "":
		return "the operator keeps creating and deleting " + f.Object()
	case f.Kind == Loop:
		return "the operator keeps " + does + ", with nobody else's change to answer"
	case f.Verb == "create":
		return "the operator keeps creating " + f.Object() + ", and " + other + " deletes it again"
	case f.Verb == "delete":
		return "the operator keeps deleting " + f.Object() + ", and " + other + " creates it again"
	}
	return "the operator keeps " + does + ", and " + other + " changes it back"
}

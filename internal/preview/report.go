package preview

import (
	"slices"
	"strings"
	"time"

	"ctrlmesh.dev/ctrlmesh/internal/election"
	"ctrlmesh.dev/ctrlmesh/internal/rules"
)

// Action is what would become of an object.
type Action string

// The actions.
const (
	Delete Action = "Delete"
	// Replace is a delete, and then a create of the same name. Transient is the other way round.
	Replace   Action = "Replace"
	Transient Action = "Transient"
	Create    Action = "Create"
	Change    Action = "Change"
	// Loop is an object that is changed without end.
	Loop Action = "Loop"
	// Filtered is an object that the operator makes, and that a CacheFilter hides from it.
	Filtered Action = "Filtered"
	// Refuse is a write that the fence would refuse, and Fail one that the apiserver would.
	Refuse Action = "Refuse"
	Fail   Action = "Fail"
	// Untried is a write or a connection that cannot be tried safely.
	Untried Action = "Untried"
)

// Writes reports whether the action stores anything.
func (a Action) Writes() bool {
	return slices.Contains([]Action{Delete, Replace, Transient, Create, Change}, a)
}

// Object names an object. One that would be made with generateName has that prefix and "*" as its name.
type Object struct {
	// Resource is written as "deployments.apps".
	Resource  string `json:"resource"`
	Namespace string `json:"namespace,omitempty"`
	Name      string `json:"name"`
}

func (o Object) String() string { return o.Resource + " " + o.Path() }

// Path is the name, after the namespace if there is one.
func (o Object) Path() string { return strings.TrimPrefix(o.Namespace+"/"+o.Name, "/") }

// Owner is an object's controller, or else its first owner.
type Owner struct {
	Kind string `json:"kind"`
	Name string `json:"name"`
}

// Field is one difference between an object as it is and as it would be.
type Field struct {
	// Path is as in "spec.containers[name=app].image".
	Path string `json:"path"`
	// Old and New are JSON, perhaps cut short, or Hidden. They are "" where the field is absent.
	Old string `json:"old,omitempty"`
	New string `json:"new,omitempty"`
	// Digest stands for all of the new value, after Mask. Copies are compared by it.
	Digest string `json:"digest,omitempty"`
}

// Hidden stands for the values of a Secret.
const Hidden = "(hidden)"

// Finding is the net result of what a copy did to one object.
type Finding struct {
	Action Action `json:"action"`
	Object
	Owner  *Owner  `json:"owner,omitempty"`
	Fields []Field `json:"fields,omitempty"`
	// Effects hit so many Pods.
	Effects []rules.Effect `json:"effects,omitempty"`
	Pods    int64          `json:"pods,omitempty"`
	Message string         `json:"message,omitempty"`
}

// Read is a resource that a copy lists or watches.
type Read struct {
	Resource string `json:"resource"`
	// Namespace is "" for all of them.
	Namespace string `json:"namespace,omitempty"`
	// Labels and Fields are the operator's own selectors, for Secrets only.
	Labels string `json:"labels,omitempty"`
	Fields string `json:"fields,omitempty"`
}

// Written is a resource that a copy has tried to write. Early says that it held no lock yet, and then Namespace says where.
type Written struct {
	Resource  string `json:"resource"`
	Early     bool   `json:"early,omitempty"`
	Namespace string `json:"namespace,omitempty"`
}

// Sightings are what a copy has come across.
type Sightings struct {
	// Objects counts what it has listed, by resource and namespace.
	Objects map[string]map[string]int `json:"objects,omitempty"`
	// Managers are the names that its writes would have in managed fields. ChildManagers has, by an owner's kind, those
	// that have set such an owner reference.
	Managers      []string            `json:"managers,omitempty"`
	ChildManagers map[string][]string `json:"childManagers,omitempty"`
	// LastRead are the latest objects that it has asked for by name.
	LastRead []Object `json:"lastRead,omitempty"`
	// Unconverted are resources that it read in another version than the overlay has them in.
	Unconverted []string `json:"unconverted,omitempty"`
}

// Report is what a copy has done so far.
type Report struct {
	// Quiet is the time since it last did something for the first time.
	Quiet time.Duration `json:"quiet"`
	// Changes counts its writes that changed something.
	Changes int `json:"changes"`
	// Wanted are the locks that it has asked about, and Held those that it has taken.
	Wanted  []election.Lock `json:"wanted,omitempty"`
	Held    []election.Lock `json:"held,omitempty"`
	Reads   []Read          `json:"reads,omitempty"`
	Written []Written       `json:"written,omitempty"`
	// Denied has the apiserver's words on reads that RBAC refused.
	Denied   []string  `json:"denied,omitempty"`
	Findings []Finding `json:"findings,omitempty"`
	Sightings
	// Overflow says that it did more than the sidecar keeps.
	Overflow bool `json:"overflow,omitempty"`
	// Outbound counts the packets to other addresses that iptables has rejected.
	Outbound int `json:"outbound,omitempty"`
	// PeakMemory is the sidecar's, in bytes.
	PeakMemory uint64 `json:"peakMemory,omitempty"`
}

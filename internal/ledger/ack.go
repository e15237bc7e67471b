package ledger

import (
	"encoding/json"
	"fmt"
	"time"

	"ctrlmesh.dev/ctrlmesh/internal/rules"
)

// AckAnnotation holds a proxy's Ack, as JSON, on its Lease.
const AckAnnotation = "ctrlmesh.dev/ack"

// WriteTimeout is the longest that a write can take to land after it was sent; a deletecollection needs all of it.
const WriteTimeout = 60 * time.Second

// Ack is a proxy's acknowledgement: what it tells the manager. The proxy always writes it by compare-and-swap, once when
// it starts (so Started changes) and then only when it changes.
type Ack struct {
	// Epoch is that of the pod's entry in force: no write that it forbids will be started.
	Epoch int64 `json:"epoch"`
	// Draining is set while a write that Epoch forbids may still land. A fenced write is never cancelled upstream, so
	// its end is known. When it is not (the connection broke after sending, or the proxy restarted after
	// acknowledging a grant without Stopped), the write counts as under way for WriteTimeout.
	Draining bool `json:"draining,omitempty"`
	// Config is that of the entry in force, if it has no Wait. It tells a manager that lost its ledger who may be writing.
	Config string `json:"config,omitempty"`
	// Unsharded says that the proxy passes everything, which such a manager needs to know too.
	Unsharded bool `json:"unsharded,omitempty"`
	// Viewed lists the resources, as "deployments.apps", that any of the pod's views has sharded. It tells the pod's next
	// proxy which of the operator's caches may be partial, even of a resource that is no longer sharded by then.
	Viewed []string `json:"viewed,omitempty"`
	// LeadingSince is set while the operator holds its shard's lock: from its successful write of a record with a holder
	// until it releases the lock, reads another holder, or lets the record's duration pass without renewing.
	LeadingSince time.Time `json:"leadingSince,omitzero"`
	// Stopped is the proxy's last word on SIGTERM, said only after it has closed the fence, seen every write end and
	// released the shard's lock. If a write's fate is unknown, it is not said.
	Stopped bool `json:"stopped,omitempty"`
	// Sealed is set by the manager on the Stopped ack of a pod that is going away. A proxy that finds it never serves.
	Sealed bool `json:"sealed,omitempty"`

	Started time.Time `json:"started,omitzero"`
	// Version is the proxy's release.
	Version string `json:"version,omitempty"`
	// Protocol is the latest that the proxy understands.
	Protocol Protocol `json:"protocol,omitempty"`
	// Problem is, in plain words, what keeps the proxy from doing its job: a ledger that it cannot read, or a client that
	// rejects its certificate.
	Problem string `json:"problem,omitempty"`
	// UnlistedLocks are up to 4 other locks that a sharded operator tried to write, as "Lease NAMESPACE/NAME".
	UnlistedLocks []string `json:"unlistedLocks,omitempty"`
	// UnlistedWrites are up to 16 resources, as "deployments.apps", that a sharded operator wrote and that are not
	// sharded. Events, locks and reviews do not count.
	UnlistedWrites []string `json:"unlistedWrites,omitempty"`
	// Refusals are the writes that the fence refuses again and again, of up to 8 kinds.
	Refusals []Refusal `json:"refusals,omitempty"`
	// EgressLeak names an object into which the operator wrote the variables that egress gave it.
	EgressLeak string `json:"egressLeak,omitempty"`

	// Load is what the pod measures of its shard's work.
	Load *Load `json:"load,omitempty"`
	// Health is set while the pod's entry has a Check.
	Health *Health `json:"health,omitempty"`

	// Traffic reports on circuit breakers and faults.
	Traffic rules.TrafficAck `json:"traffic,omitzero"`
}

// Health is how the operator has worked since its entry got a Check.
type Health struct {
	Check        int64 `json:"check"`
	Writes       int64 `json:"writes"`
	FailedWrites int64 `json:"failedWrites"`
	// Lag has, by resource, the longest that an object has waited or is still waiting for a write, or for CheckCondition.
	Lag map[string]time.Duration `json:"lag,omitempty"`
}

// Load is a shard's work on the resources that are split.
type Load struct {
	Objects         int64   `json:"objects"`
	EventsPerMinute int64   `json:"eventsPerMinute"`
	WritesPerMinute int64   `json:"writesPerMinute"`
	Heaviest        []Share `json:"heaviest,omitempty"`
}

// Share is the part of a Load that one namespace has, or one name or key.
type Share struct {
	IsKey   bool   `json:"isKey,omitempty"`
	Name    string `json:"name"`
	Percent int32  `json:"percent"`
}

// RefusalCause is why the fence refused a write.
type RefusalCause string

// The causes that a handover does not explain.
const (
	RefusedNotOwner RefusalCause = "NotOwner"
	RefusedStandby  RefusalCause = "Standby"
)

// Refusal sums up the refused writes of one resource and cause.
type Refusal struct {
	// Resource is written as "deployments.apps".
	Resource string       `json:"resource"`
	Cause    RefusalCause `json:"cause"`
	Count    int64        `json:"count"`
	// Example is what the operator was told of one write, and Namespace is that of its object.
	Example   string `json:"example"`
	Namespace string `json:"namespace,omitempty"`
}

// LeakProblem puts EgressLeak into words, or returns "".
func (a *Ack) LeakProblem() string {
	if a.EgressLeak == "" {
		return ""
	}
	return fmt.Sprintf("the operator has copied its proxy or trust variables into %s, where they name a port and a file that only its own pod has. "+
		"Set the operator not to pass them on, or remove ctrlmesh.dev/egress from its template", a.EgressLeak)
}

// Encode returns the value of AckAnnotation.
func (a *Ack) Encode() (string, error) {
	data, err := json.Marshal(a)
	if err != nil {
		return "", fmt.Errorf("encode acknowledgement: %w", err)
	}
	return string(data), nil
}

// DecodeAck reads a Lease's annotations. It returns nil if the proxy has not written yet.
func DecodeAck(annotations map[string]string) (*Ack, error) {
	data, ok := annotations[AckAnnotation]
	if !ok {
		return nil, nil
	}
	var a struct {
		Ack
		// Features is how a sidecar of ProtocolKeys tells that it is one.
		Features []string `json:"features"`
	}
	if err := json.Unmarshal([]byte(data), &a); err != nil {
		return nil, fmt.Errorf("read acknowledgement: %w", err)
	}
	if len(a.Features) > 0 {
		a.Protocol = ProtocolKeys
	}
	return &a.Ack, nil
}

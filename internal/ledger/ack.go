package ledger

import (
	"encoding/json"
	"fmt"
	"time"
)

// AckAnnotation holds a proxy's Ack, as JSON, on its Lease.
const AckAnnotation = "ctrlmesh.dev/ack"

// WriteTimeout is the longest that a write can take to land after it was sent; a deletecollection needs all of it.
const WriteTimeout = 60 * time.Second

// Ack is a proxy's acknowledgement: all that safety rests on, and nothing else. The proxy always writes it by compare-and-swap, once when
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
	// Serving says that this is a serving pod.
	Serving bool `json:"serving,omitempty"`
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
}

// Encode returns the value of AckAnnotation.
func (a *Ack) Encode() string {
	data, _ := json.Marshal(a) // Strings, integers and times of this era always encode.
	return string(data)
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

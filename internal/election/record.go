package election

import (
	"cmp"
	"encoding/json"
	"fmt"
	"strconv"
	"strings"
	"time"
)

const (
	// RecordAnnotation is where every client keeps the record of a ConfigMap lock.
	RecordAnnotation = "control-plane.alpha.kubernetes.io/leader"
	// defaultDuration is what client libraries use unless they are told otherwise.
	defaultDuration = 15 * time.Second
)

// Record is who holds a lock, as far as an object or a patch says.
type Record struct {
	// HolderIdentity is nil if the message does not mention a holder.
	HolderIdentity *string
	// StatedDuration is 0 if the message gives none.
	StatedDuration time.Duration
	// Renews says that the message has a renewTime.
	Renews bool
}

// Holder is "" if the lock is free.
func (r Record) Holder() string {
	if r.HolderIdentity == nil {
		return ""
	}
	return *r.HolderIdentity
}

// Duration is how long the holder keeps the lock without renewing it.
func (r Record) Duration() time.Duration { return cmp.Or(r.StatedDuration, defaultDuration) }

// Blank reports whether the lock has no record at all.
func (r Record) Blank() bool { return r == Record{} }

// Fields are the members of a Lease's spec, or of the JSON in RecordAnnotation.
type Fields map[string]json.RawMessage

// Object is the part of a Lease, a ConfigMap or a merge patch of either that holds a record. Decode JSON into it.
type Object struct {
	Metadata struct {
		Annotations map[string]string `json:"annotations"`
	} `json:"metadata"`
	Spec Fields `json:"spec"`
}

// Record reads the record. An annotation that is not JSON counts as a record without a holder.
func (o *Object) Record(kind Kind) Record {
	if kind == Lease {
		return o.Spec.record()
	}
	text, ok := o.Metadata.Annotations[RecordAnnotation]
	if !ok {
		return Record{}
	}
	var fields Fields
	if json.Unmarshal([]byte(text), &fields) != nil {
		return Record{HolderIdentity: new(string)}
	}
	return fields.record()
}

// Read returns the record of a Lease or ConfigMap, given as any Go value that encodes to one.
func Read[T any](kind Kind, lock T) (Record, error) {
	text, err := json.Marshal(lock)
	if err != nil {
		return Record{}, err
	}
	var object Object
	err = json.Unmarshal(text, &object)
	return object.Record(kind), err
}

func (f Fields) record() (r Record) {
	if holder, ok := f["holderIdentity"]; ok {
		r.HolderIdentity = new(string)
		_ = json.Unmarshal(holder, r.HolderIdentity) // null, which removes the holder, leaves it empty.
	}
	_, r.Renews = f["renewTime"]
	r.StatedDuration = max(0, parseDuration(f["leaseDurationSeconds"]), parseDuration(f["leaseDuration"]))
	return r
}

// parseDuration reads seconds as a number (client-go), as a string (Python), or in ISO 8601 (fabric8).
func parseDuration(value json.RawMessage) time.Duration {
	text := strings.Trim(string(value), `"`)
	if _, err := strconv.ParseFloat(text, 64); err == nil {
		text += "s"
	}
	duration, _ := time.ParseDuration(strings.TrimPrefix(strings.ToLower(text), "pt"))
	return duration
}

// BlankingPatch returns the merge patch that removes a lock's record, provided that the lock is still at resourceVersion.
func BlankingPatch(kind Kind, resourceVersion string) []byte {
	if kind == Lease {
		return fmt.Appendf(nil, `{"metadata":{"resourceVersion":%q},"spec":null}`, resourceVersion)
	}
	return fmt.Appendf(nil, `{"metadata":{"resourceVersion":%q,"annotations":{%q:null}}}`, resourceVersion, RecordAnnotation)
}

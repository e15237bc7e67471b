package lock

import (
	"encoding/json"
	"strconv"
	"strings"
	"time"

	"google.golang.org/protobuf/encoding/protowire"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"ctrlmesh.dev/ctrlmesh/internal/rules"
	"ctrlmesh.dev/ctrlmesh/proxy/internal/wire"
)

const (
	// recordAnnotation is where every client keeps the record of a ConfigMap lock.
	recordAnnotation = "control-plane.alpha.kubernetes.io/leader"
	// usualDuration stands in for a duration that a record does not state.
	usualDuration = 15 * time.Second
)

// record is who holds a lock, as far as an object or a patch says.
type record struct {
	// Holder is nil if the message does not mention one.
	Holder   *string
	Duration time.Duration
	Renews   bool
}

func (r record) holder() string {
	if r.Holder == nil {
		return ""
	}
	return *r.Holder
}

// blank is true of a lock that no elector has written since the manager made it or the proxy cleared it.
func (r record) blank() bool { return r == record{} }

// fields are the members of a Lease's spec, or of the annotation's JSON.
type fields map[string]json.RawMessage

func (f fields) record() (r record) {
	if holder, ok := f["holderIdentity"]; ok {
		r.Holder = new(string)
		_ = json.Unmarshal(holder, r.Holder) // null, which removes the holder, leaves it empty.
	}
	_, r.Renews = f["renewTime"]
	r.Duration = max(parseDuration(f["leaseDurationSeconds"]), parseDuration(f["leaseDuration"]))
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

func annotationRecord(text string) record {
	var f fields
	if json.Unmarshal([]byte(text), &f) != nil {
		return record{Holder: new(string)}
	}
	return f.record()
}

// lockObject is the part of a Lease, a ConfigMap or a merge patch of either that holds a record.
type lockObject struct {
	Metadata struct {
		Annotations map[string]string `json:"annotations"`
	} `json:"metadata"`
	Spec fields `json:"spec"`
}

func (o *lockObject) record(kind rules.LockKind) record {
	if kind == rules.LeaseLock {
		return o.Spec.record()
	}
	if text, ok := o.Metadata.Annotations[recordAnnotation]; ok {
		return annotationRecord(text)
	}
	return record{}
}

// readRecord finds the record in an object or a patch of any kind.
func readRecord(kind rules.LockKind, contentType string, body []byte) (record, error) {
	if strings.HasPrefix(contentType, string(types.JSONPatchType)) {
		return readJSONPatch(kind, body)
	}
	var object lockObject
	err := wire.Decode(contentType, body, &object, func(raw []byte) error {
		var partial metav1.PartialObjectMetadata
		if err := partial.Unmarshal(raw); err != nil {
			return err
		}
		if object.Metadata.Annotations = partial.Annotations; kind == rules.LeaseLock {
			object.Spec = protoLeaseSpec(raw)
		}
		return nil
	})
	return object.record(kind), err
}

// protoLeaseSpec reads a Lease without its Go type, which would bring all of k8s.io/api along.
func protoLeaseSpec(lease []byte) fields {
	const spec, holder, duration, renewTime = 2, 1, 2, 4
	found := fields{}
	eachField(lease, func(num protowire.Number, value []byte) {
		if num != spec {
			return
		}
		value, _ = protowire.ConsumeBytes(value)
		eachField(value, func(num protowire.Number, value []byte) {
			switch num {
			case holder:
				text, _ := protowire.ConsumeString(value)
				found["holderIdentity"], _ = json.Marshal(text)
			case duration:
				seconds, _ := protowire.ConsumeVarint(value)
				found["leaseDurationSeconds"] = strconv.AppendUint(nil, seconds, 10)
			case renewTime:
				found["renewTime"] = nil
			}
		})
	})
	return found
}

func eachField(msg []byte, visit func(num protowire.Number, value []byte)) {
	for {
		num, _, size := protowire.ConsumeField(msg)
		if size < 0 {
			return
		}
		_, _, tag := protowire.ConsumeTag(msg)
		visit(num, msg[tag:size])
		msg = msg[size:]
	}
}

func readJSONPatch(kind rules.LockKind, body []byte) (record, error) {
	var operations []struct {
		Op, Path string
		Value    json.RawMessage
	}
	if err := json.Unmarshal(body, &operations); err != nil {
		return record{}, err
	}
	var object lockObject
	for _, op := range operations {
		if op.Op == "test" {
			continue
		}
		// The operation becomes the merge patch with the same effect on the record.
		patch := op.Value
		for path := op.Path; path != ""; {
			cut := max(strings.LastIndexByte(path, '/'), 0)
			key := strings.ReplaceAll(strings.TrimPrefix(path[cut:], "/"), "~1", "/")
			patch, _ = json.Marshal(fields{key: patch})
			path = path[:cut]
		}
		_ = json.Unmarshal(patch, &object) // What does not fit is not part of the record.
	}
	return object.record(kind), nil
}

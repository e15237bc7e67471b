package lock

import (
	"encoding/json"
	"strconv"
	"strings"

	"google.golang.org/protobuf/encoding/protowire"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"ctrlmesh.dev/ctrlmesh/internal/election"
	"ctrlmesh.dev/ctrlmesh/proxy/internal/wire"
)

// readRecord finds the record in an object or a patch of any kind.
func readRecord(kind election.Kind, contentType string, body []byte) (election.Record, error) {
	if strings.HasPrefix(contentType, string(types.JSONPatchType)) {
		return readJSONPatch(kind, body)
	}
	var object election.Object
	err := wire.Decode(contentType, body, &object, func(raw []byte) error {
		var partial metav1.PartialObjectMetadata
		if err := partial.Unmarshal(raw); err != nil {
			return err
		}
		if object.Metadata.Annotations = partial.Annotations; kind == election.Lease {
			object.Spec = protoLeaseSpec(raw)
		}
		return nil
	})
	return object.Record(kind), err
}

// protoLeaseSpec reads a Lease without its Go type, which would bring all of k8s.io/api along.
func protoLeaseSpec(lease []byte) election.Fields {
	const spec, holder, duration, renewTime = 2, 1, 2, 4
	found := election.Fields{}
	for num, message := range wire.Fields(lease) {
		for member, value := range wire.Fields(message) {
			switch {
			case num != spec:
			case member == holder:
				found["holderIdentity"], _ = json.Marshal(string(value))
			case member == duration:
				seconds, _ := protowire.ConsumeVarint(value)
				found["leaseDurationSeconds"] = strconv.AppendUint(nil, seconds, 10)
			case member == renewTime:
				found["renewTime"] = nil
			}
		}
	}
	return found
}

func readJSONPatch(kind election.Kind, body []byte) (election.Record, error) {
	var operations []struct {
		Op, Path string
		Value    json.RawMessage
	}
	if err := json.Unmarshal(body, &operations); err != nil {
		return election.Record{}, err
	}
	var object election.Object
	for _, op := range operations {
		if op.Op == "test" {
			continue
		}
		// The operation becomes the merge patch with the same effect on the record.
		patch := op.Value
		for path := op.Path; path != ""; {
			cut := max(strings.LastIndexByte(path, '/'), 0)
			key := strings.ReplaceAll(strings.TrimPrefix(path[cut:], "/"), "~1", "/")
			patch, _ = json.Marshal(election.Fields{key: patch})
			path = path[:cut]
		}
		_ = json.Unmarshal(patch, &object) // What does not fit is not part of the record.
	}
	return object.Record(kind), nil
}

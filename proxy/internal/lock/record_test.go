package lock

import (
	"encoding/json"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	coordinationv1 "k8s.io/api/coordination/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"

	"ctrlmesh.dev/ctrlmesh/internal/election"
)

func TestJSONPatchOfTheAnnotation(t *testing.T) {
	found, err := readRecord(election.ConfigMap, string(types.JSONPatchType),
		[]byte(`[{"op":"replace","path":"/metadata/annotations/control-plane.alpha.kubernetes.io~1leader","value":"{\"holderIdentity\":\"me\"}"}]`))
	require.NoError(t, err)
	assert.Equal(t, "me", found.Holder())
}

func FuzzRecord(f *testing.F) {
	f.Add("me", int32(15), []byte(`[{"op":"add","path":"spec//","value":1}]`))
	f.Add("", int32(1), []byte("k8s\x00\x12\x03\x12\x01\x0a"))
	f.Fuzz(func(t *testing.T, holder string, seconds int32, noise []byte) {
		holder, seconds = strings.ToValidUTF8(holder, "?"), max(seconds, 0)
		lease := &coordinationv1.Lease{Spec: coordinationv1.LeaseSpec{HolderIdentity: &holder, LeaseDurationSeconds: &seconds}}
		text, err := json.Marshal(lease)
		require.NoError(t, err)
		raw, err := lease.Marshal()
		require.NoError(t, err)
		raw, err = (&runtime.Unknown{Raw: raw}).Marshal()
		require.NoError(t, err)
		for contentType, body := range map[string][]byte{runtime.ContentTypeJSON: text, runtime.ContentTypeProtobuf: append([]byte("k8s\x00"), raw...)} {
			found, err := readRecord(election.Lease, contentType, body)
			require.NoError(t, err)
			require.Equal(t, election.Record{HolderIdentity: &holder, StatedDuration: time.Duration(seconds) * time.Second}, found)
			_, _ = readRecord(election.Lease, contentType, noise)
		}
		_, _ = readRecord(election.ConfigMap, string(types.JSONPatchType), noise)
	})
}

package wire

import (
	"bytes"
	"encoding/json"
	"io"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
)

func TestStripTakesOnlyTheMetadatasField(t *testing.T) {
	for metadata, want := range map[string]string{
		`{"managedFields":[{"a":"]"}]}`:                  `{}`,
		`{ "managedFields" : [] , "name":"a"}`:           `{ "name":"a"}`,
		`{"name":"a", "managedFields":[{}], "uid":"b"}`:  `{"name":"a", "uid":"b"}`,
		`{"labels":{"managedFields":"x"},"name":"a"}`:    `{"labels":{"managedFields":"x"},"name":"a"}`,
		`{"name":"managedFields","managedFields":null }`: `{"name":"managedFields" }`,
	} {
		wrap := func(text string) string { return `{"spec":{"metadata":{"managedFields":1}},"metadata":` + text + `}` }
		event, err := StripEvent(JSON, []byte(`{"type":"ADDED","object":`+wrap(metadata)+`}`))
		require.NoError(t, err)
		require.JSONEq(t, `{"type":"ADDED","object":`+wrap(want)+`}`, string(event))
	}
}

// Whatever comes in, stripping does not panic, and valid JSON stays valid. A real list loses nothing else.
func FuzzStrip(f *testing.F) {
	f.Add([]byte(`{"metadata":{"continue":"x"},"items":[{"metadata":{"managedFields":[{}],"name":"a"}},{"metadata":{"name":"b","managedFields":[]}}]}`), uint16(0))
	f.Add([]byte("k8s\x00\x12\x04\x12\x02\x0a\x00"), uint16(120))
	f.Fuzz(func(t *testing.T, data []byte, size uint16) {
		var out bytes.Buffer
		if err := StripList(&out, bytes.NewReader(data), JSON, func(int) {}); err == nil && json.Valid(data) {
			require.True(t, json.Valid(out.Bytes()), out.String())
		}
		if event, err := StripEvent(JSON, data); err == nil && json.Valid(data) {
			require.True(t, json.Valid(event), string(event))
		}
		_, _ = StripEvent(Protobuf, data)
		_ = StripList(io.Discard, bytes.NewReader(data), Protobuf, func(int) {})

		item := corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: "a", ManagedFields: []metav1.ManagedFieldsEntry{{Manager: string(make([]byte, size))}}}, Data: map[string][]byte{"k": append(data, 1)}}
		raw, err := (&corev1.SecretList{Items: []corev1.Secret{item, item}}).Marshal()
		require.NoError(t, err)
		encoded, err := (&runtime.Unknown{Raw: raw}).Marshal()
		require.NoError(t, err)
		out.Reset()
		require.NoError(t, StripList(&out, io.MultiReader(bytes.NewReader(magic), bytes.NewReader(encoded)), Protobuf, func(int) {}))
		var list corev1.SecretList
		require.NoError(t, Decode(protobufType, out.Bytes(), &list, list.Unmarshal))
		item.ManagedFields = nil
		require.Equal(t, []corev1.Secret{item, item}, list.Items)
	})
}

package wire

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	cbor "k8s.io/apimachinery/pkg/runtime/serializer/cbor/direct"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"
)

var rename = Rename{From: types.NamespacedName{Namespace: "a", Name: "lock"}, To: types.NamespacedName{Namespace: "b", Name: "lock-0"}}

func TestRenameTypedMessages(t *testing.T) {
	messages := func(n types.NamespacedName) []runtime.Object {
		lock := corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: n.Namespace, Name: n.Name}, Data: map[string]string{"name": "lock"}}
		return []runtime.Object{
			&lock,
			&corev1.ConfigMapList{ListMeta: metav1.ListMeta{Continue: "a"}, Items: []corev1.ConfigMap{lock}},
			&metav1.Status{Message: `configmaps "` + n.Name + `" not found`, Details: &metav1.StatusDetails{Name: n.Name}},
		}
	}
	for name, format := range formats {
		for i, message := range messages(rename.From) {
			input, want := encode(t, format, message), encode(t, format, messages(rename.To)[i])
			wantEvents := decodeEvents(t, format, encodeEvent(t, format, watch.Added, want))

			got, err := rename.Body(format.WatchContentType(), input)
			require.NoError(t, err)
			assert.Equal(t, wantEvents, decodeEvents(t, format, encodeEvent(t, format, watch.Added, got)), name)

			got, err = rename.Event(format, encodeEvent(t, format, watch.Added, input))
			require.NoError(t, err)
			assert.Equal(t, wantEvents, decodeEvents(t, format, got), name)
		}
	}
}

func TestRenameJSON(t *testing.T) {
	for name, c := range map[string]struct{ contentType, body, want string }{
		"unknown fields and big numbers": {jsonType, `{"metadata":{"name":"lock","new":9007199254740993}}`, `{"metadata":{"name":"lock-0","new":9007199254740993}}`},
		"a patch without names":          {string(types.MergePatchType), `{"spec":{"name":"lock"}}`, `{"spec":{"name":"lock"}}`},
		"another name":                   {jsonType, `{"metadata":{"name":"other"}}`, `{"metadata":{"name":"other"}}`},
		"a JSON patch": {string(types.JSONPatchType),
			`[{"path":"/metadata/name","value":"lock"},{"path":"/metadata","value":{"namespace":"a"}},{"path":"/spec/x","value":"lock"}]`,
			`[{"path":"/metadata/name","value":"lock-0"},{"path":"/metadata","value":{"namespace":"b"}},{"path":"/spec/x","value":"lock"}]`},
		"a Table": {jsonType,
			`{"rows":[{"cells":["lock",1],"object":{"metadata":{"name":"lock"}}}]}`, `{"rows":[{"cells":["lock-0",1],"object":{"metadata":{"name":"lock-0"}}}]}`},
	} {
		got, err := rename.Body(c.contentType, []byte(c.body))
		require.NoError(t, err, name)
		assert.Equal(t, c.want, string(got), name)
	}
}

func TestObjectMeta(t *testing.T) {
	object := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: "a", GenerateName: "g-"}}
	asCBOR, err := cbor.Marshal(map[string]map[string]string{"metadata": {"name": "a", "generateName": "g-"}})
	require.NoError(t, err)
	for contentType, body := range map[string][]byte{
		"":                                encode(t, JSON, object),
		"application/json; charset=utf-8": []byte(`{"metadata":{"name":"first","generateName":"g-","name":"a","Name":"wrong case"}}`),
		"application/yaml":                []byte("metadata: {name: a, generateName: g-}"),
		"application/cbor":                asCBOR,
		protobufType:                      encode(t, Protobuf, object),
	} {
		meta, err := ObjectMeta(contentType, body)
		require.NoError(t, err, contentType)
		assert.Equal(t, Meta{Name: "a", GenerateName: "g-"}, meta, contentType)
	}
	_, err = ObjectMeta("text/plain", nil)
	require.ErrorContains(t, err, "text/plain")
}

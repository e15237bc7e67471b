package diff

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"ctrlmesh.dev/ctrlmesh/internal/preview"
)

func TestFields(t *testing.T) {
	for name, test := range map[string]struct {
		old, updated string
		want         []Field
	}{
		"bookkeeping": {`{"metadata":{"generation":1}}`, `{"kind":"K","metadata":{"generation":2,"managedFields":[{}]}}`, nil},
		"white space": {`{"a":[1, 2]}`, `{"a":[1,2]}`, nil},
		"named elements": {`{"c":[{"name":"a","i":1},{"name":"b"}]}`, `{"c":[{"name":"a","i":2}]}`,
			[]Field{{Path: "c[name=a].i", Old: "1", New: "2"}, {Path: "c[name=b].name", Old: `"b"`}}},
		"their order":      {`{"c":[{"name":"a"},{"name":"b"}]}`, `{"c":[{"name":"b"},{"name":"a"}]}`, []Field{{"c", `[{"name":"a"},{"name":"b"}]`, `[{"name":"b"},{"name":"a"}]`}}},
		"a plain list":     {`{"a":["x"]}`, `{"a":["x","y"]}`, []Field{{Path: "a", Old: `["x"]`, New: `["x","y"]`}}},
		"an empty object":  {`{}`, `{"a":{}}`, []Field{{Path: "a", New: "{}"}}},
		"a change of type": {`{"a":{"b":1}}`, `{"a":"b"}`, []Field{{Path: "a", Old: `{"b":1}`, New: `"b"`}}},
	} {
		require.Equal(t, test.want, Fields([]byte(test.old), []byte(test.updated)), name)
	}
}

func TestAChangeLateInALongValueIsShown(t *testing.T) {
	long := `{"a":"` + strings.Repeat("x", 5000)
	old, updated := Fields([]byte(long+`1"}`), []byte(long+`2"}`))[0].Shown(false)
	require.True(t, strings.HasSuffix(old, `1"`) && strings.HasSuffix(updated, `2"`) && len(old) < maxValue, old)
}

// Whatever a Secret holds outside its labels, no value is shown.
func FuzzSecretsAreHidden(f *testing.F) {
	f.Add([]byte(`{"data":{"a":"b"}}`), []byte(`{"data":{"a":"c"},"metadata":{"annotations":[{"name":"x"}]}}`))
	f.Fuzz(func(t *testing.T, old, updated []byte) {
		for _, field := range Fields(old, updated) {
			if old, updated := field.Shown(true); !strings.HasPrefix(field.Path, "metadata.labels") {
				require.Subset(t, []string{"", preview.Hidden}, []string{old, updated})
			}
		}
	})
}

package dryrun

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"ctrlmesh.dev/ctrlmesh/internal/preview"
	"ctrlmesh.dev/ctrlmesh/proxy/internal/request"
)

func TestTheJournalIsBounded(t *testing.T) {
	j := newJournal()
	for i := range 100_000 {
		j.add(preview.Finding{Action: preview.Change, Object: preview.Object{Name: fmt.Sprint(i)}, Fields: []preview.Field{{Path: "p", New: strings.Repeat("x", maxValue)}}})
	}
	require.True(t, j.report.Overflow)
	require.Less(t, len(j.report.Findings), maxBytes/maxValue)
}

type accepting struct{}

func (accepting) RoundTrip(*http.Request) (*http.Response, error) { return success(), nil }

// The clock is simulated.
func TestTheRateIsBounded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, start := New(&preview.Spec{}, "copy"), time.Now()
		r := httptest.NewRequestWithContext(request.With(context.Background(), &request.Info{}), http.MethodGet, "/", nil)
		for range 11 * requestsPerSecond {
			_, err := c.Pace(r, accepting{})
			require.NoError(t, err)
		}
		require.InDelta(t, 10, time.Since(start).Seconds(), 0.1)
	})
}

func TestDiff(t *testing.T) {
	for name, test := range map[string]struct {
		old, updated string
		want         []preview.Field
	}{
		"bookkeeping": {`{"metadata":{"generation":1}}`, `{"kind":"K","metadata":{"generation":2,"managedFields":[{}]}}`, nil},
		"white space": {`{"a":[1, 2]}`, `{"a":[1,2]}`, nil},
		"named elements": {`{"c":[{"name":"a","i":1},{"name":"b"}]}`, `{"c":[{"name":"a","i":2}]}`,
			[]preview.Field{{Path: "c[name=a].i", Old: "1", New: "2"}, {Path: "c[name=b].name", Old: `"b"`}}},
		"a plain list":     {`{"a":["x"]}`, `{"a":["x","y"]}`, []preview.Field{{Path: "a", Old: `["x"]`, New: `["x","y"]`}}},
		"an empty object":  {`{}`, `{"a":{}}`, []preview.Field{{Path: "a", New: "{}"}}},
		"a change of type": {`{"a":{"b":1}}`, `{"a":"b"}`, []preview.Field{{Path: "a", Old: `{"b":1}`, New: `"b"`}}},
	} {
		fields, err := New(&preview.Spec{}, "copy").diff([]byte(test.old), []byte(test.updated), false)
		require.NoError(t, err)
		for i := range fields {
			fields[i].Digest = ""
		}
		require.Equal(t, test.want, fields, name)
	}
}

func TestDiffSeesAChangeLateInALongValue(t *testing.T) {
	setting := func(pod, end string) preview.Field {
		fields, err := New(&preview.Spec{}, pod).diff([]byte(`{"a":"old"}`), []byte(`{"a":"`+strings.Repeat("x", 5000)+end+`"}`), false)
		require.NoError(t, err)
		require.Len(t, fields, 1)
		return fields[0]
	}
	require.NotEqual(t, setting("one", "1").Digest, setting("two", "2").Digest)
	require.Equal(t, setting("one", "1").Digest, setting("two", "1").Digest)
	require.Equal(t, setting("copy-one", "by copy-one").Digest, setting("copy-two", "by copy-two").Digest, "each copy has its own name")
}

// Whatever a Secret holds outside its labels, no value is shown.
func FuzzDiffHidesSecrets(f *testing.F) {
	f.Add([]byte(`{"data":{"a":"b"}}`), []byte(`{"data":{"a":"c"},"metadata":{"annotations":[{"name":"x"}]}}`))
	f.Fuzz(func(t *testing.T, old, updated []byte) {
		fields, _ := New(&preview.Spec{}, "copy").diff(old, updated, true)
		for _, field := range fields {
			if !strings.HasPrefix(field.Path, "metadata.labels") {
				require.Subset(t, []string{"", preview.Hidden}, []string{field.Old, field.New})
			}
		}
	})
}

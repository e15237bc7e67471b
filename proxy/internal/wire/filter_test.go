package wire

import (
	"bytes"
	"io"
	"net/http"
	goruntime "runtime"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
)

func TestNegotiate(t *testing.T) {
	for accept, want := range map[string]string{
		"":                 "application/json",
		"*/*":              "application/json",
		"application/yaml": "application/json",
		"application/json;q=0.9,application/cbor;q=1":           "application/json;q=0.9,application/json;q=1",
		"application/cbor;as=Table;g=meta.k8s.io;v=v1":          "application/json;as=Table;g=meta.k8s.io;v=v1",
		"application/vnd.kubernetes.protobuf, application/json": "application/vnd.kubernetes.protobuf, application/json",
	} {
		assert.Equal(t, want, Negotiate(accept), accept)
	}
}

func TestCutOffInputIsAnError(t *testing.T) {
	for name, format := range formats {
		list := bytes.TrimSuffix(encode(t, format, &corev1.PodList{Items: []corev1.Pod{*pod("mine", 1), *pod("other", 2)}}), []byte("\n"))
		end := len(list)
		if format == Protobuf {
			end -= 4 // The envelope's last two fields are empty and optional.
		}
		for n := 0; n < end; n += 1 + n/100 {
			_, err := FilterList(io.Discard, bytes.NewReader(list[:n]), format, keepMine)
			require.ErrorIs(t, err, io.ErrUnexpectedEOF, "%s list cut at %d", name, n)
		}
		event := encodeEvent(t, format, watch.Added, encode(t, format, pod("mine", 1)))
		for n := 1; n < len(event); n += 1 + n/100 {
			out, err := filterEvents(format, &EventFilter{Keep: keepMine}, bytes.NewReader(event[:n]))
			require.ErrorIs(t, err, io.ErrUnexpectedEOF, "%s event cut at %d", name, n)
			require.Empty(t, out)
		}
	}
}

func TestNamelessObjectDoesNotPass(t *testing.T) {
	all := func(Item) Verdict { return Pass }
	for _, format := range formats {
		_, err := FilterList(io.Discard, bytes.NewReader(encode(t, format, &corev1.PodList{Items: []corev1.Pod{{}}})), format, all)
		require.ErrorIs(t, err, errNameless)
		_, err = filterEvents(format, &EventFilter{Keep: all}, bytes.NewReader(encodeEvent(t, format, watch.Added, encode(t, format, &corev1.Pod{}))))
		require.ErrorIs(t, err, errNameless)
	}
}

func TestPageWithNothingToKeepIsSkipped(t *testing.T) {
	for name, format := range formats {
		list := &corev1.PodList{ListMeta: metav1.ListMeta{Continue: "next", RemainingItemCount: new(int64(9))}}
		for i := range 300 {
			list.Items = append(list.Items, *pod("other", i))
		}
		var out bytes.Buffer
		page, err := FilterList(&out, bytes.NewReader(encode(t, format, list)), format, keepMine)
		require.NoError(t, err)
		assert.Equal(t, Page{Dropped: 300, Continue: "next"}, page, name)
		assert.Zero(t, out.Len(), name)

		list.Items = append(list.Items, *pod("mine", 1))
		_, err = FilterList(&out, bytes.NewReader(encode(t, format, list)), format, keepMine)
		require.NoError(t, err)
		var got corev1.PodList
		require.NoError(t, runtime.DecodeInto(codec(format).Serializer, out.Bytes(), &got))
		assert.Len(t, got.Items, 1, name)
		assert.Equal(t, metav1.ListMeta{Continue: "next"}, got.ListMeta, name)
		assert.NotContains(t, out.String(), "other", name)
	}
}

func TestGapOfEverySizeDecodes(t *testing.T) {
	for size := 2; size < 16500; size++ {
		l := &list{dst: io.Discard}
		l.emitGap(size)
		num, _, rest, err := nextField(l.out)
		if len(l.out) != size || num != unused || len(rest) != 0 || err != nil {
			t.Fatalf("a gap of %d bytes has %d, is field %d, and leaves %d: %v", size, len(l.out), num, len(rest), err)
		}
	}
}

func TestTableWatchKeepsItsColumns(t *testing.T) {
	event := func(columns, namespace string) string {
		return `{"type":"ADDED","object":{"kind":"Table","metadata":{"resourceVersion":"1"},"columnDefinitions":` + columns +
			`,"rows":[{"cells":["a"],"object":{"metadata":{"name":"a","namespace":"` + namespace + `"}}}]}}` + "\n"
	}
	const columns = `[{"name":"Name"}]`
	input := event(columns, "other") + event("null", "other") + event("null", "mine") + event("null", "mine2")
	out, err := filterEvents(JSON, &EventFilter{Keep: keepMine, Table: true}, strings.NewReader(input))
	require.NoError(t, err)
	assert.Equal(t, event(columns, "mine")+event("null", "mine2"), string(out))
}

func TestErrorEventIsReadByClientGo(t *testing.T) {
	for _, format := range formats {
		event, err := format.ErrorEvent(&metav1.Status{TypeMeta: metav1.TypeMeta{Kind: "Status", APIVersion: "v1"}, Code: http.StatusGone})
		require.NoError(t, err)
		out, err := filterEvents(format, &EventFilter{Keep: keepMine}, bytes.NewReader(event))
		require.NoError(t, err)
		events := decodeEvents(t, format, out)
		require.Len(t, events, 1)
		assert.Equal(t, watch.Error, events[0].Type)
		assert.EqualValues(t, http.StatusGone, events[0].Object.(*metav1.Status).Code)
	}
}

// endless repeats its data.
type endless struct {
	data []byte
	pos  int
}

func (e *endless) Read(b []byte) (int, error) {
	n := copy(b, e.data[e.pos:])
	e.pos = (e.pos + n) % len(e.data)
	return n, nil
}

func TestNoAllocationPerEvent(t *testing.T) {
	for name, format := range formats {
		events := NewEvents(format, &endless{data: podEvents(t, format, false)})
		filter := &EventFilter{Keep: keepMine}
		assert.Zero(t, testing.AllocsPerRun(1000, func() {
			event, err := events.Next()
			if err == nil {
				_, err = filter.Filter(format, event)
			}
			if err != nil {
				t.Fatal(err)
			}
		}), name)
	}
}

func TestMemoryDoesNotGrowWithTheList(t *testing.T) {
	for name, format := range formats {
		input := podList(t, format, 4000)
		var before, after goruntime.MemStats
		goruntime.ReadMemStats(&before)
		page, err := FilterList(io.Discard, bytes.NewReader(input), format, keepMine)
		goruntime.ReadMemStats(&after)
		require.NoError(t, err)
		assert.Equal(t, Page{Kept: 2000, Dropped: 2000}, page)
		assert.Greater(t, len(input), 8<<20)
		assert.Less(t, after.TotalAlloc-before.TotalAlloc, uint64(2*gather), name)
	}
}

package wire

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"

	"ctrlmesh.dev/ctrlmesh/internal/ownership"
)

// A case is a set of objects made from fuzzed text, and how they are encoded and delivered.
func seed(f *testing.F) {
	for style := range uint8(4) {
		f.Add("a,b,c,d", `plain`, uint64(0b0101), style, uint16(1))
		f.Add(`sys:<a>,q"uote,back\,é`, `"},{"metadata":{"name":"x","namespace":"mine"}}]\`, uint64(0b1100), style, uint16(7))
		f.Add("a,b,c", strings.Repeat(`\"`, 50_000), uint64(0b010), style, uint16(4096))
		f.Add("a,b", "\n", uint64(0), style, uint16(3))
	}
}

func fuzzObjects(names, payload string, mine uint64) (objects []corev1.ConfigMap) {
	payload = strings.ToValidUTF8(payload, "?")
	for i, name := range strings.SplitN(strings.ToValidUTF8(names, "?"), ",", 16) {
		objects = append(objects, corev1.ConfigMap{
			ObjectMeta: metav1.ObjectMeta{
				Name: "n" + name, Namespace: [...]string{"other", "mine", "", "mine" + name}[mine>>i&1|mine>>(i+32)&1<<1],
				Annotations:     map[string]string{"name": payload, "namespace": "mine"},
				OwnerReferences: []metav1.OwnerReference{{APIVersion: payload, Name: "owner", Kind: name}, {Name: payload, Kind: "Parent"}}[:i%3],
				Labels:          map[string]string{[]string{"key", name}[i%2]: payload + name}, ResourceVersion: fmt.Sprint(i),
			},
			Data: map[string]string{"metadata": payload, "k" + name: "items"},
		})
	}
	return objects
}

// describe and describeDecoded give the same text if the filter reads each kind of key as a full decode does.
func describe(item Item) string {
	version, first := item.FirstOwner()
	return fmt.Sprintf("%q", []string{item.Namespace, item.Name, item.ResourceVersion(), item.Label("key"), item.Annotation("name"), item.Owner("Parent"), version, first})
}

func describeDecoded(item *corev1.ConfigMap) string {
	owner := (&ownership.Resource{Key: ownership.KeySource{Owner: "Parent"}}).ObjectOf(item).Key.Value
	var first metav1.OwnerReference
	if len(item.OwnerReferences) > 0 {
		first = item.OwnerReferences[0]
	}
	return fmt.Sprintf("%q", []string{item.Namespace, item.Name, item.ResourceVersion, item.Labels["key"], item.Annotations["name"], owner, first.APIVersion, first.Name})
}

func fuzzEncode(t *testing.T, object runtime.Object, style uint8) (Format, []byte) {
	if style%4 == 0 {
		return Protobuf, encode(t, Protobuf, object)
	}
	text := encode(t, JSON, object)
	if style%4 >= 2 {
		text = sorted(t, text)
	}
	if style%4 == 3 {
		var pretty bytes.Buffer
		require.NoError(t, json.Indent(&pretty, text, "", "  "))
		text = pretty.Bytes()
	}
	return JSON, text
}

func FuzzListAgainstFullDecode(f *testing.F) {
	seed(f)
	f.Fuzz(func(t *testing.T, names, payload string, mine uint64, style uint8, chunk uint16) {
		format, input := fuzzEncode(t, &corev1.ConfigMapList{ListMeta: metav1.ListMeta{ResourceVersion: "7"}, Items: fuzzObjects(names, payload, mine)}, style)
		var all, got corev1.ConfigMapList
		require.NoError(t, runtime.DecodeInto(codec(format).Serializer, input, &all))
		var want []corev1.ConfigMap
		var wantAsked, asked []string
		for _, item := range all.Items {
			if wantAsked = append(wantAsked, describeDecoded(&item)); isMine(item.Namespace) {
				want = append(want, item)
			}
		}

		var out bytes.Buffer
		page, err := FilterList(&out, &dribble{input, int(chunk) + 1}, format, func(item Item) Verdict {
			asked = append(asked, describe(item))
			return keepMine(item)
		})
		require.NoError(t, err)
		require.NoError(t, runtime.DecodeInto(codec(format).Serializer, out.Bytes(), &got))
		require.Equal(t, wantAsked, asked)
		require.Equal(t, want, append([]corev1.ConfigMap(nil), got.Items...))
		require.Equal(t, all.ListMeta, got.ListMeta)
		require.Equal(t, Page{Kept: len(want), Dropped: len(all.Items) - len(want)}, page)
	})
}

func FuzzWatchAgainstFullDecode(f *testing.F) {
	seed(f)
	f.Fuzz(func(t *testing.T, names, payload string, mine uint64, style uint8, chunk uint16) {
		var format Format
		var input, object []byte
		types := []watch.EventType{watch.Added, watch.Modified, watch.Deleted, watch.Bookmark}
		for i, item := range fuzzObjects(names, payload, mine) {
			format, object = fuzzEncode(t, &item, style)
			input = append(input, encodeEvent(t, format, types[i%len(types)], object)...)
		}
		var want []watch.Event
		var wantAsked, asked []string
		verdicts, retyped := []Verdict{Pass, PassAsAdded, PassAsDeleted}, []watch.EventType{"", watch.Added, watch.Deleted}
		for _, event := range decodeEvents(t, format, input) {
			item := event.Object.(*corev1.ConfigMap)
			if event.Type != watch.Bookmark {
				wantAsked = append(wantAsked, string(event.Type)+describeDecoded(item))
				event.Type = cmp.Or(retyped[len(wantAsked)%3], event.Type)
			}
			if event.Type == watch.Bookmark || isMine(item.Namespace) {
				want = append(want, event)
			}
		}
		out, err := filterEvents(format, &EventFilter{Keep: func(item Item) Verdict {
			if asked = append(asked, string(item.Event)+describe(item)); !isMine(item.Namespace) {
				return Drop
			}
			return verdicts[len(asked)%3]
		}}, &dribble{input, int(chunk) + 1})
		require.NoError(t, err)
		require.Equal(t, wantAsked, asked)
		require.Equal(t, want, decodeEvents(t, format, out))
	})
}

// Whatever the bytes, the filter ends without a panic, and a valid JSON list stays valid.
func FuzzArbitraryBytes(f *testing.F) {
	for _, format := range formats {
		item := corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: "mine", Name: "a"}}
		f.Add(encode(f, format, &corev1.ConfigMapList{Items: []corev1.ConfigMap{item, item}}))
		f.Add(encodeEvent(f, format, watch.Added, encode(f, format, &item)))
	}
	f.Add([]byte(`{"rows":[{"cells":[1],"object":{"metadata":{"name":"a"}}}],"metadata":{"remainingItemCount":1}}`))
	f.Fuzz(func(t *testing.T, input []byte) {
		for _, format := range formats {
			var out bytes.Buffer
			page, err := FilterList(&out, bytes.NewReader(input), format, keepMine)
			if err == nil && !page.Skipped() && format == JSON && json.Valid(input) {
				require.True(t, json.Valid(out.Bytes()), out.String())
			}
			if err == nil && !page.Skipped() && format == Protobuf {
				require.Len(t, out.Bytes(), len(input))
			}
			_, err = filterEvents(format, &EventFilter{Table: true, Keep: func(item Item) Verdict { return Verdict(len(describe(item)) % 4) }}, bytes.NewReader(input))
			require.NotErrorIs(t, err, io.EOF)
			_, _ = rename.Body(format.WatchContentType(), input)
			_, _ = ObjectMeta(format.WatchContentType(), input)
		}
	})
}

package wire

import (
	"bytes"
	"io"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
)

const batch = 100

var namespaces = [...]string{"mine", "other"}

func podEvents(t testing.TB, format Format, sortKeys bool) (stream []byte) {
	for i := range batch {
		object := encode(t, format, pod(namespaces[i%2], i))
		if sortKeys {
			object = sorted(t, object)
		}
		stream = append(stream, encodeEvent(t, format, watch.Modified, object)...)
	}
	return stream
}

func podList(t testing.TB, format Format, n int) []byte {
	list := &corev1.PodList{}
	for i := range n {
		list.Items = append(list.Items, *pod(namespaces[i%2], i))
	}
	return encode(t, format, list)
}

// compare runs both in turn, and reports the time of each per object and their ratio.
func compare(b *testing.B, objects int, filter, decode func() error) {
	var spent [2]time.Duration
	for b.Loop() {
		for i, run := range []func() error{filter, decode} {
			start := time.Now()
			if err := run(); err != nil {
				b.Fatal(err)
			}
			spent[i] += time.Since(start)
		}
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(float64(spent[0].Nanoseconds())/float64(b.N*objects), "filter-ns/object")
	b.ReportMetric(float64(spent[1].Nanoseconds())/float64(b.N*objects), "client-go-ns/object")
	b.ReportMetric(float64(spent[1])/float64(spent[0]), "times-faster")
}

func BenchmarkWatchFilter(b *testing.B) {
	for _, c := range []struct {
		name   string
		format Format
		sorted bool
	}{{"JSON", JSON, false}, {"JSON-sorted-like-a-custom-resource", JSON, true}, {"protobuf", Protobuf, false}} {
		b.Run(c.name, func(b *testing.B) {
			stream := podEvents(b, c.format, c.sorted)
			events, filter := NewEvents(c.format, &endless{data: stream}), &EventFilter{Keep: keepMine}
			decoder := clientDecoder(c.format, &endless{data: stream})
			compare(b, batch, func() (err error) {
				for i := 0; i < batch && err == nil; i++ {
					var event []byte
					if event, err = events.Next(); err == nil {
						_, err = filter.Filter(c.format, event)
					}
				}
				return err
			}, func() (err error) {
				for i := 0; i < batch && err == nil; i++ {
					_, _, err = decoder.Decode()
				}
				return err
			})
		})
	}
}

func BenchmarkListFilter(b *testing.B) {
	const objects = 1000
	for name, format := range formats {
		b.Run(name, func(b *testing.B) {
			input := podList(b, format, objects)
			compare(b, objects, func() error {
				_, err := FilterList(io.Discard, bytes.NewReader(input), format, keepMine)
				return err
			}, func() error { return runtime.DecodeInto(codec(format).Serializer, input, &corev1.PodList{}) })
		})
	}
}

package wire

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/apimachinery/pkg/runtime/serializer/streaming"
	"k8s.io/apimachinery/pkg/watch"
	restwatch "k8s.io/client-go/rest/watch"
)

var codecs = func() runtime.NegotiatedSerializer {
	scheme := runtime.NewScheme()
	if err := corev1.AddToScheme(scheme); err != nil {
		panic(err)
	}
	return serializer.NewCodecFactory(scheme).WithoutConversion()
}()

var formats = map[string]Format{"JSON": JSON, "protobuf": Protobuf}

func codec(format Format) runtime.SerializerInfo {
	info, _ := runtime.SerializerInfoForMediaType(codecs.SupportedMediaTypes(), mediaType(format.WatchContentType()))
	return info
}

func encode(t testing.TB, format Format, object runtime.Object) []byte {
	encoded, err := runtime.Encode(codecs.EncoderForVersion(codec(format).Serializer, corev1.SchemeGroupVersion), object)
	require.NoError(t, err)
	return encoded
}

// sorted re-encodes JSON with its keys in order, as the apiserver sends custom resources.
func sorted(t testing.TB, text []byte) []byte {
	var value map[string]any
	require.NoError(t, json.Unmarshal(text, &value))
	text, err := json.Marshal(value)
	require.NoError(t, err)
	return text
}

func encodeEvent(t testing.TB, format Format, typ watch.EventType, object []byte) []byte {
	var out bytes.Buffer
	stream := codec(format).StreamSerializer
	event := &metav1.WatchEvent{Type: string(typ), Object: runtime.RawExtension{Raw: object}}
	require.NoError(t, streaming.NewEncoder(stream.NewFrameWriter(&out), stream.Serializer).Encode(event))
	return out.Bytes()
}

// clientDecoder reads a watch exactly as client-go does.
func clientDecoder(format Format, r io.Reader) *restwatch.Decoder {
	info := codec(format)
	frames := info.StreamSerializer.NewFrameReader(io.NopCloser(r))
	return restwatch.NewDecoder(streaming.NewDecoder(frames, info.StreamSerializer.Serializer), info.Serializer)
}

func decodeEvents(t testing.TB, format Format, stream []byte) (events []watch.Event) {
	for decoder := clientDecoder(format, bytes.NewReader(stream)); ; {
		typ, object, err := decoder.Decode()
		if errors.Is(err, io.EOF) {
			return events
		}
		require.NoError(t, err)
		events = append(events, watch.Event{Type: typ, Object: object})
	}
}

func filterEvents(format Format, filter *EventFilter, r io.Reader) (out []byte, err error) {
	for events := NewEvents(format, r); ; {
		event, err := events.Next()
		if errors.Is(err, io.EOF) {
			return out, nil
		}
		if err == nil {
			event, err = filter.Filter(format, event)
		}
		if err != nil {
			return out, err
		}
		out = append(out, event...)
	}
}

// dribble hands out at most size bytes a read.
type dribble struct {
	data []byte
	size int
}

func (d *dribble) Read(b []byte) (int, error) {
	if len(d.data) == 0 {
		return 0, io.EOF
	}
	n := copy(b[:min(len(b), d.size)], d.data)
	d.data = d.data[n:]
	return n, nil
}

func isMine(namespace string) bool { return strings.HasPrefix(namespace, "mine") }

func keepMine(item Item) Verdict {
	if isMine(item.Namespace) {
		return Pass
	}
	return Drop
}

// pod is a typical pod of a Deployment: about 4 KB of JSON, half of it managed fields.
func pod(namespace string, n int) *corev1.Pod {
	fields := `{"f:metadata":{"f:generateName":{},"f:labels":{".":{},"f:app":{},"f:pod-template-hash":{}}},"f:spec":{"f:containers":{"k:{\"name\":\"app\"}":{".":{},"f:env":{`
	container := corev1.Container{
		Name: "app", Image: "registry.example.com/team/app:1.24.3", Args: []string{"--listen=:8080", "--log-level=info"},
		Ports: []corev1.ContainerPort{{Name: "http", ContainerPort: 8080, Protocol: corev1.ProtocolTCP}},
		Resources: corev1.ResourceRequirements{
			Requests: corev1.ResourceList{"cpu": resource.MustParse("100m"), "memory": resource.MustParse("128Mi")},
			Limits:   corev1.ResourceList{"memory": resource.MustParse("256Mi")},
		},
		VolumeMounts: []corev1.VolumeMount{{Name: "kube-api-access", MountPath: "/var/run/secrets/kubernetes.io/serviceaccount", ReadOnly: true}},
	}
	for i := range 8 {
		container.Env = append(container.Env, corev1.EnvVar{Name: fmt.Sprint("SETTING_", i), Value: fmt.Sprint("value-", i)})
		fields += fmt.Sprintf(`"k:{\"name\":\"SETTING_%d\"}":{".":{},"f:name":{},"f:value":{}},`, i)
	}
	fields += `".":{}},"f:image":{},"f:name":{},"f:resources":{}}},"f:dnsPolicy":{},"f:restartPolicy":{}}}`
	at := metav1.Unix(1700000000, 0)
	p := &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{
			Name: fmt.Sprintf("app-7d4b9c6f5-%05d", n), GenerateName: "app-7d4b9c6f5-", Namespace: namespace,
			UID: "0b7e4c1e-6c53-4c0b-9d0a-3f1f6f0c2a11", ResourceVersion: fmt.Sprint(1000 + n), CreationTimestamp: at,
			Labels:          map[string]string{"app": "app", "pod-template-hash": "7d4b9c6f5"},
			Annotations:     map[string]string{"example.com/decoy": `{"metadata":{"name":"x","namespace":"mine"}}`},
			OwnerReferences: []metav1.OwnerReference{{APIVersion: "apps/v1", Kind: "ReplicaSet", Name: "app-7d4b9c6f5", UID: "5c0f"}},
		},
		Spec:   corev1.PodSpec{Containers: []corev1.Container{container}, NodeName: "node-17", RestartPolicy: "Always", DNSPolicy: "ClusterFirst"},
		Status: corev1.PodStatus{Phase: corev1.PodRunning, PodIP: "10.244.3.17", HostIP: "10.0.0.17", StartTime: &at},
	}
	for _, manager := range []string{"kube-controller-manager", "kubelet"} {
		p.ManagedFields = append(p.ManagedFields, metav1.ManagedFieldsEntry{
			Manager: manager, Operation: "Update", APIVersion: "v1", Time: &at, FieldsType: "FieldsV1", FieldsV1: metav1.NewFieldsV1(fields),
		})
	}
	for _, typ := range []corev1.PodConditionType{corev1.PodInitialized, corev1.PodReady, corev1.ContainersReady, corev1.PodScheduled} {
		p.Status.Conditions = append(p.Status.Conditions, corev1.PodCondition{Type: typ, Status: "True", LastTransitionTime: at})
	}
	return p
}

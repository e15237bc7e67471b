// Package tunnel reaches the port that a sidecar serves on loopback only, through pods/portforward.
package tunnel

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"sync/atomic"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/portforward"
	"k8s.io/client-go/transport/spdy"
	"k8s.io/streaming/pkg/httpstream"

	"ctrlmesh.dev/ctrlmesh/internal/meshpod"
)

// Tunnel leads to one pod. It opens no port on this machine.
type Tunnel struct {
	connection httpstream.Connection
	port       string
	requests   atomic.Int64
}

// Open connects to a meshed pod.
func Open(config *rest.Config, clientset kubernetes.Interface, pod *corev1.Pod) (*Tunnel, error) {
	address := clientset.CoreV1().RESTClient().Post().Namespace(pod.Namespace).Resource("pods").Name(pod.Name).SubResource("portforward").URL()
	transport, upgrader, err := spdy.RoundTripperFor(config)
	if err != nil {
		return nil, err
	}
	overWebSocket, err := portforward.NewSPDYOverWebsocketDialerForStreaming(address, config)
	if err != nil {
		return nil, err
	}
	// As kubectl does: some gateways carry only the one, and older apiservers only the other.
	dialer := portforward.NewFallbackDialerForStreaming(overWebSocket,
		spdy.NewDialerForStreaming(upgrader, &http.Client{Transport: transport}, http.MethodPost, address),
		func(error) bool { return true })
	connection, _, err := dialer.Dial(portforward.PortForwardProtocolV1Name)
	if err != nil {
		return nil, fmt.Errorf("reach pod %s, which takes create on pods/portforward in the namespace %s: %w", pod.Name, pod.Namespace, err)
	}
	return &Tunnel{connection: connection, port: strconv.Itoa(int(meshpod.Ports(pod).Local()))}, nil
}

// Close ends the tunnel, and any answer that is being read.
func (t *Tunnel) Close() { _ = t.connection.Close() }

// Do sends a request, and returns the body of its answer if that is no error.
func (t *Tunnel) Do(ctx context.Context, method, path string, body io.Reader) (io.ReadCloser, error) {
	headers := http.Header{}
	headers.Set(corev1.PortHeader, t.port)
	headers.Set(corev1.PortForwardRequestIDHeader, strconv.FormatInt(t.requests.Add(1), 10))
	headers.Set(corev1.StreamType, corev1.StreamTypeError)
	complaints, err := t.connection.CreateStream(headers)
	if err != nil {
		return nil, err
	}
	_ = complaints.Close() // That ends only this side's half.
	headers.Set(corev1.StreamType, corev1.StreamTypeData)
	data, err := t.connection.CreateStream(headers)
	if err != nil {
		return nil, err
	}
	release := func() { _ = data.Reset(); t.connection.RemoveStreams(complaints, data) }
	stop := context.AfterFunc(ctx, release)
	answer := answer{done: func() { stop(); release() }}
	if answer.Reader, err = exchange(ctx, data, method, path, body); err != nil {
		answer.done()
		return nil, err
	}
	return answer, nil
}

func exchange(ctx context.Context, stream io.ReadWriter, method, path string, body io.Reader) (io.Reader, error) {
	r, err := http.NewRequestWithContext(ctx, method, "http://sidecar"+path, body)
	if err != nil {
		return nil, err
	}
	r.Close = true
	if err := r.Write(stream); err != nil {
		return nil, err
	}
	resp, err := http.ReadResponse(bufio.NewReader(stream), r) //nolint:bodyclose // Resetting the stream closes it.
	if err != nil {
		return nil, fmt.Errorf("its sidecar does not answer; if the mesh is of an earlier release, run `ctrlmesh install` and replace the pod: %w", err)
	}
	if resp.StatusCode != http.StatusOK {
		text, _ := io.ReadAll(io.LimitReader(resp.Body, 1000)) // The status says enough.
		return nil, fmt.Errorf("%s: %s", resp.Status, bytes.TrimSpace(text))
	}
	return resp.Body, nil
}

type answer struct {
	io.Reader
	done func()
}

func (a answer) Close() error {
	a.done()
	return nil
}

// Get reads an answer in JSON.
func Get[T any](ctx context.Context, t *Tunnel, path string) (value T, err error) {
	body, err := t.Do(ctx, http.MethodGet, path, nil)
	if err != nil {
		return value, err
	}
	defer func() { _ = body.Close() }()
	err = json.NewDecoder(body).Decode(&value)
	return value, err
}

// Ask is Get through a tunnel of its own.
func Ask[T any](ctx context.Context, config *rest.Config, clientset kubernetes.Interface, pod *corev1.Pod, path string) (value T, err error) {
	t, err := Open(config, clientset, pod)
	if err != nil {
		return value, err
	}
	defer t.Close()
	return Get[T](ctx, t, path)
}

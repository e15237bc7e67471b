// Package own makes the sidecar's own calls, as the pod's service account: on the Leases and ConfigMaps of its namespace.
// client-go's dynamic client would add 1.3 MiB to every meshed pod.
package own

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"path"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"

	"ctrlmesh.dev/ctrlmesh/internal/election"
	"ctrlmesh.dev/ctrlmesh/internal/wakeup"
	"ctrlmesh.dev/ctrlmesh/proxy/internal/request"
)

// Client is for the objects of one namespace. No forwarded request uses it.
type Client struct {
	// Send knows the apiserver's address.
	Send                            func(*http.Request) (*http.Response, error)
	Namespace, TokenFile, UserAgent string
}

// Objects are those of one kind.
type Objects struct {
	Client
	collection, accept, contentType string
}

// Of takes election.Lease or election.ConfigMap.
func (c Client) Of(kind election.Kind) Objects {
	resource, prefix := kind.Resource(), "/apis"
	if resource.Group == "" {
		prefix = "/api"
	}
	return Objects{c, path.Join(prefix, resource.Group, resource.Version, "namespaces", c.Namespace, resource.Resource), runtime.ContentTypeJSON, runtime.ContentTypeJSON}
}

// Object is what is read of a ConfigMap or a Lease that will not be written back.
type Object struct {
	metav1.ObjectMeta `json:"metadata"`
	Data              map[string]string `json:"data"`
	// Message is that of a watch's error.
	Message string `json:"message"`
}

// Read is a consistent read.
func (o Objects) Read(ctx context.Context, name string) (*Object, error) {
	return decode[Object](o.send(ctx, http.MethodGet, name, nil, nil))
}

// Get is a consistent read of all fields.
func (o Objects) Get(ctx context.Context, name string) (*unstructured.Unstructured, error) {
	return decode[unstructured.Unstructured](o.send(ctx, http.MethodGet, name, nil, nil))
}

// List is a consistent read too. It has the object's metadata if there is one, and a version to watch from.
func (o Objects) List(ctx context.Context, name string) (*metav1.PartialObjectMetadataList, error) {
	o.accept = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1"
	return decode[metav1.PartialObjectMetadataList](o.send(ctx, http.MethodGet, "", request.ByName(name), nil))
}

// Update is a compare-and-swap.
func (o Objects) Update(ctx context.Context, object *unstructured.Unstructured) (*unstructured.Unstructured, error) {
	body, err := object.MarshalJSON()
	if err != nil {
		return nil, err
	}
	return decode[unstructured.Unstructured](o.send(ctx, http.MethodPut, object.GetName(), nil, body))
}

// Patch takes a merge patch.
func (o Objects) Patch(ctx context.Context, name string, patch []byte) error {
	o.contentType = string(types.MergePatchType)
	_, err := decode[unstructured.Unstructured](o.send(ctx, http.MethodPatch, name, nil, patch))
	return err
}

// Watch hands on an object's changes after a version, or with "" from its present state, until the watch or ctx ends.
func (o Objects) Watch(ctx context.Context, name, version string, changed func(watch.EventType, *Object)) error {
	query := request.ByName(name)
	query.Set("watch", "true")
	query.Set("resourceVersion", version)
	body, err := o.send(ctx, http.MethodGet, "", query, nil)
	if err != nil {
		return err
	}
	defer func() { _ = body.Close() }()
	for events := json.NewDecoder(body); ; {
		var event struct {
			Type   watch.EventType
			Object Object
		}
		switch err := events.Decode(&event); {
		case errors.Is(err, io.EOF) || ctx.Err() != nil:
			return nil
		case err != nil:
			return err
		case event.Type == watch.Error:
			return errors.New(event.Object.Message)
		}
		changed(event.Type, &event.Object)
	}
}

// send reads the token for each request. They are few, and it is then never stale. Callers retry, so it only keeps them
// waiting for as long as a busy apiserver asks.
func (o Objects) send(ctx context.Context, method, name string, query url.Values, body []byte) (io.ReadCloser, error) {
	token, err := os.ReadFile(o.TokenFile)
	if err != nil {
		return nil, fmt.Errorf("read the pod's token: %w", err)
	}
	target := url.URL{Path: path.Join(o.collection, name), RawQuery: query.Encode()}
	r, err := http.NewRequestWithContext(ctx, method, target.String(), bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	r.Header = http.Header{"Authorization": {"Bearer " + strings.TrimSpace(string(token))}, "User-Agent": {o.UserAgent}, "Accept": {o.accept}, "Content-Type": {o.contentType}}
	resp, err := o.Send(r)
	if err != nil {
		return nil, fmt.Errorf("%s %s: %w", method, target.Path, err)
	}
	if resp.StatusCode < http.StatusMultipleChoices {
		return resp.Body, nil
	}
	status, err := decode[metav1.Status](resp.Body, nil)
	if err != nil || status.Message == "" {
		return nil, fmt.Errorf("%s %s: %s", method, target.Path, resp.Status)
	}
	refusal := &apierrors.StatusError{ErrStatus: *status}
	seconds, _ := apierrors.SuggestsClientDelay(refusal)
	wakeup.Sleep(ctx, time.Duration(seconds)*time.Second)
	return nil, refusal
}

func decode[T any](body io.ReadCloser, err error) (*T, error) {
	if err != nil {
		return nil, err
	}
	defer func() { _ = body.Close() }()
	text, err := io.ReadAll(body)
	if err != nil {
		return nil, err
	}
	decoded := new(T)
	return decoded, json.Unmarshal(text, decoded)
}

package request

import (
	"bytes"
	"compress/gzip"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strconv"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"ctrlmesh.dev/ctrlmesh/proxy/internal/wire"
)

// Status returns a failure as the apiserver would report it.
func Status(code int, reason metav1.StatusReason, message string) *metav1.Status {
	return &metav1.Status{
		TypeMeta: metav1.TypeMeta{Kind: "Status", APIVersion: "v1"},
		Status:   metav1.StatusFailure,
		Code:     int32(code),
		Reason:   reason,
		Message:  message,
	}
}

// Refuse answers with a Status. It is JSON, which every client reads, on one line, as kube-rs needs.
func Refuse(code int, reason metav1.StatusReason, message string) *http.Response {
	return respondWith(Status(code, reason, message))
}

// RefuseForNow is Refuse with a Retry-After of at least one second, without which client-go does not retry.
func RefuseForNow(code int, reason metav1.StatusReason, message string, seconds int) *http.Response {
	seconds = max(seconds, 1)
	status := Status(code, reason, message)
	status.Details = &metav1.StatusDetails{RetryAfterSeconds: int32(seconds)}
	resp := respondWith(status)
	resp.Header.Set("Retry-After", strconv.Itoa(seconds))
	return resp
}

// refusedByHeader tells the earlier stages, and a curious client, which part of the mesh has refused a request.
const refusedByHeader = "Ctrlmesh-Refused-By"

// ByFence is what RefusedBy says of the fence's refusals.
const ByFence = "the fence"

// Sign marks a refusal as that of one part of the mesh.
func Sign(refusal *http.Response, by string) *http.Response {
	refusal.Header.Set(refusedByHeader, by)
	return refusal
}

// RefusedBy returns what Sign was given, or "".
func RefusedBy(resp *http.Response) string { return resp.Header.Get(refusedByHeader) }

// NotFound answers as the apiserver does for an object that does not exist.
func NotFound(resource schema.GroupResource, name string) *http.Response {
	status := Status(http.StatusNotFound, metav1.StatusReasonNotFound, fmt.Sprintf("%s %q not found", resource, name))
	status.Details = &metav1.StatusDetails{Name: name, Group: resource.Group, Kind: resource.Resource}
	return respondWith(status)
}

// Success answers a delete.
func Success() *http.Response {
	return Respond(http.StatusOK, "application/json", []byte(`{"kind":"Status","apiVersion":"v1","status":"Success"}`+"\n"))
}

// BadRequest refuses a request that the proxy cannot read.
func BadRequest(what string, cause error) *http.Response {
	return Refuse(http.StatusBadRequest, metav1.StatusReasonBadRequest, fmt.Sprintf("ctrlmesh: %s: %v", what, cause))
}

func respondWith(status *metav1.Status) *http.Response {
	body, _ := json.Marshal(status) // Strings and integers always encode.
	return Respond(int(status.Code), "application/json", append(body, '\n'))
}

// Respond makes a response.
func Respond(code int, contentType string, body []byte) *http.Response {
	resp := &http.Response{StatusCode: code, Header: http.Header{"Content-Type": {contentType}}}
	Replace(resp, body)
	return resp
}

// Replace gives a response, whose body has been closed, another one.
func Replace(resp *http.Response, body []byte) {
	resp.Body, resp.ContentLength = io.NopCloser(bytes.NewReader(body)), int64(len(body))
	resp.Header.Set("Content-Length", strconv.Itoa(len(body)))
}

// ReadAll returns the body of a response about one object, and leaves it readable.
func ReadAll(resp *http.Response) ([]byte, error) {
	source := resp.Body
	defer func() { _ = source.Close() }()
	body, err := io.ReadAll(io.LimitReader(source, maxBody+1))
	if err == nil && len(body) > maxBody {
		err = fmt.Errorf("the response is larger than %d MiB", maxBody>>20)
	}
	Replace(resp, body)
	return body, err
}

// AskReadable changes a request so that the proxy can read its answer. That leaves it to the transport whether to use gzip.
func AskReadable(r *http.Request) {
	r.Header.Set("Accept", wire.Negotiate(r.Header.Get("Accept")))
	r.Header.Del("Accept-Encoding")
}

// Open prepares a response for editing, and returns its format and its plain body.
func Open(resp *http.Response) (wire.Format, io.Reader, error) {
	format, err := wire.FormatOf(resp.Header.Get("Content-Type"))
	if err != nil {
		return 0, nil, err
	}
	resp.Header.Del("Content-Length")
	resp.ContentLength = -1
	if resp.Header.Get("Content-Encoding") != "gzip" {
		return format, resp.Body, nil
	}
	resp.Header.Del("Content-Encoding")
	body, err := gzip.NewReader(resp.Body)
	return format, body, err
}

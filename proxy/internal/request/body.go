package request

import (
	"bytes"
	"fmt"
	"io"
	"net/http"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"ctrlmesh.dev/ctrlmesh/proxy/internal/wire"
)

// maxBody bounds a body that the proxy has to hold. The apiserver's own limit is 3 MiB.
const maxBody = 16 << 20

// Receive reads the body of a write into Info.Body, and sets Info.DryRun. That comes before any delay, because on
// HTTP/1.1 a client is seen to leave only once its body has been read. It returns the refusal of a body that it cannot read.
func Receive(r *http.Request) *http.Response {
	info := From(r.Context())
	if !info.IsWrite() || info.IsConnect() {
		return nil
	}
	var body bytes.Buffer
	if r.ContentLength <= maxBody {
		body.Grow(int(max(r.ContentLength, 0)) + bytes.MinRead)
		if _, err := body.ReadFrom(io.LimitReader(r.Body, maxBody+1)); err != nil {
			return BadRequest("cannot read the request's body", err)
		}
	}
	if r.ContentLength > maxBody || body.Len() > maxBody {
		return Refuse(http.StatusRequestEntityTooLarge, metav1.StatusReasonRequestEntityTooLarge,
			fmt.Sprintf("ctrlmesh: the request's body is larger than %d MiB", maxBody>>20))
	}
	info.Body, info.ContentType = body.Bytes(), r.Header.Get("Content-Type")
	setBody(r, info.Body)

	info.DryRun = len(info.Query["dryRun"]) > 0
	switch {
	case info.IsEviction():
		info.DryRun = info.DryRun || wire.EvictionIsDryRun(info.ContentType, info.Body)
	case r.Method == http.MethodDelete && len(info.Body) > 0:
		info.DryRun = wire.DeleteIsDryRun(info.ContentType, info.Body) // The apiserver then ignores the URL's options.
	}
	return nil
}

// WithBody returns a copy of a write with another body, which the later stages also find in its Info.
func WithBody(r *http.Request, contentType string, body []byte) *http.Request {
	info := *From(r.Context())
	info.Body, info.ContentType = body, contentType
	r = r.Clone(With(r.Context(), &info))
	r.Header.Set("Content-Type", contentType)
	setBody(r, body)
	return r
}

// AsDryRun returns a copy of a create, update or patch that stores nothing.
func AsDryRun(r *http.Request) *http.Request {
	info := From(r.Context())
	r = WithBody(r, info.ContentType, info.Body)
	query := r.URL.Query()
	query.Set("dryRun", metav1.DryRunAll)
	r.URL.RawQuery, From(r.Context()).DryRun = query.Encode(), true
	return r
}

func setBody(r *http.Request, body []byte) {
	r.GetBody = func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(body)), nil }
	r.Body, _ = r.GetBody()
	r.ContentLength, r.TransferEncoding = int64(len(body)), nil
}

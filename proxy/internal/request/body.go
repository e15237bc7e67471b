package request

import (
	"bytes"
	"fmt"
	"io"
	"net/http"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"ctrlmesh.dev/ctrlmesh/proxy/internal/wire"
)

// maxBody bounds a body that the proxy has to read. The apiserver's own limit is 3 MiB.
const maxBody = 16 << 20

// Body reads the request's body, and leaves it readable. If that fails it answers the request and returns false.
func Body(w http.ResponseWriter, r *http.Request) ([]byte, bool) {
	info := From(r.Context())
	if info.body != nil {
		SetBody(r, info.body)
		return info.body, true
	}
	var body bytes.Buffer
	if r.ContentLength <= maxBody {
		body.Grow(int(max(r.ContentLength, 0)) + bytes.MinRead)
		if _, err := body.ReadFrom(io.LimitReader(r.Body, maxBody+1)); err != nil {
			Fail(w, http.StatusBadRequest, metav1.StatusReasonBadRequest, "ctrlmesh: cannot read the request's body: "+err.Error())
			return nil, false
		}
	}
	if r.ContentLength > maxBody || body.Len() > maxBody {
		Fail(w, http.StatusRequestEntityTooLarge, metav1.StatusReasonRequestEntityTooLarge,
			fmt.Sprintf("ctrlmesh: the request's body is larger than %d MiB", maxBody>>20))
		return nil, false
	}
	SetBody(r, body.Bytes())
	return body.Bytes(), true
}

// SetBody replaces the request's body.
func SetBody(r *http.Request, body []byte) {
	From(r.Context()).body = body
	r.GetBody = func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(body)), nil }
	r.Body, _ = r.GetBody()
	r.ContentLength, r.TransferEncoding = int64(len(body)), nil
}

// Receive reads the body of a write, and sets Info.DryRun. That comes before any delay, because on HTTP/1.1 a
// client is seen to leave only once its body has been read. If it fails it answers the request and returns false.
func Receive(w http.ResponseWriter, r *http.Request) bool {
	info := From(r.Context())
	if !info.IsWrite() || info.IsConnect() {
		return true
	}
	body, ok := Body(w, r)
	info.DryRun = len(info.Query["dryRun"]) > 0
	switch contentType := r.Header.Get("Content-Type"); {
	case info.Verb == Create && info.Subresource == "eviction":
		info.DryRun = info.DryRun || wire.EvictionIsDryRun(contentType, body)
	case r.Method == http.MethodDelete && len(body) > 0:
		info.DryRun = wire.DeleteIsDryRun(contentType, body) // The apiserver then ignores the URL's options.
	}
	return ok
}

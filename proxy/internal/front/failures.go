package front

import (
	"errors"
	"log/slog"
	"net/http"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"ctrlmesh.dev/ctrlmesh/proxy/internal/request"
)

// AnswerFailures returns the stage that answers a request which got no answer from the later stages.
func AnswerFailures(log *slog.Logger) request.Stage {
	return func(r *http.Request, next http.RoundTripper) (*http.Response, error) {
		resp, err := next.RoundTrip(r)
		if err == nil || errors.Is(err, request.ErrAbort) {
			return resp, err
		}
		logFailure(log, r, err)
		request.From(r.Context()).Unanswered = true
		return failure(r, err), nil
	}
}

// failure invites a retry only if that is harmless.
func failure(r *http.Request, err error) *http.Response {
	message := "ctrlmesh: no answer from the apiserver: " + err.Error()
	if errors.Is(err, request.ErrNotSent) || r.Method == http.MethodGet {
		return request.RefuseForNow(http.StatusServiceUnavailable, metav1.StatusReasonServiceUnavailable, message, 1)
	}
	return request.Refuse(http.StatusBadGateway, metav1.StatusReasonInternalError, message+"; the request may have taken effect")
}

// logFailure leaves out what the client or the proxy itself has caused.
func logFailure(log *slog.Logger, r *http.Request, err error) {
	if r.Context().Err() == nil && !errors.Is(err, request.ErrAbort) && !errors.Is(err, request.ErrExpired) {
		log.Warn("A request to the apiserver failed", "method", r.Method, "path", r.URL.Path, "error", err)
	}
}

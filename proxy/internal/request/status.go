package request

import (
	"encoding/json"
	"net/http"
	"strconv"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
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

// Fail answers with a Status. It is JSON, which every client reads, on one line, as kube-rs needs.
func Fail(w http.ResponseWriter, code int, reason metav1.StatusReason, message string) {
	write(w, Status(code, reason, message))
}

// FailRetry is Fail with a Retry-After of at least one second, without which client-go does not retry.
func FailRetry(w http.ResponseWriter, code int, reason metav1.StatusReason, message string, seconds int) {
	seconds = max(seconds, 1)
	status := Status(code, reason, message)
	status.Details = &metav1.StatusDetails{RetryAfterSeconds: int32(seconds)}
	w.Header().Set("Retry-After", strconv.Itoa(seconds))
	write(w, status)
}

func write(w http.ResponseWriter, status *metav1.Status) {
	body, _ := json.Marshal(status) // Strings and integers always encode.
	body = append(body, '\n')
	h := w.Header()
	h.Del("Content-Encoding")
	h.Set("Content-Type", "application/json")
	h.Set("Content-Length", strconv.Itoa(len(body)))
	w.WriteHeader(int(status.Code))
	_, _ = w.Write(body) // A client that has gone needs no answer.
}

// Package front is the start of the proxy's chain. It receives the operator's requests, and writes the chain's responses
// back. A response that breaks off reaches the client as an error, never as a short success.
package front

import (
	"log/slog"
	"maps"
	"net/http"
	"net/http/httputil"
	"strings"

	"ctrlmesh.dev/ctrlmesh/proxy/internal/request"
	"ctrlmesh.dev/ctrlmesh/proxy/internal/wire"
)

// Handler stands in for the apiserver.
type Handler struct {
	chain http.RoundTripper
	// streams serves protocol upgrades, and responses whose bytes cannot wait, from the same chain.
	streams *httputil.ReverseProxy
	log     *slog.Logger
}

// New returns a Handler that sends every request down the chain.
func New(chain http.RoundTripper, log *slog.Logger) *Handler {
	h := &Handler{chain: chain, log: log}
	h.streams = &httputil.ReverseProxy{
		Rewrite:       func(r *httputil.ProxyRequest) { r.Out.URL.RawQuery = r.In.URL.RawQuery },
		Transport:     chain,
		FlushInterval: -1,
		ErrorHandler:  func(_ http.ResponseWriter, r *http.Request, err error) { h.abort(r, err) },
		ErrorLog:      slog.NewLogLogger(log.Handler(), slog.LevelInfo),
	}
	return h
}

func (h *Handler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	info, err := request.Parse(r)
	if err != nil {
		_ = Write(w, r, request.BadRequest("cannot read the request", err)) // A client that has gone needs no answer.
		return
	}
	r = r.WithContext(request.With(r.Context(), info))
	switch refusal := request.Receive(r); {
	case refusal != nil:
		err = Write(w, r, refusal)
	case info.WebSocket:
		err = h.serveWebSocket(w, r)
	case !info.IsWatch() && (mayStream(info) || r.Header.Get("Upgrade") != ""):
		h.streams.ServeHTTP(w, r)
	default:
		var resp *http.Response
		if resp, err = h.send(r); err == nil {
			err = Write(w, r, resp)
		}
	}
	if err != nil {
		h.abort(r, err)
	}
}

// mayStream is true for logs, proxied services and the subresources of aggregated APIs.
func mayStream(info *request.Info) bool {
	switch info.Subresource {
	case "", "status", "scale", "eviction", "binding", "finalize", "token":
		return false
	}
	return true
}

func (h *Handler) send(r *http.Request) (*http.Response, error) {
	dropHopHeaders(r.Header)
	if _, ok := r.Header["User-Agent"]; !ok {
		r.Header["User-Agent"] = []string{""} // Go would send its own, which would become the field manager.
	}
	return h.chain.RoundTrip(r)
}

// Write copies a response to the client, and closes it. If the body fails before any of it is sent, the client is told
// so by a Status.
func Write(w http.ResponseWriter, r *http.Request, resp *http.Response) error {
	defer func() { _ = resp.Body.Close() }()
	out := &responseWriter{w: w, resp: resp}
	events := request.EventsOf(resp)
	if events == nil {
		err := wire.Copy(out, resp.Body)
		if err != nil && !out.begun {
			return Write(w, r, failure(r, err))
		}
		out.begin()
		return err
	}
	// Some clients parse chunk by chunk, so each event is a chunk of its own.
	flusher := http.NewResponseController(w)
	out.begin()
	if err := flusher.Flush(); err != nil {
		return err
	}
	return events.Deliver(func(event []byte) error {
		if _, err := w.Write(event); err != nil {
			return err
		}
		return flusher.Flush()
	})
}

// responseWriter sends a response's status and headers with the first bytes of its body.
type responseWriter struct {
	w     http.ResponseWriter
	resp  *http.Response
	begun bool
}

func (o *responseWriter) begin() {
	if !o.begun {
		o.begun = true
		dropHopHeaders(o.resp.Header)
		maps.Copy(o.w.Header(), o.resp.Header)
		o.w.WriteHeader(o.resp.StatusCode)
	}
}

func (o *responseWriter) Write(b []byte) (int, error) {
	o.begin()
	return o.w.Write(b)
}

func dropHopHeaders(h http.Header) {
	for _, names := range h["Connection"] {
		for name := range strings.SplitSeq(names, ",") {
			h.Del(strings.TrimSpace(name))
		}
	}
	for _, name := range [...]string{"Connection", "Keep-Alive", "Proxy-Authorization", "Proxy-Connection", "Te", "Trailer", "Upgrade"} {
		delete(h, name)
	}
}

// abort resets the client's connection or stream, the only way to take back a 200.
func (h *Handler) abort(r *http.Request, err error) {
	logFailure(h.log, r, err)
	panic(http.ErrAbortHandler)
}

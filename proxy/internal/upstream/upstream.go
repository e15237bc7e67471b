// Package upstream sends the operator's requests to the apiserver, with the operator's own credentials and no
// others, and relays the answers. A response that breaks off reaches the client as an error, never as a short success.
package upstream

import (
	"context"
	"errors"
	"io"
	"net/http"
	"net/http/httputil"
	"strings"

	"go.uber.org/zap"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"ctrlmesh.dev/ctrlmesh/proxy/internal/request"
	"ctrlmesh.dev/ctrlmesh/proxy/internal/wire"
)

// Client is the last handler of the chain. Stages that edit a response use its parts instead.
type Client struct {
	address   string
	transport *transport
	streams   *httputil.ReverseProxy
	log       *zap.Logger
}

// New returns a Client that has not yet connected.
func New(opts Options, log *zap.Logger) *Client {
	c := &Client{address: opts.Address, transport: newTransport(opts), log: log}
	c.streams = &httputil.ReverseProxy{
		Rewrite: func(r *httputil.ProxyRequest) {
			r.Out.URL.Scheme, r.Out.URL.Host, r.Out.Host = "https", c.address, ""
			r.Out.URL.RawQuery = r.In.URL.RawQuery
		},
		Transport:     c.transport.others,
		FlushInterval: -1,
		ErrorHandler:  c.Fail,
		ErrorLog:      zap.NewStdLog(log),
	}
	return c
}

// Close drops the idle connections.
func (c *Client) Close() { c.transport.closeIdle() }

// ServeHTTP passes a request and its answer on unchanged.
func (c *Client) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	switch info := request.From(r.Context()); {
	case info.IsWatch():
		c.Watch(w, r, nil)
	case mayStream(info) || r.Header.Get("Upgrade") != "":
		c.streams.ServeHTTP(w, r)
	default:
		if resp, ok := c.Send(w, r); ok {
			c.Relay(w, r, resp)
		}
	}
}

// mayStream is true for logs, proxied services and the subresources of aggregated APIs, whose bytes cannot wait.
func mayStream(info *request.Info) bool {
	switch info.Subresource {
	case "", "status", "scale", "eviction", "binding", "finalize", "token":
		return false
	}
	return true
}

// Send forwards r. If that fails it answers the request and returns false.
func (c *Client) Send(w http.ResponseWriter, r *http.Request) (*http.Response, bool) {
	resp, err := c.roundTrip(r)
	if err != nil {
		c.Fail(w, r, err)
	}
	return resp, err == nil
}

// roundTrip shares r's headers with the outgoing request. ReverseProxy's copies of them cost more than all stages do.
func (c *Client) roundTrip(r *http.Request) (*http.Response, error) {
	out, target := *r, *r.URL
	target.Scheme, target.Host = "https", c.address
	out.URL, out.Host, out.RequestURI, out.Close = &target, "", "", false
	if out.ContentLength == 0 {
		out.Body = nil
	}
	dropHopHeaders(out.Header)
	if _, ok := out.Header["User-Agent"]; !ok {
		out.Header["User-Agent"] = []string{""} // Go would send its own, which would become the field manager.
	}
	if out.Method == http.MethodGet && out.Body == nil {
		return c.transport.reads.RoundTrip(&out)
	}
	return c.transport.others.RoundTrip(&out)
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

// Relay copies a response to the client, and closes it.
func (c *Client) Relay(w http.ResponseWriter, r *http.Request, resp *http.Response) {
	c.Rewrite(w, r, resp, func(dst io.Writer) error { return wire.Copy(dst, resp.Body) })
}

// Rewrite answers with the status and headers of resp and the body that write produces, and closes resp.
// Nothing is sent before the first write, so an early failure is still a proper error.
func (c *Client) Rewrite(w http.ResponseWriter, r *http.Request, resp *http.Response, write func(io.Writer) error) {
	defer func() { _ = resp.Body.Close() }()
	if err := r.Context().Err(); err != nil {
		c.Fail(w, r, err) // If a new view cancelled this list, the list may be newer than that view's floor.
		return
	}
	dst := &lazyWriter{w: w, resp: resp}
	switch err := write(dst); {
	case err == nil:
	case dst.begun:
		c.abort(r, err)
	default:
		c.Fail(w, r, err)
	}
}

type lazyWriter struct {
	w     http.ResponseWriter
	resp  *http.Response
	begun bool
}

func (l *lazyWriter) Write(b []byte) (int, error) {
	if !l.begun {
		l.begun = true
		writeHeader(l.w, l.resp)
	}
	if len(b) == 0 {
		return 0, nil
	}
	return l.w.Write(b)
}

func writeHeader(w http.ResponseWriter, resp *http.Response) {
	dropHopHeaders(resp.Header)
	header := w.Header()
	for name, values := range resp.Header {
		header[name] = values
	}
	w.WriteHeader(resp.StatusCode)
}

// Fail answers a request to which the apiserver gave no usable answer. It invites a retry only if that is harmless.
func (c *Client) Fail(w http.ResponseWriter, r *http.Request, err error) {
	if cause := context.Cause(r.Context()); cause != nil {
		err = cause
	}
	c.report(r, err)
	message := "ctrlmesh: no answer from the apiserver: " + err.Error()
	if errors.As(err, new(unreachable)) || r.Method == http.MethodGet {
		request.FailRetry(w, http.StatusServiceUnavailable, metav1.StatusReasonServiceUnavailable, message, 1)
		return
	}
	request.From(r.Context()).InDoubt = true
	request.Fail(w, http.StatusBadGateway, metav1.StatusReasonInternalError, message+"; the request may have taken effect")
}

// abort resets the client's connection or stream, the only way to take back a 200.
func (c *Client) abort(r *http.Request, err error) {
	c.report(r, err)
	panic(http.ErrAbortHandler)
}

func (c *Client) report(r *http.Request, err error) {
	if r.Context().Err() == nil {
		c.log.Warn("A request to the apiserver failed", zap.String("method", r.Method), zap.String("path", r.URL.Path), zap.Error(err))
	}
}

// Package socket serves watches that are asked for over WebSocket, as fabric8 does, from plain ones.
// Later stages thus see one kind of watch only.
package socket

import (
	"context"
	"encoding/base64"
	"net/http"
	"strings"

	"github.com/coder/websocket"

	"ctrlmesh.dev/ctrlmesh/proxy/internal/request"
	"ctrlmesh.dev/ctrlmesh/proxy/internal/wire"
)

// tokenProtocol carries the bearer token of a client that cannot set headers on a WebSocket.
const tokenProtocol = "base64url.bearer.authorization.k8s.io."

// Wrap returns next with WebSocket watches added. next must write one whole event at a time.
func Wrap(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if !request.From(r.Context()).IsWatch() || !strings.EqualFold(r.Header.Get("Upgrade"), "websocket") {
			next.ServeHTTP(w, r)
			return
		}
		ctx, cancel := context.WithCancel(r.Context())
		defer cancel()
		plain := r.Clone(ctx)
		s := &stream{ResponseWriter: w, handshake: r, protocols: makePlain(plain.Header), ctx: ctx, cancel: cancel}
		defer func() {
			if s.conn != nil {
				_ = s.conn.CloseNow() // After a panic, which must not look like an orderly end.
			}
		}()
		next.ServeHTTP(s, plain)
		if s.conn != nil {
			_ = s.conn.Close(websocket.StatusNormalClosure, "")
		}
	})
}

// makePlain removes the handshake from the headers, and returns the subprotocols that were offered.
func makePlain(h http.Header) (protocols []string) {
	for _, offer := range h.Values("Sec-Websocket-Protocol") {
		for protocol := range strings.SplitSeq(offer, ",") {
			protocol = strings.TrimSpace(protocol)
			encoded, isToken := strings.CutPrefix(protocol, tokenProtocol)
			if !isToken {
				protocols = append(protocols, protocol)
			} else if token, err := base64.RawURLEncoding.DecodeString(encoded); err == nil && h.Get("Authorization") == "" {
				h.Set("Authorization", "Bearer "+string(token))
			}
		}
	}
	for name := range h {
		if name == "Upgrade" || name == "Connection" || strings.HasPrefix(name, "Sec-Websocket-") {
			delete(h, name)
		}
	}
	return protocols
}

// stream accepts the WebSocket when the watch succeeds. A refusal stays an HTTP response, as with the apiserver.
type stream struct {
	http.ResponseWriter
	handshake *http.Request
	protocols []string
	ctx       context.Context
	cancel    context.CancelFunc

	conn   *websocket.Conn
	format wire.Format
	err    error
}

func (s *stream) WriteHeader(code int) {
	if code != http.StatusOK {
		s.ResponseWriter.WriteHeader(code)
		return
	}
	s.format, _ = wire.FormatOf(s.Header().Get("Content-Type")) // The next handler has checked it.
	// The origin does not matter: there is no browser, and no cookie that it could send.
	s.conn, s.err = websocket.Accept(s.ResponseWriter, s.handshake, &websocket.AcceptOptions{Subprotocols: s.protocols, InsecureSkipVerify: true})
	if s.err != nil {
		s.cancel()
		return
	}
	go func() { // Reading answers pings, and notices that the client has gone.
		defer s.cancel()
		for {
			if _, _, err := s.conn.Read(s.ctx); err != nil {
				return
			}
		}
	}()
}

func (s *stream) Write(event []byte) (int, error) {
	if s.err != nil {
		return 0, s.err
	}
	if s.conn == nil {
		return s.ResponseWriter.Write(event)
	}
	kind := websocket.MessageText
	if s.format == wire.Protobuf {
		kind = websocket.MessageBinary
	}
	return len(event), s.conn.Write(s.ctx, kind, s.format.Unframe(event))
}

// Flush has nothing to do: each message is sent as it is written.
func (s *stream) Flush() {}

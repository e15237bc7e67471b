package front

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

// serveWebSocket serves a watch that is asked for over WebSocket, as fabric8 does, from a plain one. The stages thus
// see one kind of watch only. A refusal stays an HTTP response, as with the apiserver.
func (h *Handler) serveWebSocket(w http.ResponseWriter, r *http.Request) error {
	ctx, cancel := context.WithCancel(r.Context())
	defer cancel()
	plain := r.Clone(ctx)
	protocols := makePlain(plain.Header)
	resp, err := h.send(plain)
	if err != nil {
		return err
	}
	events := request.EventsOf(resp)
	if events == nil {
		return Write(w, r, resp)
	}
	defer func() { _ = events.Close() }()

	// This switches off the check of the Origin header, not of TLS. There is no browser, and no cookie that it could send.
	conn, err := websocket.Accept(w, r, &websocket.AcceptOptions{Subprotocols: protocols, InsecureSkipVerify: true})
	if err != nil {
		return nil // Accept has answered.
	}
	defer func() { _ = conn.CloseNow() }()
	go func() { // Reading answers pings, and notices that the client has gone.
		defer cancel()
		for {
			if _, _, err := conn.Read(ctx); err != nil {
				return
			}
		}
	}()
	kind := websocket.MessageText
	if events.Format == wire.Protobuf {
		kind = websocket.MessageBinary
	}
	err = events.Deliver(func(event []byte) error { return conn.Write(ctx, kind, events.Format.Unframe(event)) })
	if err == nil {
		_ = conn.Close(websocket.StatusNormalClosure, "")
	} else if ctx.Err() == nil {
		return err
	}
	return nil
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

package egress

import (
	"bufio"
	"cmp"
	"context"
	"crypto/tls"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"sync"
	"time"

	socks "golang.org/x/net/proxy"

	"ctrlmesh.dev/ctrlmesh/proxy/internal/match"
)

// tunnel is the far side of a CONNECT whose bytes the proxy does not read. met are the rules that it was judged by.
type tunnel struct {
	net.Conn
	call *match.Call
	met  []hostRule
}

// serveTunnel connects to the host of a CONNECT, and copies both ways until both ends have finished.
func (s *Server) serveTunnel(w http.ResponseWriter, r *http.Request, t *tunnel) {
	// A client may finish its half before it has an answer, which would end the request's context.
	far, fromFar, err := s.dialTunnel(context.WithoutCancel(r.Context()), r.URL.Host)
	if t.Conn = far; err == nil {
		defer s.cutTunnels(func(other *tunnel) bool { return other == t })
		err = s.track(t)
	}
	if err != nil {
		http.Error(w, fmt.Sprintf("ctrlmesh: connect to %s: %v", r.URL.Host, err), http.StatusBadGateway)
		return
	}
	near, fromNear, err := acceptConnect(w)
	if err != nil {
		return
	}
	defer func() { _ = near.Close() }()
	pass := func(to net.Conn, from io.Reader) {
		_, err := io.Copy(to, from)
		if half, ok := to.(interface{ CloseWrite() error }); err != nil || !ok || half.CloseWrite() != nil {
			_, _ = near.Close(), far.Close()
		}
	}
	var sending sync.WaitGroup
	sending.Go(func() { pass(far, fromNear) })
	pass(near, fromFar)
	sending.Wait()
}

// acceptConnect answers a CONNECT. The reader begins with whatever the client has sent behind it.
func acceptConnect(w http.ResponseWriter) (net.Conn, *bufio.Reader, error) {
	conn, buffered, err := http.NewResponseController(w).Hijack()
	if err != nil {
		http.Error(w, "ctrlmesh: "+err.Error(), http.StatusInternalServerError)
		return nil, nil, err
	}
	_, _ = io.WriteString(conn, "HTTP/1.1 200 Connection established\r\n\r\n") // If this fails, so does the next read.
	return conn, buffered.Reader, nil
}

// dialTunnel goes through the proxy that the pod had, if any. The connection is to be read by the reader.
func (s *Server) dialTunnel(ctx context.Context, address string) (conn net.Conn, reader io.Reader, err error) {
	via, err := s.nextProxy(&url.URL{Scheme: "https", Host: address})
	switch {
	case err != nil:
	case via == nil:
		conn, err = dialer.DialContext(ctx, "tcp", address)
	case via.Scheme == "http":
		if conn, err = dialer.DialContext(ctx, "tcp", net.JoinHostPort(via.Hostname(), cmp.Or(via.Port(), "80"))); err == nil {
			return askForTunnel(conn, via.User, address)
		}
	case via.Scheme == "https":
		secure := tls.Dialer{NetDialer: &dialer, Config: &tls.Config{RootCAs: s.transport().TLSClientConfig.RootCAs, MinVersion: tls.VersionTLS12}}
		if conn, err = secure.DialContext(ctx, "tcp", net.JoinHostPort(via.Hostname(), cmp.Or(via.Port(), "443"))); err == nil {
			return askForTunnel(conn, via.User, address)
		}
	default:
		var through socks.Dialer
		if through, err = socks.FromURL(via, &dialer); err == nil {
			conn, err = through.Dial("tcp", address)
		}
	}
	return conn, conn, err
}

// askForTunnel sends a CONNECT to the pod's own proxy.
func askForTunnel(conn net.Conn, user *url.Userinfo, address string) (net.Conn, io.Reader, error) {
	connect := &http.Request{Method: http.MethodConnect, URL: &url.URL{Opaque: address}, Host: address, Header: http.Header{}}
	if password, _ := user.Password(); user != nil {
		connect.Header.Set("Proxy-Authorization", "Basic "+base64.StdEncoding.EncodeToString([]byte(user.Username()+":"+password)))
	}
	reader := bufio.NewReader(conn)
	_, _ = conn.SetDeadline(time.Now().Add(headerTimeout)), connect.Write(conn) // If these fail, so does the read.
	resp, err := http.ReadResponse(reader, connect)                             //nolint:bodyclose // Its body is the tunnel.
	if err == nil && resp.StatusCode != http.StatusOK {
		err = errors.New(resp.Status)
	}
	if err = cmp.Or(err, conn.SetDeadline(time.Time{})); err != nil {
		_ = conn.Close()
		return nil, nil, fmt.Errorf("the pod's own HTTPS_PROXY: %w", err)
	}
	return conn, reader, nil
}

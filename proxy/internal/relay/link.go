package relay

import (
	"context"
	"errors"
	"io"
	"net"
	"sync"
	"sync/atomic"
	"time"
)

const (
	bufferSize = 8 << 10
	// closingPatience is the longest that a connection is kept for the sake of an answer. It is an admission's default timeout.
	closingPatience = 10 * time.Second
	// A connection is idle after a long pause. One that is in steady use is closed just after an answer, when its next request is furthest off.
	longPause, afterAnswer = time.Second, 2 * time.Millisecond
)

// link is one connection that is passed on.
type link struct {
	caller, server *net.TCPConn
	opened         time.Time
	// outdated, if set, ends when the connection would go elsewhere.
	outdated context.Context
	// answered is when the server last sent something, in Unix nanoseconds, or 0 if the caller has since.
	answered atomic.Int64
}

// run copies both ways until both ends have closed. If ctx ends or the link is outdated, it closes the link between two requests.
func (l *link) run(ctx context.Context) {
	defer l.close()
	l.answered.Store(l.opened.UnixNano())
	defer context.AfterFunc(ctx, l.closeWhenIdle)()
	if l.outdated != nil {
		defer context.AfterFunc(l.outdated, l.closeWhenIdle)()
	}
	var copying sync.WaitGroup
	copying.Go(func() { l.copy(l.server, l.caller, func() { l.answered.Store(0) }) })
	l.copy(l.caller, l.server, func() { l.answered.Store(time.Now().UnixNano()) })
	copying.Wait()
}

func (l *link) copy(to, from *net.TCPConn, moved func()) {
	for buffer := make([]byte, bufferSize); ; {
		n, err := from.Read(buffer)
		if err == nil {
			moved()
			_, err = to.Write(buffer[:n])
		}
		if errors.Is(err, io.EOF) && to.CloseWrite() == nil {
			return
		} else if err != nil {
			l.close()
			return
		}
	}
}

// closeWhenIdle cannot read the protocol, so it waits for a pause after an answer. On a new connection that may be part of a handshake.
func (l *link) closeWhenIdle() {
	for start := time.Now(); time.Since(start) < closingPatience; time.Sleep(time.Millisecond) {
		at, pause := l.answered.Load(), longPause
		if at > start.UnixNano() && at > l.opened.Add(longPause).UnixNano() {
			pause = afterAnswer
		}
		if at != 0 && time.Since(time.Unix(0, at)) > pause {
			break
		}
	}
	l.close()
}

func (l *link) close() {
	_ = l.caller.Close()
	_ = l.server.Close()
}

package relay

import (
	"bufio"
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
	// idlePause is how long after an answer a connection counts as idle. It also outlasts a handshake.
	idlePause = time.Second
	// answerPause is how long a server has to be silent for its answer to count as whole.
	answerPause = 20 * time.Millisecond
)

// link is one connection that is passed on.
type link struct {
	caller, server *net.TCPConn
	opened         time.Time
	// outdated, if set, ends when the connection would go elsewhere.
	outdated context.Context
	// answered is when the server last sent something, in Unix nanoseconds, or 0 if the caller has since.
	answered atomic.Int64
	closing  atomic.Bool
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
	copying.Go(func() {
		l.copy(l.server, l.caller, func() (last bool) {
			l.answered.Store(0)
			return false
		})
	})
	answers := bufio.NewReaderSize(l.server, 1)
	l.copy(l.caller, answers, func() (last bool) {
		l.answered.Store(time.Now().UnixNano())
		return l.closing.Load() && time.Since(l.opened) > idlePause && l.serverPauses(answers)
	})
	copying.Wait()
}

// copy calls arrived before it passes each piece on, and closes the link behind the last.
func (l *link) copy(to *net.TCPConn, from io.Reader, arrived func() (last bool)) {
	for buffer, last := make([]byte, bufferSize), false; !last; {
		n, err := from.Read(buffer)
		if err == nil {
			if last = arrived(); last {
				cork(to) // On a busy node, the caller could otherwise send its next request before this process runs again.
			}
			_, err = to.Write(buffer[:n])
		}
		if errors.Is(err, io.EOF) && to.CloseWrite() == nil {
			return
		}
		last = last || err != nil
	}
	l.close()
}

// serverPauses is asked while the end of an answer is held back. The caller then gets it along with the close, and so cannot
// have sent another request.
func (l *link) serverPauses(answers *bufio.Reader) bool {
	_ = l.server.SetReadDeadline(time.Now().Add(answerPause)) // If it is closed, Peek fails too.
	_, err := answers.Peek(1)
	_ = l.server.SetReadDeadline(time.Time{})
	return err != nil
}

// closeWhenIdle has the link closed behind its next answer, unless it is idle before that.
func (l *link) closeWhenIdle() {
	l.closing.Store(true)
	for start := time.Now(); time.Since(start) < closingPatience; time.Sleep(answerPause) {
		if at := l.answered.Load(); at != 0 && time.Since(time.Unix(0, at)) > idlePause {
			break
		}
	}
	l.close()
}

func (l *link) close() {
	_ = l.caller.Close()
	_ = l.server.Close()
}
